package client

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Client is an administrator's connection to a server. It is safe for concurrent use.
//
// A method that returns a slice fetches every page of the collection.
type Client struct {
	// Servers lists and retires servers.
	Servers Servers

	// anyServer reaches whichever server answers.
	anyServer *transport.Client
	// ownServer reaches only the server that wrote the credentials.
	ownServer *transport.Client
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
func New(credentials Credentials) (*Client, error) {
	key, err := pki.ParseKey(credentials.Key)
	if err != nil {
		return nil, err
	}
	anyServer, err := transport.NewClient(credentials.Addresses, credentials.Pin, key)
	if err != nil {
		return nil, err
	}

	ownServer := anyServer.Clone()
	anyServer.Learn(credentials.Others)
	c := &Client{anyServer: anyServer, ownServer: ownServer}
	c.Servers = Servers{client: c}
	return c, nil
}

// Close closes the client's idle connections.
func (c *Client) Close() {
	c.anyServer.Close()
	c.ownServer.Close()
}

// Status describes the server that wrote the credentials. It never fails over to another server.
func (c *Client) Status(ctx context.Context) (*api.Status, error) {
	return transport.Call[api.Status](ctx, c.ownServer, http.MethodGet, api.PathStatus, transport.Nothing{})
}

// Doctor asks the server that wrote the credentials to check itself and its cluster. It never fails over to another
// server.
func (c *Client) Doctor(ctx context.Context) ([]api.Check, error) {
	type checkList = api.List[api.Check]
	checks, err := transport.Call[checkList](ctx, c.ownServer, http.MethodPost, api.PathDoctor, transport.Nothing{})
	if err != nil {
		return nil, err
	}
	return checks.Items, nil
}

// Backup returns an encrypted copy of the store, which the caller must close. Unlike other calls, Backup has no timeout
// of its own, so give ctx a deadline.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return withRetries(ctx, func() (io.ReadCloser, error) { return c.anyServer.Download(ctx, api.PathBackup) })
}
