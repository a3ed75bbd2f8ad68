package relay

import "sync"

// pool limits connections, in total and for each source address.
type pool struct {
	total, each int

	mu       sync.Mutex
	taken    int
	bySource map[string]int
}

func (p *pool) take(source string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken >= p.total || p.bySource[source] >= p.each {
		return false
	}
	if p.bySource == nil {
		p.bySource = map[string]int{}
	}
	p.taken++
	p.bySource[source]++
	return true
}

func (p *pool) giveBack(source string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken--
	if p.bySource[source]--; p.bySource[source] == 0 {
		delete(p.bySource, source)
	}
}
