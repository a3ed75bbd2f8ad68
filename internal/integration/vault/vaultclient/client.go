// Package vaultclient makes typed calls to Vault or OpenBao, and knows how muster's secrets are encoded there.
//
// Both the server (package vault) and the agent (package memberlogin) use this package. It must therefore import
// nothing from the admission or storage layers.
//
// Every call has a time limit, and every answer has a size limit. A call that fails returns an [*Error], which never
// quotes the value of a secret.
package vaultclient

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	callTimeout      = 10 * time.Second
	maxResponseBytes = 64 << 20
)

// Config says how to reach Vault.
type Config struct {
	// URL is Vault's address.
	URL string
	// Namespace is the Vault namespace of every call, or "" for none.
	Namespace string
	// CABundle has the CAs that Vault's certificate must come from, as PEM. With "", the system's CAs are used.
	CABundle string
	// Dial makes the connections. With nil, the client connects directly.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client calls one Vault. It is safe for concurrent use.
type Client struct {
	library   *vaultapi.Client
	transport *http.Transport
}

// New returns a client that has no token yet. It ignores the token and the namespace in the environment.
func New(config Config) (*Client, error) {
	transport := &http.Transport{
		DialContext:         config.Dial,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     time.Minute,
	}
	if config.CABundle != "" {
		certs, err := pki.ParseCerts(config.CABundle)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig.RootCAs = pki.Pool(certs)
	}

	httpClient := &http.Client{
		Transport: transport,
		Timeout:   callTimeout,
		// Vault's library follows the redirect of a standby server itself.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	library, err := vaultapi.NewClient(&vaultapi.Config{Address: config.URL, HttpClient: httpClient})
	if err != nil {
		return nil, err
	}

	library.ClearToken()
	library.ClearNamespace()
	if config.Namespace != "" {
		library.SetNamespace(config.Namespace)
	}
	return &Client{library: library, transport: transport}, nil
}

// SetToken sets the token that later calls present.
func (c *Client) SetToken(token string) { c.library.SetToken(token) }

// Token returns the token that calls present.
func (c *Client) Token() string { return c.library.Token() }

// CloseIdleConnections closes the connections that no call is using.
func (c *Client) CloseIdleConnections() { c.transport.CloseIdleConnections() }

// Read returns the data at a path, or the zero value if the path is empty.
func Read[Data any](ctx context.Context, c *Client, path string) (Data, error) {
	response, err := c.library.Logical().ReadRawWithContext(ctx, path)
	body, err := decode[Data](path, response, err)
	return body.Data, err
}

// List returns the names directly under a path.
func (c *Client) List(ctx context.Context, path string) ([]string, error) {
	query := map[string][]string{"list": {"true"}}
	response, err := c.library.Logical().ReadRawWithDataWithContext(ctx, path, query)
	body, err := decode[struct{ Keys []string }](path, response, err)
	return body.Data.Keys, err
}

// Write sends a request to a path, as JSON.
func Write[Request any](ctx context.Context, c *Client, path string, request Request) error {
	_, err := write[json.RawMessage](ctx, c, path, request)
	return err
}

// Call is [Write] for a path that answers with data.
func Call[Data, Request any](ctx context.Context, c *Client, path string, request Request) (Data, error) {
	body, err := write[Data](ctx, c, path, request)
	return body.Data, err
}

// Delete deletes a path.
func (c *Client) Delete(ctx context.Context, path string) error {
	_, err := c.library.Logical().DeleteWithContext(ctx, path)
	return wrapError(path, err)
}

// LoginWithJWT logs in at a JWT auth mount. Later calls present the token that Vault grants.
func (c *Client) LoginWithJWT(ctx context.Context, authMount, role, jwt string) error {
	request := struct {
		Role string `json:"role"`
		JWT  string `json:"jwt"`
	}{Role: role, JWT: jwt}
	body, err := write[json.RawMessage](ctx, c, "auth/"+authMount+"/login", request)
	if err != nil {
		return err
	}

	c.SetToken(body.Auth.Token)
	return nil
}

// responseBody is the JSON of Vault's answer to any call.
type responseBody[Data any] struct {
	Data Data `json:"data"`
	Auth struct {
		Token string `json:"client_token"`
	} `json:"auth"`
}

func write[Data, Request any](
	ctx context.Context, c *Client, path string, request Request,
) (responseBody[Data], error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return responseBody[Data]{}, err
	}
	response, err := c.library.Logical().WriteRawWithContext(ctx, path, encoded)
	return decode[Data](path, response, err)
}

// decode parses the result of a call to Vault's library, and closes the response.
func decode[Data any](path string, response *vaultapi.Response, callErr error) (responseBody[Data], error) {
	if response != nil {
		defer response.Body.Close()
	}

	var body responseBody[Data]
	if callErr != nil && !isEmptyPath(callErr) {
		return body, wrapError(path, callErr)
	}
	if response.StatusCode == http.StatusNoContent {
		return body, nil
	}

	if err := json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(&body); err != nil {
		// The decoder's error is left out, because it could quote a secret.
		return body, &Error{Status: StatusMalformed, Path: path, Reason: "its answer is malformed"}
	}
	return body, nil
}

// isEmptyPath reports whether a read found nothing at its path. Vault answers 404 both for an empty path and for a
// missing mount, but only the answer for a missing mount has an error message.
func isEmptyPath(err error) bool {
	refusal, ok := errors.AsType[*vaultapi.ResponseError](err)
	if !ok {
		return false
	}
	return refusal.HTTPMethod == http.MethodGet && refusal.StatusCode == http.StatusNotFound && len(refusal.Errors) == 0
}
