package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// Apply creates and changes grants and invitations.
func (c *Client) Apply(ctx context.Context, request api.ApplyRequest) (*api.ApplyResponse, error) {
	return post[api.ApplyResponse](ctx, c, api.PathApply, request)
}

// Grants returns all grants.
func (c *Client) Grants(ctx context.Context) ([]api.Grant, error) {
	return list[api.Grant](ctx, c, api.PathGrants, nil)
}

// Grant returns the grant with the given name.
func (c *Client) Grant(ctx context.Context, name string) (*api.Grant, error) {
	return get[api.Grant](ctx, c, itemPath(api.PathGrants, name))
}

// DeleteGrant deletes a grant. The server refuses to delete a grant that has members.
func (c *Client) DeleteGrant(ctx context.Context, name string) error {
	return remove(ctx, c, itemPath(api.PathGrants, name))
}
