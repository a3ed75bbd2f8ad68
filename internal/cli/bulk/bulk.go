// Package bulk sends one request for each of many members, for the command line and for the console. It also says
// which members are unfit for a decision about many.
package bulk

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
)

const (
	// parallelRequests is how many requests are sent at the same time. The server commits concurrent changes together.
	parallelRequests = 16
	// maxFailuresInARow is after how many unanswered or postponed requests no more are sent. Each of those may take
	// half a minute, so an action on a large selection would otherwise outlast any outage.
	maxFailuresInARow = 2 * parallelRequests
)

var errNotSent = errors.New("the request was not sent, because the requests before it kept failing")

// Result is what came of the request about one item. Either Outcome or Err is set.
type Result[Item any] struct {
	Item    Item
	Outcome *api.Outcome
	Err     error
}

// Run calls act for each item, and returns the results in the order of the items. A refusal for one item does not
// affect the others.
func Run[Item any](items []Item, act func(Item) (*api.Outcome, error)) []Result[Item] {
	results := make([]Result[Item], len(items))
	var failuresInARow atomic.Int64
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)

	for i, item := range items {
		requests.Go(func() error {
			if failuresInARow.Load() >= maxFailuresInARow {
				results[i] = Result[Item]{Item: item, Err: errNotSent}
				return nil
			}

			outcome, err := act(item)
			results[i] = Result[Item]{Item: item, Outcome: outcome, Err: err}
			code := api.CodeOf(err)
			if err != nil && (code == "" || code.Temporary()) {
				failuresInARow.Add(1)
			} else {
				failuresInARow.Store(0)
			}
			return nil
		})
	}
	_ = requests.Wait() // Each result has its own error.
	return results
}
