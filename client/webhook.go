package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// AllowWebhook allows an API server's key to call the authorization webhook. The response says how to reach the
// webhook.
func (c *Client) AllowWebhook(ctx context.Context, request api.WebhookRequest) (*api.WebhookResponse, error) {
	return post[api.WebhookResponse](ctx, c, api.PathWebhook, request)
}

// WebhookKeys returns all keys that may call the webhook.
func (c *Client) WebhookKeys(ctx context.Context) ([]api.WebhookKey, error) {
	return list[api.WebhookKey](ctx, c, api.PathWebhookKeys, nil)
}

// WebhookKey returns the webhook key with the given fingerprint or ID.
func (c *Client) WebhookKey(ctx context.Context, name string) (*api.WebhookKey, error) {
	return get[api.WebhookKey](ctx, c, itemPath(api.PathWebhookKeys, name))
}

// DeleteWebhookKey permanently stops a key from calling the webhook. An API server that still uses the key stops
// enforcing revocation. If that API server is set up to fail closed, it refuses all nodes instead.
func (c *Client) DeleteWebhookKey(ctx context.Context, deletion api.WebhookKeyDeletion) error {
	path := itemPath(api.PathWebhookKeys, deletion.Name)
	if deletion.Force {
		path += "?force=true"
	}
	return remove(ctx, c, path)
}
