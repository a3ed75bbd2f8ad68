package relay

import "sync"

// connLimit limits a number of connections, both in total and for each source address.
type connLimit struct {
	total     int
	perSource int

	mu       sync.Mutex
	used     int
	bySource map[string]int
}

// acquire counts one more connection from source. If that would exceed a limit, it counts nothing and returns false.
func (l *connLimit) acquire(source string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()

	if l.used >= l.total || l.bySource[source] >= l.perSource {
		return false
	}
	if l.bySource == nil {
		l.bySource = map[string]int{}
	}
	l.used++
	l.bySource[source]++
	return true
}

// release reverses a successful acquire.
func (l *connLimit) release(source string) {
	l.mu.Lock()
	defer l.mu.Unlock()

	l.used--
	l.bySource[source]--
	if l.bySource[source] == 0 {
		delete(l.bySource, source)
	}
}

// inUse returns the number of connections that are counted.
func (l *connLimit) inUse() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used
}
