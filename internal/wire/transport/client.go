package transport

import (
	"context"
	"crypto"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
)

// idleTimeout is how long a client keeps a connection that it is not using.
const idleTimeout = 10 * time.Second

// Client calls the servers of one muster, at whichever address answers. It is safe for concurrent use.
type Client struct {
	http *http.Client
	// trust is shared with the clients that are derived from this one.
	trust *trust
	// serverID is set if the client accepts only one particular server.
	serverID string
	// given holds the addresses with which the client was created. It never changes.
	given []string

	mu sync.Mutex
	// learned holds further addresses, which are tried after those in given.
	learned []string
	// shortcuts are tried before all addresses.
	shortcuts []*Shortcut
	// failed holds the routes on which a server could not answer, with the latest failure last. They are tried after
	// all other routes.
	failed []route
	// reached is the route of the latest connection.
	reached route
}

// Shortcut is a way to a server that needs no new connection to an address, such as a stream over a link. The client
// makes the same TLS handshake on a shortcut as on any other connection.
type Shortcut struct {
	// Address is the address that the shortcut replaces.
	Address string
	// Open returns a new connection to the server.
	Open func() (net.Conn, error)
}

// route is one way to a server. If shortcut is nil, the client dials the address.
type route struct {
	address  string
	shortcut *Shortcut
}

// NewClient returns a client that authenticates with key, and trusts only servers with the pin. It connects when it is
// first used.
func NewClient(addresses []string, pin api.Pin, key crypto.Signer) (*Client, error) {
	return NewClientWithPins(addresses, api.OnlyPin(pin), key)
}

// NewClientWithPins is like [NewClient], for a client that trusts each of the served pins.
func NewClientWithPins(addresses []string, pins api.Pins, key crypto.Signer) (*Client, error) {
	if len(addresses) == 0 {
		return nil, errors.New("the server has no address")
	}

	config, err := ClientConfig(pins.Signing, key)
	if err != nil {
		return nil, err
	}
	return newClient(addresses, newTrust(pins, config)), nil
}

func newClient(addresses []string, trust *trust) *Client {
	c := &Client{trust: trust, given: addresses}
	c.http = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DialTLSContext: c.dial, IdleConnTimeout: idleTimeout, DisableCompression: true},
	}
	return c
}

// Pins returns the pins that the client has now.
func (c *Client) Pins() api.Pins { return c.trust.current() }

// SetPins replaces the pins of c, and of all clients that come from c or that c comes from. It closes their connections
// under a root that is no longer trusted, including upgraded connections. Pass the result of [api.Pins.Update].
func (c *Client) SetPins(pins api.Pins) { c.trust.set(pins) }

// Clone returns a new client with the key, the pins and the original addresses of c. The two clients share no
// connections.
func (c *Client) Clone() *Client {
	clone := newClient(c.given, c.trust)
	clone.serverID = c.serverID
	return clone
}

// ForServer returns a client that accepts only one particular server. The new client tries that server's own addresses
// first. It then tries the original addresses of c, which may lead to the server through a relay or NAT.
func (c *Client) ForServer(server api.Server) *Client {
	only := newClient(server.Addresses, c.trust)
	only.serverID = server.ID
	only.learned = c.given
	return only
}

// Over returns a client with the key and the pins of c, which makes one call on a connection that is already open. The
// caller must close conn if the call fails.
func (c *Client) Over(conn net.Conn) *Client {
	var used atomic.Bool
	open := func() (net.Conn, error) {
		if used.Swap(true) {
			return nil, net.ErrClosed
		}
		return conn, nil
	}

	over := newClient(nil, c.trust)
	over.serverID = c.serverID
	over.AddShortcut(Shortcut{Address: conn.RemoteAddr().String(), Open: open})
	return over
}

// AddShortcut makes the client prefer a shortcut to its addresses, until remove is called.
func (c *Client) AddShortcut(shortcut Shortcut) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()

	added := &shortcut
	c.shortcuts = append(c.shortcuts, added)
	return func() { c.removeShortcut(added) }
}

func (c *Client) removeShortcut(shortcut *Shortcut) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shortcuts = slices.DeleteFunc(c.shortcuts, func(other *Shortcut) bool { return other == shortcut })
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
	return c.reached.address
}

// Close closes the idle connections. The client can still be used.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// dial is the dialer of the HTTP transport. It ignores the host in the request's URL, which is only a placeholder.
func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, err := dialAny(ctx, c.routes(), c.trust.configs(c.serverID))
	if err != nil {
		return nil, err
	}
	if err := c.trust.track(conn); err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.reached = conn.route
	return conn, nil
}

// routes returns all routes without duplicates, in the order in which to try them.
func (c *Client) routes() []route {
	c.mu.Lock()
	defer c.mu.Unlock()

	var all []route
	for _, shortcut := range c.shortcuts {
		all = append(all, route{address: shortcut.Address, shortcut: shortcut})
	}
	for _, address := range slices.Concat(c.given, c.learned) {
		if r := (route{address: address}); !slices.Contains(all, r) {
			all = append(all, r)
		}
	}
	c.failed = slices.DeleteFunc(c.failed, func(r route) bool { return !slices.Contains(all, r) })

	// A route that has not failed has the index -1, so it sorts first.
	slices.SortStableFunc(all, func(a, b route) int { return slices.Index(c.failed, a) - slices.Index(c.failed, b) })
	return all
}

// failOver makes the next call prefer another route, if there is one. A server that has lost its store still completes
// handshakes, so without this step every retry would go to the same server.
func (c *Client) failOver() {
	c.Close()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = slices.DeleteFunc(c.failed, func(r route) bool { return r == c.reached })
	c.failed = append(c.failed, c.reached)
}
