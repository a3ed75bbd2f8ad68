package httpapi

import (
	"context"
	"log/slog"
	"net"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Agents handles the routes that agents call. The roster makes every decision.
type Agents struct {
	Roster *roster.Roster
	// CompleteSync adds what the optional parts contribute to the answer to a sync.
	CompleteSync func(context.Context, authz.Caller, *api.SyncResponse) error
	// OpenLink calls upgrade to take over the connection, if the caller may hold a link.
	OpenLink func(ctx context.Context, caller authz.Caller, upgrade func() (net.Conn, error)) error
	// MoveLink calls upgrade to take over the connection, if one of the caller's links may move to it.
	// from is the connection's remote address.
	MoveLink func(ctx context.Context, caller authz.Caller, from string, upgrade func() (net.Conn, error)) error
	// Pins reads the server's pins from the store.
	Pins     func(context.Context) (*api.PinsResponse, error)
	Counters *Counters
	Log      *slog.Logger
}

// Routes returns the agents' rows of the API's table.
func (a Agents) Routes() []Route {
	return []Route{
		NewRoute("POST", api.PathJoin, AnyKey, Accept(a.join)),
		NewRoute("POST", api.PathCheck, AnyKey, Accept(a.check)),
		NewRoute("POST", api.PathSync, AnyKey, Accept(a.sync)),
		NewRoute("POST", api.PathOffer, AnyKey, acknowledge(a.Roster.Offer)),
		NewRoute("POST", api.PathNewKey, AnyKey, Accept(a.newKey)),
		NewRoute("POST", api.PathTurn, AnyKey, Accept(a.turn)),
		NewRoute("POST", api.PathHealth, AnyKey, acknowledge(a.Roster.ReportHealth)),
		NewRoute("POST", api.PathBundle, AnyKey, Reply(a.bundle)),
		NewRoute("GET", api.PathLink, AnyKey, a.link),
		NewRoute("GET", api.PathLinkMove, AnyKey, a.moveLink),
		NewRoute("GET", api.PathPins, AnyKey, Reply(a.pins)),
	}
}

// acknowledge makes a handler for a member's request whose answer has no content.
func acknowledge[Request any](f func(context.Context, api.KeyID, Request) error) HandlerFunc {
	return Accept(func(ctx context.Context, c *Call, request Request) (transport.Nothing, error) {
		return transport.Nothing{}, f(ctx, c.Key, request)
	})
}

func (a Agents) join(ctx context.Context, c *Call, request api.JoinRequest) (*api.JoinResponse, error) {
	if request.IsCheck() {
		return a.check(ctx, c, api.CheckRequest{Grant: request.Grant})
	}

	request.Pins = c.trustedPins(request.Pins)
	response, err := a.Roster.Join(withTurn(ctx, c), c.Key, request)
	if err != nil {
		a.Counters.refusedJoins.count(request, err)
		return nil, err
	}

	if response.Challenge == nil && !request.Reattest {
		member := response.Member
		a.Log.Info("joined", "member", member.Name, "grant", member.Grant, "state", member.State, "from", c.RemoteAddr)
	}
	return response, nil
}

// check answers `muster doctor`. A refusal counts towards the caller's limit on failures like any other, but it is not
// logged. A wrong secret is logged, because it is not an [api.Error]: it may be a guess.
func (a Agents) check(ctx context.Context, c *Call, request api.CheckRequest) (*api.JoinResponse, error) {
	response, err := a.Roster.JoinChecks.Check(withTurn(ctx, c), c.Key, request)
	if code := api.CodeOf(err); code != "" && !code.Temporary() {
		c.quiet = true
	}
	return response, err
}

func (a Agents) sync(ctx context.Context, c *Call, request api.SyncRequest) (*api.SyncResponse, error) {
	request.Pins = c.trustedPins(request.Pins)
	response, err := a.Roster.Sync(withTurn(ctx, c), c.Key, request)
	if err != nil {
		return nil, err
	}

	if issued := len(response.Certificates); issued > 0 {
		a.Counters.issued.Add(float64(issued))
		a.Log.Info("issued", "member", response.Member.Name, "certificates", issued)
	}
	caller := authz.CallerIn(ctx, c.Key)
	caller.Sync = &request
	return response, a.CompleteSync(ctx, caller, response)
}

func (a Agents) newKey(ctx context.Context, c *Call, request api.NewKeyRequest) (*api.NewKeyResponse, error) {
	return a.Roster.KeyRotations.NewKey(withTurn(ctx, c), c.Key, request)
}

func (a Agents) turn(ctx context.Context, c *Call, request api.TurnRequest) (transport.Nothing, error) {
	err := a.Roster.Turn(ctx, c.Key, request)
	c.quiet = api.CodeOf(err) == api.CodeRateLimited // Waiting for a turn is normal.

	if err == nil && request.Failure != "" {
		a.Log.Warn("a node has rolled back its kubelet's new configuration; see `muster rollout status`",
			"from", c.RemoteAddr, "reason", request.Failure)
	}
	return transport.Nothing{}, err
}

func (a Agents) bundle(ctx context.Context, c *Call) (*api.Bundle, error) {
	return a.Roster.Bundle(ctx, c.memberCaller())
}

func (a Agents) link(ctx context.Context, c *Call) ([]byte, error) {
	upgrade := func() (net.Conn, error) { return c.Upgrade(api.LinkProtocol) }
	return nil, a.OpenLink(ctx, c.memberCaller(), upgrade)
}

func (a Agents) moveLink(ctx context.Context, c *Call) ([]byte, error) {
	upgrade := func() (net.Conn, error) { return c.Upgrade(api.LinkProtocol) }
	return nil, a.MoveLink(ctx, c.memberCaller(), c.RemoteAddr, upgrade)
}

func (a Agents) pins(ctx context.Context, _ *Call) (*api.PinsResponse, error) { return a.Pins(ctx) }
