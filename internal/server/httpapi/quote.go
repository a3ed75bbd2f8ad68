package httpapi

import (
	"encoding/base64"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// readQuote verifies the request's [api.HeaderQuote], and adds the result to the request's context. Package authz
// decides whether the caller needs a quote, and whether the quote is by the member's TPM.
func (c *Call) readQuote() {
	if header := c.Header.Get(api.HeaderQuote); header != "" {
		boot, err := c.verifyQuote(header)
		c.Request = c.WithContext(authz.WithQuote(c.Context(), &authz.Quote{Boot: boot, Err: err}))
	}
}

func (c *Call) verifyQuote(header string) (evidence.Boot, error) {
	quote, err := base64.StdEncoding.DecodeString(header)
	if err != nil {
		return evidence.Boot{}, errors.New("the header " + api.HeaderQuote + " is not base64")
	}
	binding, err := transport.QuoteBinding(c.TLS)
	if err != nil {
		return evidence.Boot{}, err
	}
	return tpm.VerifyConnection(quote, binding)
}
