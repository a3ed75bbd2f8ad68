package client

import (
	"context"
	"io"
	"net/url"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Members returns all members.
func (c *Client) Members(ctx context.Context) ([]api.Member, error) {
	return list[api.Member](ctx, c, api.PathMembers, nil)
}

// MembersWhere returns the members that match the filter. It fails if the filter has a selector, and the server is too
// old to apply it.
func (c *Client) MembersWhere(ctx context.Context, filter api.MemberFilter) ([]api.Member, error) {
	query := url.Values{"grant": {filter.Grant}, "state": {string(filter.State)}}
	if filter.Selector != "" {
		query.Set("selector", filter.Selector)
	}
	if filter.NeedsAttention {
		query.Set("needsAttention", "true")
	}
	if !filter.Unhealthy {
		return list[api.Member](ctx, c, api.PathMembers, query)
	}

	// An older server ignores this filter, and would list its healthy members too.
	query.Set("unhealthy", "true")
	members, err := list[api.Member](ctx, c, api.PathMembers, query)
	return slices.DeleteFunc(members, func(m api.Member) bool { return len(m.Problems) == 0 }), err
}

// Member returns the member with the given name.
func (c *Client) Member(ctx context.Context, name string) (*api.Member, error) {
	return get[api.Member](ctx, c, itemPath(api.PathMembers, name))
}

// Invite reserves a member name for one machine, and returns the ticket for that machine.
func (c *Client) Invite(ctx context.Context, request api.InviteRequest) (*api.TicketResponse, error) {
	return post[api.TicketResponse](ctx, c, api.PathInvite, request)
}

// Approve activates a pending member, or lets a waiting key take the place of an existing member.
func (c *Client) Approve(ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathApprove, request)
}

// Deny rejects keys that are waiting for approval under a member name.
func (c *Client) Deny(ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathDeny, request)
}

// Revoke ends a member's access. The member's name, key and subject are refused until [Client.Forget] is called.
func (c *Client) Revoke(ctx context.Context, request api.RemovalRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathRevoke, request)
}

// Forget removes a member, so that its name, key and subject can join again.
func (c *Client) Forget(ctx context.Context, request api.RemovalRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathForget, request)
}

// Release hands a node back to the cluster, so that muster no longer manages the node's certificates.
func (c *Client) Release(ctx context.Context, request api.RemovalRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, c, api.PathRelease, request)
}

// Conn is a connection to a member's service.
type Conn interface {
	io.ReadWriteCloser
	// CloseWrite tells the service that no more data follows. The connection can still be read.
	CloseWrite() error
}

// Dial connects to a service that a member's agent exposes. The connection stays open after ctx ends.
func (c *Client) Dial(ctx context.Context, member, service string) (Conn, error) {
	path := itemPath(api.PathForward, member) + "?service=" + url.QueryEscape(service)
	conn, err := withRetries(ctx, func() (*transport.UpgradedConn, error) {
		return c.follower.anyServer().Upgrade(ctx, path, api.StreamProtocol)
	})
	if err != nil {
		return nil, err
	}
	return conn.Conn, nil
}

// MemberKeys replaces the keys of members.
type MemberKeys struct {
	client *Client
}

// Rotate asks a member's agent to replace the member key. [api.Member.KeyRotation] shows the progress.
func (m MemberKeys) Rotate(ctx context.Context, request api.MemberRotationRequest) (*api.Outcome, error) {
	return post[api.Outcome](ctx, m.client, api.PathRotateMember, request)
}
