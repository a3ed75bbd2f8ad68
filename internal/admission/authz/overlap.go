package authz

import (
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
)

// Overlap lets the links of a replaced member key stay open for a while, so that a rotation cuts no stream. It covers
// only the links of the agent process that proved both keys. That process is identified by a random value which is
// never on its disk. A replaced key cannot open a new link.
type Overlap struct {
	// Key is the replaced key. It is empty if the member has no overlap.
	Key api.KeyID
	// Until is when the links must end.
	Until time.Time
	run   string
}

func overlapOf(m *records.Member) Overlap {
	if m.KeyRotation.Run == "" {
		return Overlap{}
	}
	return Overlap{Key: m.KeyRotation.PreviousKey, Until: m.OverlapEnds(), run: m.KeyRotation.Run}
}

// KeyOfLink returns the key whose rights the caller's link has. During an [Overlap], that is the member's new key.
func (s *Standing) KeyOfLink(caller Caller, now time.Time) api.KeyID {
	overlap := s.Overlap
	isCovered := overlap.Key != "" && caller.Key == overlap.Key && caller.Proof.Run == overlap.run
	if isCovered && now.Before(overlap.Until) {
		return s.Key
	}
	return caller.Key
}
