// Package vault keeps secrets in Vault or OpenBao, keeps members' logins there
// in step with the roster, and logs a member in.
package vault

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	callTimeout    = 10 * time.Second
	maxAnswerBytes = 64 << 20
)

// client makes typed calls. Its errors are each an [*Error].
type client struct {
	*vaultapi.Client
	transport *http.Transport
}

// newClient takes neither token nor namespace from the environment. With a nil dial, it connects itself.
func newClient(url, namespace, caBundle string, dial func(ctx context.Context, network, address string) (net.Conn, error)) (client, error) {
	transport := &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}
	if caBundle != "" {
		certs, err := pki.ParseCerts(caBundle)
		if err != nil {
			return client{}, err
		}
		transport.TLSClientConfig.RootCAs = pki.Pool(certs)
	}
	c, err := vaultapi.NewClient(&vaultapi.Config{Address: url, HttpClient: &http.Client{
		Transport: transport, Timeout: callTimeout,
		// The library follows a standby's redirect itself.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}})
	if err == nil {
		c.ClearToken()
		if c.ClearNamespace(); namespace != "" {
			c.SetNamespace(namespace)
		}
	}
	return client{c, transport}, err
}

// Error is a call that failed.
type Error struct {
	// Status is that of Vault's answer, or 0 if there was none. It is 200 for one that does not parse.
	Status       int
	Path, Reason string
}

func (e *Error) Error() string { return fmt.Sprintf("Vault failed at %s: %.300s", e.Path, e.Reason) }

// Unwrap says that it may pass, as every failure of Vault may.
func (e *Error) Unwrap() error { return api.Errorf(api.CodeUnavailable, "%s", e.Error()) }

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == status
}

func failure(path string, err error) error {
	if refusal, ok := errors.AsType[*vaultapi.ResponseError](err); ok {
		return &Error{refusal.StatusCode, path, fmt.Sprint("status ", refusal.StatusCode, ": ", strings.Join(strings.Fields(strings.Join(refusal.Errors, "; ")), " "))}
	} else if err != nil {
		return &Error{Path: path, Reason: err.Error()}
	}
	return nil
}

// answer is the body of a response.
type answer[Data any] struct {
	Data Data `json:"data"`
	Auth struct {
		Token string `json:"client_token"`
	} `json:"auth"`
}

func decode[Data any](path string, response *vaultapi.Response, err error) (a answer[Data], _ error) {
	if response != nil {
		defer response.Body.Close()
	}
	// Vault says "not found" of a path that is empty without an error, and with one of a mount that is missing.
	if refusal, ok := errors.AsType[*vaultapi.ResponseError](err); ok && refusal.StatusCode == http.StatusNotFound && len(refusal.Errors) == 0 && refusal.HTTPMethod == http.MethodGet {
		err = nil
	}
	if err == nil && response.StatusCode != http.StatusNoContent && json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&a) != nil {
		return a, &Error{Status: http.StatusOK, Path: path, Reason: "its answer is malformed"} // the decoder's own words could quote a value
	}
	return a, failure(path, err)
}

// read returns the zero value if there is nothing at the path.
func read[Data any](ctx context.Context, c client, path string) (Data, error) {
	response, err := c.Logical().ReadRawWithContext(ctx, path)
	a, err := decode[Data](path, response, err)
	return a.Data, err
}

func (c client) list(ctx context.Context, path string) ([]string, error) {
	response, err := c.Logical().ReadRawWithDataWithContext(ctx, path, map[string][]string{"list": {"true"}})
	a, err := decode[struct{ Keys []string }](path, response, err)
	return a.Data.Keys, err
}

func write[Body any](ctx context.Context, c client, path string, body Body) (answer[json.RawMessage], error) {
	raw, err := json.Marshal(body)
	if err != nil {
		return answer[json.RawMessage]{}, err
	}
	response, err := c.Logical().WriteRawWithContext(ctx, path, raw)
	return decode[json.RawMessage](path, response, err)
}

func (c client) remove(ctx context.Context, path string) error {
	_, err := c.Logical().DeleteWithContext(ctx, path)
	return failure(path, err)
}
