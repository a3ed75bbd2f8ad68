package state

import "github.com/muster-k8s/muster/api"

// TrustedPins returns the pins that the agent trusts, and those that it knows to be retired.
func (s *State) TrustedPins() api.Pins {
	if s.Pins.Signing != s.Pin || !s.Pins.Trusts(s.Pin) {
		return api.OnlyPin(s.Pin)
	}
	return s.Pins
}

// SetPins replaces the pins. An earlier release reads only Pin, so it gets the pin that signs.
func (s *State) SetPins(pins api.Pins) {
	s.Pin = pins.Signing
	s.Pins = pins
}
