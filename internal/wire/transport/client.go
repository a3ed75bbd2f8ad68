package transport

import (
	"bytes"
	"context"
	"crypto"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

const (
	// callTimeout is longer than a server works on a request, so that the
	// server's own account of a delay arrives.
	callTimeout      = time.Minute
	maxResponseBytes = 64 << 20
	idleTimeout      = 10 * time.Second
)

// Client calls a server with its pin, at whichever of its addresses answers.
type Client struct {
	http *http.Client
	tls  *tls.Config
	pin  api.Pin

	mu sync.Mutex
	// given are the addresses that it was made with, and learned any others.
	given, learned []string
	// failed are those at which a server could not answer, the latest last.
	// They are tried after the rest.
	failed  []string
	reached string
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
	return newClient(addresses, pin, config), nil
}

func newClient(addresses []string, pin api.Pin, config *tls.Config) *Client {
	c := &Client{tls: config, pin: pin, given: addresses}
	c.http = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DialTLSContext: c.dial, IdleConnTimeout: idleTimeout, DisableCompression: true},
	}
	return c
}

// Clone returns a client with the addresses that c was made with.
func (c *Client) Clone() *Client { return newClient(c.given, c.pin, c.tls) }

// Only returns a client for one of several servers. It tries that one's own
// addresses, and then c's, which may lead to it through a relay or a NAT.
func (c *Client) Only(server api.Server) *Client {
	only := newClient(server.Addresses, c.pin, onlyServer(c.tls, c.pin, server.ID))
	only.learned = c.given
	return only
}

// Learn has the client fall back on these servers, in place of those that it last learned.
func (c *Client) Learn(servers []api.Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.learned = nil
	for _, server := range servers {
		c.learned = append(c.learned, server.Addresses...)
	}
}

func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := dial(ctx, c.addresses(), c.tls)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reached = conn.address
	return conn.Conn, nil
}

// addresses returns them in the order in which to try them.
func (c *Client) addresses() (all []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range slices.Concat(c.given, c.learned) {
		if !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	slices.SortStableFunc(all, func(a, b string) int { return slices.Index(c.failed, a) - slices.Index(c.failed, b) })
	return all
}

// moveOn has the next call go to another address, if there is one. A server
// that has lost its store still shakes hands, and would get every retry.
func (c *Client) moveOn() {
	c.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = append(slices.DeleteFunc(c.failed, func(address string) bool { return address == c.reached }), c.reached)
}

// Reached returns the address of the latest connection, or "".
func (c *Client) Reached() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reached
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
	response, err := c.do(ctx, method, path, body, http.Header{"Content-Type": {"application/json"}}, http.StatusOK)
	if err != nil {
		return nil, err
	}
	defer response.Close()
	answer, err := io.ReadAll(io.LimitReader(response, maxResponseBytes))
	if err != nil {
		return nil, fmt.Errorf("the muster server's answer was cut short: %w", err)
	}
	return answer, nil
}

// Download returns the body of an answer that may be long. Only ctx bounds it.
func (c *Client) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return c.do(ctx, http.MethodGet, path, nil, http.Header{}, http.StatusOK)
}

// Conn is a connection whose writing side can be closed by itself.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Upgrade returns a connection that has switched to another protocol. It
// outlives ctx.
func (c *Client) Upgrade(ctx context.Context, path, protocol string) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := c.do(ctx, http.MethodGet, path, nil, http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}, http.StatusSwitchingProtocols)
	if err != nil {
		return nil, err
	}
	conn, ok := response.(Conn)
	if !ok {
		return nil, errors.Join(errors.New("the muster server did not switch protocols"), response.Close())
	}
	return conn, nil
}

// do returns the body of a response with the wanted status.
func (c *Client) do(ctx context.Context, method, path string, body []byte, header http.Header, want int) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://muster"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.http.Do(request)
	if unreachable, ok := errors.AsType[UnreachableError](err); ok {
		return nil, unreachable
	} else if err != nil {
		c.moveOn()
		return nil, fmt.Errorf("the muster server did not answer: %w", errors.Unwrap(err)) // without the made-up URL
	}
	if response.StatusCode == want {
		return response.Body, nil
	}
	if response.StatusCode >= http.StatusInternalServerError {
		defer c.moveOn()
	}
	defer response.Body.Close()
	refusal := new(api.Error)
	if json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(refusal) != nil || refusal.Code == "" {
		return nil, fmt.Errorf("the muster server answered with status %d", response.StatusCode)
	}
	return nil, refusal
}

// TooLarge is the error for a request over the limit, on either side.
func TooLarge() error {
	return api.Errorf(api.CodeTooLarge, "the request is too large: the limit is %s", display.Size(api.MaxRequestBytes)).
		WithHint("send less at a time")
}
