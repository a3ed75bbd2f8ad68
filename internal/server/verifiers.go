package server

import (
	"context"

	"github.com/muster-k8s/muster/internal/server/throttle"
)

// A verifier or a callback may wait for a system that does not answer. So a join
// pauses its turn around each of them, whatever the kind of evidence. See [throttle.Queue].

// bodyPerPlace is how much of a paused join's body one place covers. The body is in memory twice, raw and decoded.
const bodyPerPlace = 32 << 10

// joinTurn is the turn of one join. The roster passes it on in the context.
type joinTurn struct {
	// turn is nil if the join has none to pause.
	turn   *throttle.Turn
	places int
}

type joinTurnKey struct{}

func withJoinTurn(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, joinTurnKey{}, joinTurn{turn: c.turn, places: 1 + len(c.body)/bodyPerPlace})
}

// pauseJoin is the server's [roster.Config.WaitOutside].
func pauseJoin(ctx context.Context, grant string, wait func(context.Context) error) error {
	join, _ := ctx.Value(joinTurnKey{}).(joinTurn)
	if join.turn == nil {
		return wait(ctx)
	}
	return join.turn.Pause(ctx, grant, join.places, wait)
}
