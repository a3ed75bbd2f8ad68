package client

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Client is an administrator's connection to a server. It is safe for concurrent use.
//
// A method that returns a slice fetches every page of the collection.
type Client struct {
	// Self describes the client's own credentials.
	Self Self
	// Login logs the client's key in and out.
	Login Login
	// AdminRules lists and deletes the rules for logins.
	AdminRules AdminRules
	// Servers lists and retires servers.
	Servers Servers
	// Store upgrades the store, and rotates its data key.
	Store Store
	// MemberKeys replaces the keys of members.
	MemberKeys MemberKeys
	// Rotations reports on the rotations of CAs.
	Rotations Rotations
	// Offboarding removes an administrator together with what the administrator has left behind.
	Offboarding Offboarding

	follower *follower
}

// Open returns a client that uses the credentials in the admin.yaml at path.
func Open(path string) (*Client, error) {
	credentials, err := ReadCredentials(path)
	if err != nil {
		return nil, err
	}
	c, err := New(credentials)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// New returns a client that uses the given credentials. The client does not connect until its first call.
func New(credentials Credentials) (*Client, error) { return NewFollowing(credentials, nil) }

// NewFollowing is like [New], but the client passes its credentials to save whenever the servers' addresses or pins
// have changed. If the credentials' server no longer exists, another server takes its place in them.
func NewFollowing(credentials Credentials, save SaveFunc) (*Client, error) {
	key, err := pki.ParseKey(credentials.Key)
	if err != nil {
		return nil, err
	}

	c := &Client{follower: &follower{key: key, save: save, saved: credentials}}
	c.Self = Self{client: c}
	c.Login = Login{client: c}
	c.AdminRules = AdminRules{client: c}
	c.Servers = Servers{client: c}
	c.Store = Store{client: c}
	c.MemberKeys = MemberKeys{client: c}
	c.Rotations = Rotations{client: c}
	c.Offboarding = Offboarding{client: c}
	if err := c.follower.use(credentials); err != nil {
		return nil, err
	}
	return c, nil
}

// Close closes the client's idle connections.
func (c *Client) Close() {
	c.follower.anyServer().Close()
	c.follower.ownServer().Close()
}

// Status describes the server that the credentials belong to. It never fails over to another server.
func (c *Client) Status(ctx context.Context) (*api.Status, error) {
	return callOwnServer[api.Status](ctx, c.follower, http.MethodGet, api.PathStatus)
}

// Doctor asks the server that the credentials belong to, to check itself and its cluster. It never fails over to
// another server.
func (c *Client) Doctor(ctx context.Context) ([]api.Check, error) {
	checks, err := callOwnServer[api.List[api.Check]](ctx, c.follower, http.MethodPost, api.PathDoctor)
	if err != nil {
		return nil, err
	}
	return checks.Items, nil
}

// Backup returns an encrypted copy of the store, which the caller must close. Unlike other calls, Backup has no timeout
// of its own, so give ctx a deadline.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return withRetries(ctx, func() (io.ReadCloser, error) {
		return c.follower.anyServer().Download(ctx, api.PathBackup)
	})
}
