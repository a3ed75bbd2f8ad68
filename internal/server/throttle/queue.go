package throttle

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// ErrOverloaded means that a request got no turn, or lost its place while it was paused.
var ErrOverloaded = errors.New("overloaded")

// Lane is one class of requests.
type Lane struct {
	// Ceiling is how many requests, of any lane, may be at work once one of this lane has begun.
	Ceiling int
	// Share is how many requests of one party may be at work or paused, so that a slow or greedy one holds up no other.
	Share int
	// Waiting is how many may wait to begin.
	Waiting int
}

// Queue gives requests turns. A turn goes to the first lane that can use it,
// and in that to the request that has waited longest.
//
// A request that has to wait for another system pauses: it gives its turn back,
// and takes places from a separate pool instead. So a system that hangs holds no
// turns. When the places run out, the oldest request of the group that has the most
// places is cancelled. So however many groups hang, a request of another group gets a place.
type Queue struct {
	lanes    []Lane
	patience time.Duration
	places   int

	mu      sync.Mutex
	working int
	byParty map[string]int
	// waiting and resuming have a list for each lane, of requests that have yet to
	// begin and of paused ones. None of them holds a request that could have a turn.
	waiting, resuming []list.List
	// paused is in order of age. byGroup counts its places, and placesTaken is their sum.
	paused      []*Turn
	byGroup     map[group]int
	placesTaken int
}

// group is the paused requests of one lane that wait for the same system.
type group struct {
	lane int
	name string
}

// Turn is a request's claim on the queue, from [Queue.Take] until [Turn.End].
type Turn struct {
	queue *Queue
	lane  int
	party string

	// The queue's lock guards the rest.
	working bool
	// decided is closed when a request that waits gets its turn, or is pushed out.
	decided chan struct{}
	// places is zero unless the request is paused. cancel ends the wait of a paused request.
	places int
	group  group
	cancel context.CancelCauseFunc
}

// NewQueue returns a queue in which a request waits for at most patience, and
// which has the given number of places for paused requests.
func NewQueue(patience time.Duration, places int, lanes ...Lane) *Queue {
	return &Queue{
		lanes: lanes, patience: patience, places: places,
		byParty: map[string]int{}, byGroup: map[group]int{},
		waiting: make([]list.List, len(lanes)), resuming: make([]list.List, len(lanes)),
	}
}

// Take waits for a turn in the lane of that index. It fails with [ErrOverloaded], also if ctx ends first.
func (q *Queue) Take(ctx context.Context, lane int, party string) (*Turn, error) {
	t := &Turn{queue: q, lane: lane, party: party}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.hasTurn(lane) && q.withinShare(t) {
		q.begin(t)
		return t, nil
	}
	if !q.makeRoomToWait(t) || !q.await(ctx, t, &q.waiting[lane]) {
		return nil, ErrOverloaded
	}
	return t, nil
}

func (q *Queue) hasTurn(lane int) bool { return q.working < q.lanes[lane].Ceiling }

func (q *Queue) withinShare(t *Turn) bool { return q.byParty[t.party] < q.lanes[t.lane].Share }

func (q *Queue) begin(t *Turn) {
	q.byParty[t.party]++
	q.working++
	t.working = true
}

func (q *Queue) resume(t *Turn) {
	q.freePlaces(t)
	q.working++
	t.working = true
}

// makeRoomToWait reports whether t may wait. Parties that have used up their share
// must not keep others from waiting, so the newest request of such a party gives way.
func (q *Queue) makeRoomToWait(t *Turn) bool {
	line := &q.waiting[t.lane]
	if line.Len() < q.lanes[t.lane].Waiting {
		return true
	}
	if !q.withinShare(t) {
		return false
	}
	for place := line.Back(); place != nil; place = place.Prev() {
		if other := place.Value.(*Turn); !q.withinShare(other) {
			line.Remove(place)
			close(other.decided)
			return true
		}
	}
	return false
}

// await puts t in a line, and reports whether it got a turn. The caller holds the lock, which await releases meanwhile.
func (q *Queue) await(ctx context.Context, t *Turn, line *list.List) bool {
	decided := make(chan struct{})
	t.decided = decided
	place := line.PushBack(t)

	q.mu.Unlock()
	select {
	case <-decided:
	case <-time.After(q.patience):
	case <-ctx.Done():
	}
	q.mu.Lock()

	line.Remove(place) // this does nothing if it has left the line already
	return t.working
}

// release gives back the turn that t has, if any, and hands out the turns that are free.
func (q *Queue) release(t *Turn) {
	if t.working {
		t.working = false
		q.working--
	}
	for lane := range q.lanes {
		for line := &q.resuming[lane]; line.Len() > 0 && q.hasTurn(lane); {
			next := line.Remove(line.Front()).(*Turn)
			q.resume(next)
			close(next.decided)
		}
		for place := q.waiting[lane].Front(); place != nil && q.hasTurn(lane); {
			next, behind := place.Value.(*Turn), place.Next()
			if q.withinShare(next) {
				q.waiting[lane].Remove(place)
				q.begin(next)
				close(next.decided)
			}
			place = behind
		}
	}
}

// takePlaces pauses t, and cancels other paused requests if there are too few places.
func (q *Queue) takePlaces(t *Turn, g group, places int) {
	for len(q.paused) > 0 && q.placesTaken+places > q.places {
		// MaxFunc returns the first of equals, which is the oldest.
		victim := slices.MaxFunc(q.paused, func(a, b *Turn) int { return q.byGroup[a.group] - q.byGroup[b.group] })
		victim.cancel(ErrOverloaded)
		q.freePlaces(victim)
	}
	t.group, t.places = g, places
	q.paused = append(q.paused, t)
	q.byGroup[g] += places
	q.placesTaken += places
}

func (q *Queue) freePlaces(t *Turn) {
	if t.places == 0 {
		return
	}
	q.paused = slices.DeleteFunc(q.paused, func(other *Turn) bool { return other == t })
	q.placesTaken -= t.places
	q.byGroup[t.group] -= t.places
	if q.byGroup[t.group] == 0 {
		delete(q.byGroup, t.group)
	}
	t.places = 0
}

// Pause gives up the turn while wait runs, and takes the given number of places,
// at least one, in the named group. wait must return soon after its context ends.
//
// If Pause returns nil, the request has a turn again. Otherwise the request must
// end, and the error is either that of wait or [ErrOverloaded].
func (t *Turn) Pause(ctx context.Context, groupName string, places int, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	q := t.queue
	q.mu.Lock()
	t.cancel = cancel
	q.takePlaces(t, group{t.lane, groupName}, places)
	q.release(t)
	q.mu.Unlock()

	err := wait(ctx)

	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case errors.Is(context.Cause(ctx), ErrOverloaded):
		return ErrOverloaded
	case err != nil:
		return err
	case q.hasTurn(t.lane):
		q.resume(t)
	case !q.await(ctx, t, &q.resuming[t.lane]):
		return ErrOverloaded
	}
	return nil
}

// End gives back whatever the request holds. It must be called once.
func (t *Turn) End() {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.byParty[t.party]--
	if q.byParty[t.party] == 0 {
		delete(q.byParty, t.party)
	}
	q.freePlaces(t)
	q.release(t)
}

// Waiting returns how many requests wait for a turn.
func (q *Queue) Waiting() (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for lane := range q.lanes {
		n += q.waiting[lane].Len() + q.resuming[lane].Len()
	}
	return n
}

// Paused returns how many requests are paused.
func (q *Queue) Paused() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.paused)
}
