package throttle

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// ErrOverloaded means that a request was not allowed to run, or was cancelled while it was paused.
var ErrOverloaded = errors.New("overloaded")

// Lane holds the limits for one priority class of requests.
type Lane struct {
	// MaxRunning is the number of running requests, counted over all lanes, at which no request of this lane may start.
	// Giving a lane a lower number than another lane reserves the difference for the other lane.
	MaxRunning int
	// MaxPerParty is how many requests of one party may be running or paused, so that a slow or greedy party cannot
	// delay the other parties.
	MaxPerParty int
	// MaxWaiting is how many requests of this lane may wait to start.
	MaxWaiting int
}

// Queue limits how many requests run at once, and decides which request runs next. Its purpose is similar to that of
// API Priority and Fairness in Kubernetes.
//
// Each request belongs to a lane and to a party. The lanes are in order of priority. A party is any name that the
// caller chooses for requests that are limited together, such as a member's key or a grant. When there is room for
// another request, the queue takes the first lane that may use the room. Within that lane, it starts the request that
// has waited longest, and skips the parties that are at their limit.
//
// A request that has to wait for another system, such as an OIDC issuer, pauses. A paused request does not count as
// running, so a system that hangs cannot use up the room for running requests. Paused requests still take memory, so
// they take places from a separate pool. They are grouped by their lane and by the system that they wait for. When the
// pool is full, the queue cancels the oldest request of the group that has the most places. So however many systems
// hang, a request that waits for a healthy system gets a place. A paused request resumes before any new request of its
// lane starts.
type Queue struct {
	lanes []Lane
	// maxWait is how long a request waits to start or to resume.
	maxWait time.Duration

	// mu guards the fields below, and the state of every request.
	mu      sync.Mutex
	running int
	// byParty counts each party's running and paused requests.
	byParty map[string]int
	// waiting and resuming have one list for each lane, oldest request first. waiting holds the requests that have not
	// started, and resuming holds the paused requests that are ready to continue. Whenever mu is free, no request in
	// these lists is allowed to run, so a new request that is allowed to run overtakes nobody.
	waiting  []list.List
	resuming []list.List
	paused   pausePool
}

// Request represents one request in a [Queue], from [Queue.Admit] until [Request.End].
type Request struct {
	queue *Queue
	lane  int
	party string

	// The queue's lock guards the fields below.

	running bool
	// decided is closed when a waiting request is allowed to run, or is displaced by another request.
	decided chan struct{}
	// places is the number of places that the request has in the pause pool. It is zero unless the request is paused.
	places int
	group  group
	// cancel ends the wait of a paused request.
	cancel context.CancelCauseFunc
}

// NewQueue returns a queue with the given lanes, highest priority first. A request waits for at most maxWait. places is
// the size of the pool for paused requests.
func NewQueue(maxWait time.Duration, places int, lanes ...Lane) *Queue {
	return &Queue{
		lanes:    lanes,
		maxWait:  maxWait,
		byParty:  map[string]int{},
		waiting:  make([]list.List, len(lanes)),
		resuming: make([]list.List, len(lanes)),
		paused:   pausePool{size: places, byGroup: map[group]int{}},
	}
}

// Admit waits until a request may run in the lane with the given index. The caller must call [Request.End] when the
// request is done.
//
// The only error is [ErrOverloaded]. It is returned if too many requests are waiting, if the wait takes too long, or if
// ctx ends first.
func (q *Queue) Admit(ctx context.Context, lane int, party string) (*Request, error) {
	t := &Request{queue: q, lane: lane, party: party}

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.laneHasRoom(lane) && q.partyHasRoom(t) {
		q.start(t)
		return t, nil
	}

	if !q.makeRoomToWait(t) {
		return nil, ErrOverloaded
	}
	if !q.await(ctx, t, &q.waiting[lane]) {
		return nil, ErrOverloaded
	}
	return t, nil
}

// Pause calls wait, and lets another request run in the meantime. The paused request takes the given number of places,
// which must be at least one, in the named group. wait must return soon after its context ends.
//
// If Pause returns nil, the request is running again. Otherwise the request must end, and the error is either the error
// of wait or [ErrOverloaded].
func (t *Request) Pause(ctx context.Context, groupName string, places int, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	q := t.queue
	q.mu.Lock()
	t.cancel = cancel
	q.paused.add(t, group{lane: t.lane, name: groupName}, places)
	q.release(t)
	q.mu.Unlock()

	err := wait(ctx)

	q.mu.Lock()
	defer q.mu.Unlock()
	if errors.Is(context.Cause(ctx), ErrOverloaded) {
		return ErrOverloaded
	}
	if err != nil {
		return err
	}

	if q.laneHasRoom(t.lane) {
		q.resume(t)
		return nil
	}
	if !q.await(ctx, t, &q.resuming[t.lane]) {
		return ErrOverloaded
	}
	return nil
}

