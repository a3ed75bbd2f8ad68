package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// Servers has the calls that concern the servers themselves. Use it as the field [Client.Servers].
type Servers struct {
	client *Client
}

// List returns all servers, including those of which only an administrator key is left.
func (s Servers) List(ctx context.Context) ([]api.ServerStatus, error) {
	return list[api.ServerStatus](ctx, s.client, api.PathServers, nil)
}

// Get returns the server with the given ID.
func (s Servers) Get(ctx context.Context, id string) (*api.ServerStatus, error) {
	return get[api.ServerStatus](ctx, s.client, itemPath(api.PathServers, id))
}

// Delete retires a server that no longer runs. It removes the server's addresses and the key of its admin.yaml.
func (s Servers) Delete(ctx context.Context, id string) error {
	return remove(ctx, s.client, itemPath(api.PathServers, id))
}
