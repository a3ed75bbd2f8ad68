package replicas

import (
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/periodic"
)

// minHeartbeatPause is the least time between two heartbeats, however often the server has news.
const minHeartbeatPause = 250 * time.Millisecond

// SetRelays sets the relays in this server's heartbeats, and has the next heartbeat written early. It does not block.
func (p *Group) SetRelays(relays []api.RelayStatus) {
	p.relays.Store(&relays)
	periodic.Wake(p.heartbeatDue)
}

func (p *Group) currentRelays() []api.RelayStatus {
	if relays := p.relays.Load(); relays != nil {
		return *relays
	}
	return nil
}
