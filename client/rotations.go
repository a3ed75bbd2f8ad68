package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// Rotations reports on the rotations of CAs.
type Rotations struct {
	client *Client
}

// List returns the rotations that are under way. A server that is too old for this call answers [api.CodeNotFound].
func (r Rotations) List(ctx context.Context) ([]api.Rotation, error) {
	return list[api.Rotation](ctx, r.client, api.PathRotations, nil)
}
