package server

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/version"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// pageSize is how many items one answer to a listing holds.
const pageSize = 1000

func (s *Server) table() []route {
	const one = "/{name}"
	return []route{
		{"POST " + api.PathJoin, anyKey, accept(s.join)},
		{"POST " + api.PathSync, anyKey, accept(s.sync)},
		{"POST " + api.PathOffer, anyKey, tell(s.roster.Offer)},
		{"POST " + api.PathTurn, anyKey, tell(s.roster.Turn)},
		{"POST " + api.PathBundle, anyKey, reply(s.bundle)},
		{"GET " + api.PathLink, anyKey, s.openLink},

		{"GET " + api.PathStatus, viewers, reply(s.status)},
		{"POST " + api.PathApply, adminOnly, act(s.roster.Apply)},
		{"GET " + api.PathGrants, viewers, list(s.roster.Grants)},
		{"GET " + api.PathGrants + one, viewers, get(s.roster.Grant)},
		{"DELETE " + api.PathGrants + one, adminOnly, remove(s.roster.DeleteGrant)},
		{"GET " + api.PathMembers, viewers, list(s.members)},
		{"GET " + api.PathMembers + one, viewers, get(s.member)},
		{"POST " + api.PathTickets, adminOnly, act(s.mintTicket)},
		{"GET " + api.PathTickets, viewers, list(s.roster.Tickets)},
		{"GET " + api.PathTickets + one, viewers, get(s.roster.Ticket)},
		{"DELETE " + api.PathTickets + one, adminOnly, remove(s.roster.CancelTicket)},
		{"GET " + api.PathKeysets, viewers, list(s.roster.AllKeysets)},
		{"GET " + api.PathKeysets + one, viewers, get(s.roster.Keyset)},
		{"POST " + api.PathKeysets, adminOnly, act(s.roster.CreateKeyset)},
		{"POST " + api.PathRotate, adminOnly, act(s.roster.Rotate)},
		{"POST " + api.PathInvite, adminOnly, act(s.invite)},
		{"POST " + api.PathApprove, approvers, act(s.roster.Approve)},
		{"POST " + api.PathDeny, approvers, act(s.roster.Deny)},
		{"POST " + api.PathRevoke, adminOnly, act(s.revoke)},
		{"POST " + api.PathForget, adminOnly, act(s.forget)},
		{"POST " + api.PathRelease, adminOnly, act(s.roster.Release)},
		{"GET " + api.PathForward + one, adminOnly, s.forward},
		{"POST " + api.PathWebhook, adminOnly, act(s.allowCaller)},
		{"GET " + api.PathWebhookKeys, viewers, list(s.webhookKeys)},
		{"GET " + api.PathWebhookKeys + one, viewers, get(s.webhookKey)},
		{"DELETE " + api.PathWebhookKeys + one, adminOnly, reply(s.deleteWebhookKey)},
		{"GET " + api.PathAdmins, viewers, list(s.administrators)},
		{"POST " + api.PathAdmins, adminOnly, act(s.addAdministrator)},
		{"DELETE " + api.PathAdmins + one, adminOnly, remove(s.removeAdministrator)},
		{"POST " + api.PathAuditLog, viewers, act(s.auditPage)},
		{"GET " + api.PathAuditChains, viewers, reply(s.auditChains)},
		{"GET " + api.PathAuditChains + one, viewers, reply(s.auditLinks)},
		{"POST " + api.PathDoctor, adminOnly, reply(s.doctor)},
		{"GET " + api.PathBackup, adminOnly, s.sendBackup},
		{"POST " + api.PathSecretPut, adminOnly, act(s.roster.PutSecret)},
		{"POST " + api.PathSecretGet, adminOnly, act(s.roster.Secret)},
		{"POST " + api.PathSecretList, viewers, act(s.roster.ListSecrets)},
		{"POST " + api.PathSecretDelete, adminOnly, act(s.roster.DeleteSecret)},

		{"/", anyKey, noRoute},
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.table() {
		mux.Handle(r.pattern, s.handler(r))
	}
	return mux
}

func noRoute(_ context.Context, c *call) ([]byte, error) {
	return nil, api.Errorf(api.CodeNotFound, "the server has no route %.10s %.100q", c.Method, c.URL.Path).
		WithHint("the server runs muster %s, which may be older than its caller", version.String())
}

// The four shapes of an administrator's call.

func list[T any](f func(context.Context, roster.Page) (api.List[T], error)) handlerFunc {
	return reply(func(ctx context.Context, c *call) (api.List[T], error) {
		query := c.URL.Query()
		page := roster.Page{After: query.Get("after"), Limit: pageSize, Members: api.MemberFilter{Grant: query.Get("grant"), State: api.State(query.Get("state"))}}
		if limit, err := strconv.Atoi(query.Get("limit")); query.Has("limit") && (err != nil || limit < 1 || limit > pageSize) {
			return api.List[T]{}, invalid("limit must be from 1 to %d", pageSize)
		} else if err == nil {
			page.Limit = limit
		}
		return f(ctx, page)
	})
}

func get[T any](f func(ctx context.Context, name string) (*T, error)) handlerFunc {
	return reply(func(ctx context.Context, c *call) (*T, error) { return f(ctx, c.PathValue("name")) })
}

func remove(f func(ctx context.Context, actor, name string) error) handlerFunc {
	return reply(func(ctx context.Context, c *call) (transport.Nothing, error) {
		return transport.Nothing{}, f(ctx, c.actor, c.PathValue("name"))
	})
}

func act[Request, Response any](f func(ctx context.Context, actor string, request Request) (Response, error)) handlerFunc {
	return accept(func(ctx context.Context, c *call, request Request) (Response, error) { return f(ctx, c.actor, request) })
}

func (s *Server) join(ctx context.Context, c *call, request api.JoinRequest) (*api.JoinResponse, error) {
	response, err := s.roster.Join(withJoinTurn(ctx, c), c.key, request)
	if errors.Is(err, throttle.ErrOverloaded) {
		return nil, s.overloaded(c)
	}
	if err == nil && response.Challenge == nil && !request.Reattest {
		s.log.Info("joined", "member", response.Member.Name, "grant", response.Member.Grant, "state", response.Member.State, "from", c.RemoteAddr)
	}
	return response, err
}

func (s *Server) sync(ctx context.Context, c *call, request api.SyncRequest) (*api.SyncResponse, error) {
	response, err := s.roster.Sync(ctx, c.key, request)
	if err != nil {
		return nil, err
	}
	if len(response.Certificates) > 0 {
		s.counters.issued.Add(float64(len(response.Certificates)))
		s.log.Info("issued", "member", response.Member.Name, "certificates", len(response.Certificates))
	}
	return response, s.complete(ctx, roster.Caller{Key: c.key, Sync: &request}, response)
}

func (s *Server) auditPage(ctx context.Context, _ string, query api.AuditQuery) (*api.AuditPage, error) {
	return s.ledger.AuditPage(ctx, query)
}

func (s *Server) auditChains(ctx context.Context, _ *call) (api.List[api.AuditChain], error) {
	return s.ledger.AuditChains(ctx)
}

func (s *Server) auditLinks(ctx context.Context, c *call) (api.List[api.AuditLink], error) {
	return s.ledger.AuditLinks(ctx, c.PathValue("name"), c.URL.Query().Get("after"))
}

// tell is the shape of a member's call that has no answer but its success.
func tell[Request any](f func(context.Context, api.KeyID, Request) error) handlerFunc {
	return accept(func(ctx context.Context, c *call, request Request) (transport.Nothing, error) {
		return transport.Nothing{}, f(ctx, c.key, request)
	})
}

func (s *Server) status(ctx context.Context, _ *call) (api.Status, error) {
	status := api.Status{
		ID: s.id, Version: version.String(), Pin: s.pin, Addresses: s.addresses.advertised, Signer: s.signer,
		APIServer: s.cluster.apiServer, EgressSocket: s.config.EgressSocket, Time: s.config.Now().UTC(),
	}
	if s.webhook != nil {
		status.Webhook, status.AskedAt = s.webhook.address, s.webhook.AskedAt()
	}
	status.Warnings = append(status.Warnings, s.cluster.warnings...)
	if s.cluster.kube != nil {
		if _, err := s.cluster.kube.Reserved(ctx); err != nil {
			status.Warnings = append(status.Warnings, err.Error())
		}
	}
	s.addVaultStatus(ctx, &status)
	err := s.addPeerStatus(ctx, &status)
	return status, err
}
