package httpapi

import (
	"context"

	"github.com/muster-k8s/muster/internal/server/throttle"
)

// bodyBytesPerPlace is how much of a paused request's body one place covers. The body is in memory twice, raw and
// decoded.
const bodyBytesPerPlace = 32 << 10

// requestTurn is the turn of one join or sync. It travels through the roster in the context.
type requestTurn struct {
	// turn is nil if the request has no turn to pause.
	turn   *throttle.Request
	places int
}

type requestTurnKey struct{}

func withTurn(ctx context.Context, c *Call) context.Context {
	turn := requestTurn{turn: c.turn, places: 1 + len(c.body)/bodyBytesPerPlace}
	return context.WithValue(ctx, requestTurnKey{}, turn)
}

// PauseRequest gives up a request's turn in the queue while wait runs. The roster calls it around every verifier,
// callback and outside signer, because those may wait for a system that does not answer. The group names that system.
// See [throttle.Queue].
func PauseRequest(ctx context.Context, group string, wait func(context.Context) error) error {
	request, _ := ctx.Value(requestTurnKey{}).(requestTurn)
	if request.turn == nil {
		return wait(ctx)
	}
	return request.turn.Pause(ctx, group, request.places, wait)
}
