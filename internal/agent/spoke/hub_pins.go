package spoke

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
)

// hubPins recognises the pins of the hub to join. The hub's root may have been rotated since a Secret was written, so
// the pin in a Secret may differ from the pin in the ticket or in the state.
type hubPins struct {
	// current is the pin of the ticket, or else of the saved state.
	current api.Pin
	known   []api.Pin
	// askHub returns the pins that the ticket's server can prove to be its own. It is nil once it has been called.
	askHub func() (api.Pins, error)
}

// newHubPins needs a ticket in the configuration, or a saved state. It refuses a ticket that is not from the hub which
// the saved member has joined.
func newHubPins(ctx context.Context, config agent.Config, saved *state.State) (*hubPins, error) {
	h := new(hubPins)
	if ticket := config.Join.Ticket; ticket != nil {
		h.current = ticket.Pin
		h.askHub = func() (api.Pins, error) { return agent.TicketPins(ctx, config) }
	} else {
		h.current = saved.Pin
	}
	h.known = []api.Pin{h.current}

	if saved == nil || !saved.Joined() {
		return h, nil
	}
	pins, err := agent.CheckTicket(ctx, config, saved)
	if agent.IsUncheckedTicket(err) {
		return nil, api.Errorf(api.CodeUnavailable, "%v", err)
	}
	if err == nil {
		h.add(saved.TrustedPins())
		h.add(pins)
	}
	return h, nil
}

func (h *hubPins) add(pins api.Pins) { h.known = slices.Concat(h.known, pins.Served, pins.Former) }

// has reports whether a pin is or was the hub's. A hub that cannot be asked has only the pins that are known already.
func (h *hubPins) has(pin api.Pin) bool {
	if !slices.Contains(h.known, pin) && h.askHub != nil {
		if pins, err := h.askHub(); err == nil {
			h.add(pins)
		}
		h.askHub = nil
	}
	return slices.Contains(h.known, pin)
}

// owns reports whether a Secret's annotation has a pin of the hub.
func (h *hubPins) owns(s *secret) bool {
	var pin api.Pin
	return pin.UnmarshalText([]byte(s.pin())) == nil && h.has(pin)
}

// annotation returns the value of [pinAnnotation] for the session. The Secrets keep the pin with which they were first
// written.
func (h *hubPins) annotation(secrets ...*secret) string {
	for _, s := range secrets {
		if h.owns(s) {
			return s.pin()
		}
	}
	return h.current.String()
}
