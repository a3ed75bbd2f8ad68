// Package client administers a muster server. What the server refuses comes
// back as an [*api.Error].
package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Client is an administrator's connection to a server. It is safe for concurrent use.
type Client struct {
	// transport reaches any server, and own only the one that wrote the credentials.
	transport, own *transport.Client
}

// Open returns a client with the credentials in the named admin.yaml.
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

// New returns a client. It connects at the first call.
func New(credentials Credentials) (*Client, error) {
	key, err := pki.ParseKey(credentials.Key)
	if err != nil {
		return nil, err
	}
	t, err := transport.NewClient(credentials.Addresses, credentials.Pin, key)
	if err != nil {
		return nil, err
	}
	own := t.Clone()
	t.Learn(credentials.Others)
	return &Client{transport: t, own: own}, nil
}

// Close closes the client's idle connections.
func (c *Client) Close() {
	c.transport.Close()
	c.own.Close()
}

// Status describes the server that wrote the credentials, and never another in its place.
func (c *Client) Status(ctx context.Context) (*api.Status, error) {
	return transport.Call[api.Status](ctx, c.own, http.MethodGet, api.PathStatus, transport.Nothing{})
}

// Backup returns an encrypted copy of the store, which the caller must close.
// Only ctx bounds the wait for it.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return c.transport.Download(ctx, api.PathBackup)
}

// Apply creates and changes documents.
func (c *Client) Apply(ctx context.Context, request api.ApplyRequest) (*api.ApplyResponse, error) {
	return post[api.ApplyResponse](ctx, c, api.PathApply, request)
}

// Grants returns all grants.
func (c *Client) Grants(ctx context.Context) ([]api.Grant, error) {
	return list[api.Grant](ctx, c, api.PathGrants)
}

// Grant returns one grant.
func (c *Client) Grant(ctx context.Context, name string) (*api.Grant, error) {
	return get[api.Grant](ctx, c, item(api.PathGrants, name))
}

// DeleteGrant deletes a grant that has no members.
func (c *Client) DeleteGrant(ctx context.Context, name string) error {
	return c.remove(ctx, item(api.PathGrants, name))
}

// Members returns all members.
func (c *Client) Members(ctx context.Context) ([]api.Member, error) {
	return list[api.Member](ctx, c, api.PathMembers)
}

// MembersWhere returns those that match.
func (c *Client) MembersWhere(ctx context.Context, filter api.MemberFilter) ([]api.Member, error) {
	return list[api.Member](ctx, c, api.PathMembers, "&grant="+url.QueryEscape(filter.Grant), "&state="+url.QueryEscape(string(filter.State)))
}

// Administrators returns all of them.
func (c *Client) Administrators(ctx context.Context) ([]api.Administrator, error) {
	return list[api.Administrator](ctx, c, api.PathAdmins)
}

// AddAdministrator lets a key in, under a name and with a role.
func (c *Client) AddAdministrator(ctx context.Context, a api.Administrator) (*api.Administrator, error) {
	return post[api.Administrator](ctx, c, api.PathAdmins, a)
}

// RemoveAdministrator shuts out the one with this name or fingerprint.
func (c *Client) RemoveAdministrator(ctx context.Context, name string) error {
	return c.remove(ctx, item(api.PathAdmins, name))
}

// Doctor has the server that wrote the credentials check itself and its cluster.
func (c *Client) Doctor(ctx context.Context) ([]api.Check, error) {
	checks, err := transport.Call[api.List[api.Check]](ctx, c.own, http.MethodPost, api.PathDoctor, transport.Nothing{})
	if err != nil {
		return nil, err
	}
	return checks.Items, nil
}

// Member returns one member.
func (c *Client) Member(ctx context.Context, name string) (*api.Member, error) {
	return get[api.Member](ctx, c, item(api.PathMembers, name))
}

// Invite reserves a name, and returns the ticket for it.
func (c *Client) Invite(ctx context.Context, request api.InviteRequest) (*api.TicketResponse, error) {
	return post[api.TicketResponse](ctx, c, api.PathInvite, request)
}

// Approve activates a pending member, or has a waiting key take a member's place.
func (c *Client) Approve(ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathApprove, request)
}

// Deny turns away the keys that wait on a name.
func (c *Client) Deny(ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathDeny, request)
}

// Revoke shuts a member out, and bars its name, key and subject.
func (c *Client) Revoke(ctx context.Context, request api.RemovalRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathRevoke, request)
}

// Forget removes a member, and frees its name, key and subject.
func (c *Client) Forget(ctx context.Context, request api.RemovalRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathForget, request)
}

// Release hands a node back to the cluster.
func (c *Client) Release(ctx context.Context, request api.RemovalRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathRelease, request)
}

// Conn is a connection to a member's service.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Dial connects to a service that a member's agent exposes.
func (c *Client) Dial(ctx context.Context, member, service string) (Conn, error) {
	return c.transport.Upgrade(ctx, item(api.PathForward, member)+"?service="+url.QueryEscape(service), api.StreamProtocol)
}