// End frees everything that the request holds in the queue. It must be called exactly once.
func (t *Request) End() {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()

	q.byParty[t.party]--
	if q.byParty[t.party] == 0 {
		delete(q.byParty, t.party)
	}
	q.paused.remove(t)
	q.release(t)
}

// Waiting returns how many requests are waiting to start or to resume.
func (q *Queue) Waiting() int {
	q.mu.Lock()
	defer q.mu.Unlock()

	n := 0
	for lane := range q.lanes {
		n += q.waiting[lane].Len() + q.resuming[lane].Len()
	}
	return n
}

// Paused returns how many requests are paused.
func (q *Queue) Paused() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.paused.requests)
}

// The caller of each method below holds q.mu.

func (q *Queue) laneHasRoom(lane int) bool { return q.running < q.lanes[lane].MaxRunning }

func (q *Queue) partyHasRoom(t *Request) bool {
	return q.byParty[t.party] < q.lanes[t.lane].MaxPerParty
}

func (q *Queue) start(t *Request) {
	q.byParty[t.party]++
	q.running++
	t.running = true
}

func (q *Queue) resume(t *Request) {
	q.paused.remove(t)
	q.running++
	t.running = true
}

// makeRoomToWait reports whether t may join the waiting list of its lane.
//
// A party that is at its limit must not fill the list and so keep other parties from waiting. If the list is full, the
// newest request of such a party is therefore refused to make room for t.
func (q *Queue) makeRoomToWait(t *Request) bool {
	waiting := &q.waiting[t.lane]
	if waiting.Len() < q.lanes[t.lane].MaxWaiting {
		return true
	}
	if !q.partyHasRoom(t) {
		return false
	}

	for element := waiting.Back(); element != nil; element = element.Prev() {
		other := element.Value.(*Request)
		if !q.partyHasRoom(other) {
			waiting.Remove(element)
			close(other.decided)
			return true
		}
	}
	return false
}

// await appends t to a list, waits, and reports whether t was allowed to run. It unlocks q.mu while it waits.
func (q *Queue) await(ctx context.Context, t *Request, requests *list.List) bool {
	decided := make(chan struct{})
	t.decided = decided
	element := requests.PushBack(t)

	q.mu.Unlock()
	select {
	case <-decided:
	case <-time.After(q.maxWait):
	case <-ctx.Done():
	}
	q.mu.Lock()

	// t may have been started just after a timeout, so the result comes from its state and not from the select.
	requests.Remove(element) // This does nothing if t has already left the list.
	return t.running
}

// release stops counting t as running, if it is running. It then lets every request run that now has room.
func (q *Queue) release(t *Request) {
	if t.running {
		t.running = false
		q.running--
	}

	for lane := range q.lanes {
		q.resumeReady(lane)
		q.startWaiting(lane)
	}
}

// resumeReady resumes the paused requests of a lane that are ready to continue, for as long as the lane has room.
func (q *Queue) resumeReady(lane int) {
	resuming := &q.resuming[lane]
	for resuming.Len() > 0 && q.laneHasRoom(lane) {
		t := resuming.Remove(resuming.Front()).(*Request)
		q.resume(t)
		close(t.decided)
	}
}

// startWaiting starts the waiting requests of a lane whose parties have room, for as long as the lane has room.
func (q *Queue) startWaiting(lane int) {
	waiting := &q.waiting[lane]
	element := waiting.Front()
	for element != nil && q.laneHasRoom(lane) {
		next := element.Next()
		t := element.Value.(*Request)
		if q.partyHasRoom(t) {
			waiting.Remove(element)
			q.start(t)
			close(t.decided)
		}
		element = next
	}
}

// group identifies the paused requests of one lane that wait for the same system.
type group struct {
	lane int
	name string
}

// pausePool bounds the paused requests of a [Queue]. The queue's lock guards it.
type pausePool struct {
	// size is the number of places.
	size int
	// requests holds the paused requests, oldest first.
	requests []*Request
	// byGroup counts the places of each group, and used is the sum over all groups.
	byGroup map[group]int
	used    int
}

// add gives t its places. If too few places are free, it first cancels other paused requests.
func (p *pausePool) add(t *Request, g group, places int) {
	for len(p.requests) > 0 && p.used+places > p.size {
		// Among equal elements, MaxFunc returns the first, which is the oldest request.
		victim := slices.MaxFunc(p.requests, func(a, b *Request) int { return p.byGroup[a.group] - p.byGroup[b.group] })
		victim.cancel(ErrOverloaded)
		p.remove(victim)
	}

	t.group = g
	t.places = places
	p.requests = append(p.requests, t)
	p.byGroup[g] += places
	p.used += places
}

// remove frees the places of t, if it has any.
func (p *pausePool) remove(t *Request) {
	if t.places == 0 {
		return
	}

	p.requests = slices.DeleteFunc(p.requests, func(other *Request) bool { return other == t })
	p.used -= t.places
	p.byGroup[t.group] -= t.places
	if p.byGroup[t.group] == 0 {
		delete(p.byGroup, t.group)
	}
	t.places = 0
}
