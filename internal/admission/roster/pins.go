package roster

import (
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
)

// pins returns what the member is told about the roots. They were read in the transaction of the sync, so a server that
// lags behind the store cannot take back a pin that another server has told the member.
func (p *plan) pins() api.Pins {
	if p.root == nil {
		return api.Pins{}
	}
	return p.root.Pins()
}

// servedPins returns those of the pins that an agent has reported which the server serves. The agent drops every other
// pin when it gets the response.
func (p *plan) servedPins(reported []api.Pin) []api.Pin {
	return slices.DeleteFunc(p.pins().Served, func(pin api.Pin) bool { return !slices.Contains(reported, pin) })
}

// awaitsPin reports whether the member can learn the pin of the newest root, and has not confirmed it yet.
func (p *plan) awaitsPin(m *records.Member) bool {
	if p.root == nil || !m.LearnsPins {
		return false
	}
	lineage := p.root.Lineage().Pins()
	return !slices.Contains(m.Pins, lineage[len(lineage)-1])
}
