package api

// RelayStatus is what a server knows about one of its relays.
type RelayStatus struct {
	// Address is the relay's HOST:PORT, as in the server's --relay.
	Address string `json:"address"`
	// Registered has the pins under which the server is registered now. Clients that ask for another pin cannot reach
	// the server through the relay.
	Registered []Pin `json:"registered,omitempty"`
	// Allowed has those of the server's current and retired pins that are in the relay's --allow-server. It is empty
	// for an older relay, which does not say that, and which accepts no other pins.
	Allowed []Pin `json:"allowed,omitempty"`
}