// MintTicket returns a new ticket.
func (c *Client) MintTicket(ctx context.Context, request api.TicketRequest) (*api.TicketResponse, error) {
	return post[api.TicketResponse](ctx, c, api.PathTickets, request)
}

// Tickets returns the records of all tickets that hold a secret.
func (c *Client) Tickets(ctx context.Context) ([]api.TicketRecord, error) {
	return list[api.TicketRecord](ctx, c, api.PathTickets)
}

// Ticket returns the record of the ticket with the given ID.
func (c *Client) Ticket(ctx context.Context, id string) (*api.TicketRecord, error) {
	return get[api.TicketRecord](ctx, c, item(api.PathTickets, id))
}

// CancelTicket makes the ticket with the given ID useless.
func (c *Client) CancelTicket(ctx context.Context, id string) error {
	return c.remove(ctx, item(api.PathTickets, id))
}

// Keysets returns all keysets.
func (c *Client) Keysets(ctx context.Context) ([]api.Keyset, error) {
	return list[api.Keyset](ctx, c, api.PathKeysets)
}

// Keyset returns one keyset.
func (c *Client) Keyset(ctx context.Context, name string) (*api.Keyset, error) {
	return get[api.Keyset](ctx, c, item(api.PathKeysets, name))
}

// CreateKeyset adds a keyset.
func (c *Client) CreateKeyset(ctx context.Context, request api.KeysetRequest) (*api.Keyset, error) {
	return post[api.Keyset](ctx, c, api.PathKeysets, request)
}

// Rotate takes one step of a CA rotation.
func (c *Client) Rotate(ctx context.Context, request api.RotateRequest) (*api.RotateResponse, error) {
	return post[api.RotateResponse](ctx, c, api.PathRotate, request)
}

// AllowWebhook lets an API server's key ask the webhook, and says how to reach that.
func (c *Client) AllowWebhook(ctx context.Context, request api.WebhookRequest) (*api.WebhookResponse, error) {
	return post[api.WebhookResponse](ctx, c, api.PathWebhook, request)
}

// WebhookKeys returns all keys that may ask the webhook.
func (c *Client) WebhookKeys(ctx context.Context) ([]api.WebhookKey, error) {
	return list[api.WebhookKey](ctx, c, api.PathWebhookKeys)
}

// WebhookKey returns the webhook key with this fingerprint or ID.
func (c *Client) WebhookKey(ctx context.Context, name string) (*api.WebhookKey, error) {
	return get[api.WebhookKey](ctx, c, item(api.PathWebhookKeys, name))
}

// DeleteWebhookKey stops a key from asking the webhook, permanently. An API server
// that still uses the key stops enforcing revocation, or refuses all nodes if it fails closed.
func (c *Client) DeleteWebhookKey(ctx context.Context, deletion api.WebhookKeyDeletion) error {
	path := item(api.PathWebhookKeys, deletion.Name)
	if deletion.Force {
		path += "?force=true"
	}
	return c.remove(ctx, path)
}

// PutSecret sets a secret of a member or a grant.
func (c *Client) PutSecret(ctx context.Context, request api.SecretRequest) (*api.Change, error) {
	return post[api.Change](ctx, c, api.PathSecretPut, request)
}

// Secret returns one secret, with its value.
func (c *Client) Secret(ctx context.Context, request api.SecretRequest) (*api.Secret, error) {
	return post[api.Secret](ctx, c, api.PathSecretGet, request)
}

// Secrets returns a member's or a grant's own secrets, without their values.
func (c *Client) Secrets(ctx context.Context, request api.SecretRequest) (*api.List[api.Secret], error) {
	return post[api.List[api.Secret]](ctx, c, api.PathSecretList, request)
}

// DeleteSecret deletes one secret.
func (c *Client) DeleteSecret(ctx context.Context, request api.SecretRequest) (*api.Change, error) {
	return post[api.Change](ctx, c, api.PathSecretDelete, request)
}

func post[Response, Request any](ctx context.Context, c *Client, path string, request Request) (*Response, error) {
	return transport.Call[Response](ctx, c.transport, http.MethodPost, path, request)
}

func (c *Client) remove(ctx context.Context, path string) error {
	_, err := transport.Call[transport.Nothing](ctx, c.transport, http.MethodDelete, path, transport.Nothing{})
	return err
}

func get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return transport.Call[T](ctx, c.transport, http.MethodGet, path, transport.Nothing{})
}

func list[T any](ctx context.Context, c *Client, path string, query ...string) ([]T, error) {
	all := []T{}
	for after := ""; ; {
		page, err := get[api.List[T]](ctx, c, path+"?after="+url.QueryEscape(after)+strings.Join(query, ""))
		if err != nil {
			return nil, err
		}
		if all, after = append(all, page.Items...), page.Next; after == "" {
			return all, nil
		}
	}
}

// item returns the route of one item. Whatever the name, it is one segment.
func item(collection, name string) string {
	switch name {
	case ".":
		return collection + "/%2E"
	case "..":
		return collection + "/%2E%2E"
	}
	return collection + "/" + url.PathEscape(name)
}
