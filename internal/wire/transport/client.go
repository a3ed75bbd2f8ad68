package transport

import (
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
)

// idleTimeout is how long a client keeps a connection that it is not using.
const idleTimeout = 10 * time.Second

// Client calls the servers that have one pin, at whichever address answers. It is safe for concurrent use.
type Client struct {
	http *http.Client
	tls  *tls.Config
	pin  api.Pin
	// given holds the addresses with which the client was created. It never changes.
	given []string

	mu sync.Mutex
	// learned holds further addresses, which are tried after those in given.
	learned []string
	// failed holds the addresses at which a server could not answer, with the latest failure last. They are tried
	// after all other addresses.
	failed []string
	// reached is the address of the latest connection.
	reached string
}

// NewClient returns a client that authenticates with key, and trusts only servers with the pin. It connects when it is
// first used.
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

// Clone returns a new client with the key, the pin and the original addresses of c. The two clients share no
// connections.
func (c *Client) Clone() *Client { return newClient(c.given, c.pin, c.tls) }

// ForServer returns a client that accepts only one particular server. The new client tries that server's own addresses
// first. It then tries the original addresses of c, which may lead to the server through a relay or NAT.
func (c *Client) ForServer(server api.Server) *Client {
	only := newClient(server.Addresses, c.pin, restrictToServer(c.tls, c.pin, server.ID))
	only.learned = c.given
	return only
}

// Learn makes the client fall back on the addresses of these servers. They replace any that it has learned before.
func (c *Client) Learn(servers []api.Server) {
	c.mu.Lock()
	defer c.mu.Unlock()

	c.learned = nil
	for _, server := range servers {
		c.learned = append(c.learned, server.Addresses...)
	}
}

// Reached returns the address of the latest connection, or "" if the client has not connected yet.
func (c *Client) Reached() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reached
}

// Close closes the idle connections. The client can still be used.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// dial is the dialer of the HTTP transport. It ignores the host in the request's URL, which is only a placeholder.
func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := dialAny(ctx, c.addresses(), c.tls)
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.reached = conn.address
	return conn.Conn, nil
}

// addresses returns all addresses without duplicates, in the order in which to try them.
func (c *Client) addresses() []string {
	c.mu.Lock()
	defer c.mu.Unlock()

	var all []string
	for _, address := range slices.Concat(c.given, c.learned) {
		if !slices.Contains(all, address) {
			all = append(all, address)
		}
	}

	// An address that has not failed has the index -1, so it sorts first.
	slices.SortStableFunc(all, func(a, b string) int { return slices.Index(c.failed, a) - slices.Index(c.failed, b) })
	return all
}

// failOver makes the next call prefer another address, if there is one. A server that has lost its store still
// completes handshakes, so without this step every retry would go to the same server.
func (c *Client) failOver() {
	c.Close()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = slices.DeleteFunc(c.failed, func(address string) bool { return address == c.reached })
	c.failed = append(c.failed, c.reached)
}
