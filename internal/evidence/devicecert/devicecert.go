// Package devicecert implements evidence of kind x509: a certificate that was issued to a device, for example in the
// factory.
//
// The server sends a fresh challenge. The device signs the challenge, the member key and the server's pin with the
// key of its certificate. The certificate must lead to one of the grant's root CAs. The root is the machine's issuer,
// and the grant's subject rule takes the subject from the certificate's fields.
//
// The verifier only parses the grant's CRLs, and returns the device's chain. The roster looks the chain up in the
// lists, because that must happen in the transaction that admits the machine.
package devicecert

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
)

type params struct {
	// Challenge is a sealed, empty [evidence.Memo].
	Challenge []byte `json:"challenge"`
}

// proof repeats the challenge, because the server does not store it.
type proof struct {
	params
	evidence.Signed
}

// statement returns the message that the device's key signs. It cannot be mistaken for a TLS handshake or a CSR.
func statement(key api.KeyID, pin api.Pin, challenge []byte) []byte {
	const format = "muster x509 evidence for member key %s at server %s with challenge %x"
	return fmt.Appendf(nil, format, key, pin, challenge)
}
