package replicas

import (
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/periodic"
)

// SetPins sets the pins in this server's heartbeats. If an earlier heartbeat had other pins, the next one is written
// early. SetPins does not block, and must not be called concurrently.
func (p *Group) SetPins(pins []api.Pin) {
	isNews := !slices.Equal(pins, p.currentPins())
	p.pins.Store(&pins)
	if isNews && p.registered.Load() {
		periodic.Wake(p.heartbeatDue)
	}
}

func (p *Group) currentPins() []api.Pin {
	if pins := p.pins.Load(); pins != nil {
		return *pins
	}
	return nil
}
