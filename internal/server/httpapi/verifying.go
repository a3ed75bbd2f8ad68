package httpapi

import (
	"context"

	"github.com/muster-k8s/muster/internal/server/throttle"
)

// bodyBytesPerPlace is how much of a paused join's body one place covers. The body is in memory twice, raw and decoded.
const bodyBytesPerPlace = 32 << 10

// joinTurn is the turn of one join. It travels through the roster in the context.
type joinTurn struct {
	// turn is nil if the join has no turn to pause.
	turn   *throttle.Request
	places int
}

type joinTurnKey struct{}

func withJoinTurn(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, joinTurnKey{}, joinTurn{turn: c.turn, places: 1 + len(c.body)/bodyBytesPerPlace})
}

// PauseJoin gives up a join's turn in the queue while wait runs. The roster calls it around every verifier and
// callback, because those may wait for a system that does not answer. See [throttle.Queue].
func PauseJoin(ctx context.Context, grant string, wait func(context.Context) error) error {
	join, _ := ctx.Value(joinTurnKey{}).(joinTurn)
	if join.turn == nil {
		return wait(ctx)
	}
	return join.turn.Pause(ctx, grant, join.places, wait)
}
