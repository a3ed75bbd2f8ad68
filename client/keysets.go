package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// Keysets returns all keysets.
func (c *Client) Keysets(ctx context.Context) ([]api.Keyset, error) {
	return list[api.Keyset](ctx, c, api.PathKeysets, nil)
}

// Keyset returns the keyset with the given name.
func (c *Client) Keyset(ctx context.Context, name string) (*api.Keyset, error) {
	return get[api.Keyset](ctx, c, itemPath(api.PathKeysets, name))
}

// CreateKeyset creates a keyset, with either a new CA or an imported CA.
func (c *Client) CreateKeyset(ctx context.Context, request api.KeysetRequest) (*api.Keyset, error) {
	return post[api.Keyset](ctx, c, api.PathKeysets, request)
}

// Rotate takes one step of a CA rotation.
func (c *Client) Rotate(ctx context.Context, request api.RotateRequest) (*api.RotateResponse, error) {
	return post[api.RotateResponse](ctx, c, api.PathRotate, request)
}
