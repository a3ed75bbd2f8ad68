package server

import (
	"context"
	"net/netip"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/callback"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/load"
	"github.com/muster-k8s/muster/internal/names"
)

// A verifier or a callback may wait for a system that does not answer. So a join
// pauses its turn around each of them, whatever the kind of evidence. See [load.Queue].

// bodyPerPlace is how much of a paused join's body one place covers. The body is in memory twice, raw and decoded.
const bodyPerPlace = 32 << 10

// joinTurn is the turn of one join. The roster passes it on in the context.
type joinTurn struct {
	// turn is nil if the join has none to pause.
	turn   *load.Turn
	places int
	// group is that of the verifier that the join used last. The grant's name in the
	// request will not do, because a member that reattests is judged by its own grant.
	group string
}

type joinTurnKey struct{}

func withJoinTurn(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, joinTurnKey{}, &joinTurn{turn: c.turn, places: 1 + len(c.body)/bodyPerPlace})
}

func joinTurnOf(ctx context.Context) *joinTurn {
	if j, ok := ctx.Value(joinTurnKey{}).(*joinTurn); ok {
		return j
	}
	return new(joinTurn)
}

func (j *joinTurn) pause(ctx context.Context, wait func(context.Context) error) error {
	if j.turn == nil {
		return wait(ctx)
	}
	return j.turn.Pause(ctx, j.group, j.places, wait)
}

// pausingVerifier runs one grant's verifier outside the join's turn.
type pausingVerifier struct {
	verifier evidence.Verifier
	group    string
}

// typedPausingVerifier is a [pausingVerifier] for a verifier that is [evidence.Typed].
type typedPausingVerifier struct {
	pausingVerifier
	evidence.Typed
}

// newPausingVerifier is the server's [evidence.NewVerifier].
func newPausingVerifier(spec api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	verifier, err := kinds.NewVerifier(spec, env)
	if err != nil {
		return nil, err
	}
	pausing := pausingVerifier{verifier: verifier, group: names.Random()}
	if typed, ok := verifier.(evidence.Typed); ok {
		return typedPausingVerifier{pausing, typed}, nil
	}
	return pausing, nil
}

func (v pausingVerifier) Verify(ctx context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	join := joinTurnOf(ctx)
	join.group = v.group

	var verdict evidence.Verdict
	err := join.pause(ctx, func(ctx context.Context) (err error) {
		verdict, err = v.verifier.Verify(ctx, attempt)
		return err
	})
	return verdict, err
}

// pausingCallBack runs [callback.Check] outside the join's turn.
func pausingCallBack(ctx context.Context, address string, key api.KeyID, mayDial func(netip.Addr) error) error {
	return joinTurnOf(ctx).pause(ctx, func(ctx context.Context) error {
		return callback.Check(ctx, address, key, mayDial)
	})
}
