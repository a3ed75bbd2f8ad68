package load

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// ErrOverloaded means that a request got no turn.
var ErrOverloaded = errors.New("overloaded")

// Lane is one class of requests.
type Lane struct {
	// Ceiling is how many requests, of any lane, may be at work once one of this lane has begun.
	Ceiling int
	// Share is how many of them may be one party's, so that a slow or greedy one holds up no other.
	Share int
	// Waiting is how many may wait.
	Waiting int
}

// Queue gives requests turns. A turn goes to the first lane that can use it,
// and in that to the request that has waited longest.
type Queue struct {
	lanes    []Lane
	patience time.Duration

	mu      sync.Mutex
	working int
	byParty map[string]int
	// waiting has a list for each lane. None of them holds a request that could begin.
	waiting []list.List
}

type waiter struct {
	party string
	begun chan struct{}
}

// NewQueue returns a queue in which a request waits for at most patience.
func NewQueue(patience time.Duration, lanes ...Lane) *Queue {
	return &Queue{lanes: lanes, patience: patience, byParty: map[string]int{}, waiting: make([]list.List, len(lanes))}
}

// Take waits for a turn in the lane of that index, and returns the function
// that ends it. It fails with [ErrOverloaded], also if ctx ends first.
func (q *Queue) Take(ctx context.Context, lane int, party string) (done func(), err error) {
	done = func() { q.end(party) }
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.begin(q.lanes[lane], party) {
		return done, nil
	} else if q.waiting[lane].Len() >= q.lanes[lane].Waiting {
		return nil, ErrOverloaded
	}
	w := waiter{party, make(chan struct{})}
	place := q.waiting[lane].PushBack(w)
	q.mu.Unlock()
	select {
	case <-w.begun:
	case <-time.After(q.patience):
	case <-ctx.Done():
	}
	q.mu.Lock()
	select {
	case <-w.begun:
		return done, nil
	default:
		q.waiting[lane].Remove(place)
		return nil, ErrOverloaded
	}
}

func (q *Queue) begin(lane Lane, party string) bool {
	if q.working >= lane.Ceiling || q.byParty[party] >= lane.Share {
		return false
	}
	q.working++
	q.byParty[party]++
	return true
}

func (q *Queue) end(party string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.working--
	if q.byParty[party]--; q.byParty[party] == 0 {
		delete(q.byParty, party)
	}
	for i, lane := range q.lanes {
		for place := q.waiting[i].Front(); place != nil && q.working < lane.Ceiling; {
			w, next := place.Value.(waiter), place.Next()
			if q.begin(lane, w.party) {
				q.waiting[i].Remove(place)
				close(w.begun)
			}
			place = next
		}
	}
}

// Waiting returns how many requests wait.
func (q *Queue) Waiting() (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range q.waiting {
		n += q.waiting[i].Len()
	}
	return n
}
