package api

import "slices"

// PathPins is a GET that returns a [PinsResponse] to a client with any key.
const PathPins = "/v1/pins"

// The limits on what a client accepts from a server.
const (
	// MaxServedPins limits [Pins.Served]. A rotation needs two pins.
	MaxServedPins = 4
	// MaxFormerPins limits [Pins.Former].
	MaxFormerPins = 100
)

// Pins describes the roots of one muster. A server tells its clients its Pins, and a client saves the result of
// [Pins.Update]. That is how a client follows a rotation of the root.
type Pins struct {
	// Signing is the pin in new tickets, and the pin that a client asks for first.
	Signing Pin `json:"signing"`
	// Served has every pin that a client trusts, including Signing. It has two pins during a rotation.
	Served []Pin `json:"served"`
	// Former has the pins that were retired, oldest first. A client never trusts them again.
	Former []Pin `json:"former,omitempty"`
	// First is the pin of the muster's first root. It never changes, so it identifies the installation. It is zero
	// for a client that no server has told yet.
	First Pin `json:"first,omitzero"`
}

// PinsResponse is the answer to [PathPins].
type PinsResponse struct {
	Pins
	// Lineage is PEM: the certificate of the first root, and then a certificate of succession for each later root. It
	// proves that two pins belong to the same muster. It is never a reason for an agent to trust a pin.
	Lineage string `json:"lineage"`
}

// OnlyPin returns what a client knows if it has one pin, such as the pin in a ticket.
func OnlyPin(pin Pin) Pins { return Pins{Signing: pin, Served: []Pin{pin}} }

// IsZero reports whether there are no pins. A server that is too old to rotate its root sends none.
func (p Pins) IsZero() bool { return p.Signing == Pin{} }

// Trusts reports whether a client accepts a server with the pin.
func (p Pins) Trusts(pin Pin) bool { return slices.Contains(p.Served, pin) }

// Knows reports whether the pin is trusted or retired.
func (p Pins) Knows(pin Pin) bool { return p.Trusts(pin) || slices.Contains(p.Former, pin) }

// Equal reports whether both have the same pins in the same order.
func (p Pins) Equal(other Pins) bool {
	return p.Signing == other.Signing && p.First == other.First &&
		slices.Equal(p.Served, other.Served) && slices.Equal(p.Former, other.Former)
}

// Preferred returns the served pins, starting with the signing pin.
func (p Pins) Preferred() []Pin {
	others := slices.DeleteFunc(slices.Clone(p.Served), func(pin Pin) bool { return pin == p.Signing })
	return append([]Pin{p.Signing}, others...)
}

// Update returns the pins of a client that has p, after a server that it trusts has told it other pins.
//
// The client trusts exactly the pins that the server serves, except for those that the client knows to be retired. So
// neither a server that was restored from an old backup nor anyone else can bring a retired root back. Update returns p
// if told is empty or malformed, or would leave the client with no pin.
//
// The server must have read told from the store after the client sent its request. An older copy could make the client
// drop a staged pin that it has already confirmed.
func (p Pins) Update(told Pins) Pins {
	withinLimits := len(told.Served) <= MaxServedPins && len(told.Former) <= MaxFormerPins
	if told.IsZero() || !told.Trusts(told.Signing) || !withinLimits {
		return p
	}

	next := Pins{First: p.First, Former: slices.Clone(p.Former)}
	if next.First == (Pin{}) {
		next.First = told.First
	}
	for _, pin := range told.Former {
		if !slices.Contains(next.Former, pin) && len(next.Former) < MaxFormerPins {
			next.Former = append(next.Former, pin)
		}
	}
	for _, pin := range told.Preferred() {
		if !next.Knows(pin) {
			next.Served = append(next.Served, pin)
		}
	}

	if len(next.Served) == 0 {
		return p
	}
	next.Signing = next.Served[0]
	return next
}
