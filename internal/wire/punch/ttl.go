package punch

import "time"

const (
	// minTTL takes a packet through one router, which is usually the nearest NAT.
	minTTL = 2
	// lowTTLTimeout is how long a dial with a low TTL waits for the peer's SYN. It is shorter than one second, after
	// which Linux would send the SYN again with the normal TTL.
	lowTTLTimeout = 500 * time.Millisecond
)

// ttlSearch chooses the TTL of the server's SYNs.
//
// Some NATs answer an unexpected SYN with a reset. On its way back, the reset also removes the mapping that the SYN has
// just made in the sender's NAT. If both NATs do this, a connection is made only if two SYNs cross between the NATs. On
// a short path, that almost never happens.
//
// A SYN with a low TTL avoids the reset. It makes a mapping in the sender's own NATs, and expires before it reaches the
// other NAT. The peer's next SYN then gets through. The right TTL is not known. So after a first refusal, the search
// starts low, and raises the TTL until it is just below the lowest value that was refused.
//
// The zero value starts with the normal TTL.
type ttlSearch struct {
	// ttl is the TTL for the next dial. Zero stands for the system's normal TTL.
	ttl int
	// tooHigh is the lowest TTL that was refused, or zero if no low TTL was refused.
	tooHigh int
}

func (s *ttlSearch) refused() {
	s.tooHigh = s.ttl
	s.ttl = max(s.ttl-1, minTTL)
}

func (s *ttlSearch) unanswered() {
	if s.ttl != 0 && (s.tooHigh == 0 || s.ttl+1 < s.tooHigh) {
		s.ttl++
	}
}
