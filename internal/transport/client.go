package transport

import (
	"bytes"
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/text"
)

const (
	// callTimeout is longer than a server works on a request, so that the
	// server's own account of a delay arrives.
	callTimeout      = time.Minute
	maxResponseBytes = 64 << 20
	idleTimeout      = 10 * time.Second
)

// Client calls one server, at whichever of its addresses answers.
type Client struct {
	http *http.Client
}

// NewClient returns a client that proves key, and trusts only pin.
func NewClient(addresses []string, pin api.Pin, key crypto.Signer) (*Client, error) {
	if len(addresses) == 0 {
		return nil, errors.New("the server has no address")
	}
	config, err := ClientConfig(pin, key)
	if err != nil {
		return nil, err
	}
	return &Client{http: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialTLSContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, addresses, config) },
			IdleConnTimeout:    idleTimeout,
			DisableCompression: true,
		},
	}}, nil
}

// Close closes the idle connections. The client remains usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Nothing is the body of a request or response that has none.
type Nothing struct{}

// Call sends a request and returns the response. What the server refuses is an [*api.Error].
func Call[Response, Request any](ctx context.Context, c *Client, method, path string, request Request) (*Response, error) {
	var body []byte
	if method == http.MethodPost {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return nil, err
		}
	}
	answer, err := c.roundTrip(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	response := new(Response)
	if err := json.Unmarshal(answer, response); err != nil {
		return nil, fmt.Errorf("the server's answer is malformed: %w", err)
	}
	return response, nil
}

func (c *Client) roundTrip(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	if len(body) > api.MaxRequestBytes {
		return nil, TooLarge()
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "https://muster"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if unreachable, ok := errors.AsType[UnreachableError](err); ok {
		return nil, unreachable
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("the muster server did not answer: %w", wrapped.Err)
	}
	defer response.Body.Close()

	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return nil, fmt.Errorf("the muster server's answer was cut short: %w", err)
	}
	if response.StatusCode == http.StatusOK {
		return answer, nil
	}
	refusal := new(api.Error)
	if json.Unmarshal(answer, refusal) != nil || refusal.Code == "" {
		return nil, fmt.Errorf("the muster server answered with status %d", response.StatusCode)
	}
	return nil, refusal
}

// TooLarge is the error for a request over the limit, on either side.
func TooLarge() error {
	return api.Errorf(api.CodeTooLarge, "the request is too large: the limit is %s", text.Size(api.MaxRequestBytes)).
		WithHint("send less at a time")
}
