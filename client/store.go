package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Store controls the format of the store, and its data key.
//
// Upgrade and RotateDataKey only begin a change. The change is complete when [api.StoreStatus.Rewriting] is empty.
type Store struct {
	client *Client
}

// Status describes the store.
func (s Store) Status(ctx context.Context) (*api.StoreStatus, error) {
	return get[api.StoreStatus](ctx, s.client, api.PathStore)
}

// Upgrade makes the store's records authenticated. Servers of earlier releases cannot use the store afterwards.
func (s Store) Upgrade(ctx context.Context) (*api.StoreStatus, error) {
	return post[api.StoreStatus](ctx, s.client, api.PathStoreUpgrade, transport.Nothing{})
}

// RotateDataKey replaces the data key, unless a rotation is under way already.
func (s Store) RotateDataKey(ctx context.Context, request api.DataKeyRequest) (*api.StoreStatus, error) {
	return post[api.StoreStatus](ctx, s.client, api.PathRotateDataKey, request)
}
