// Package relay lets agents reach a server that cannot accept connections, for example because it is behind NAT. The
// package has both ends: the [Relay] itself, and the [Listener] with which a server registers at a relay.
//
// The server dials the relay, proves that its certificate belongs to an allowed pin, and keeps a link open. An agent
// dials the relay exactly as it would dial the server. The relay reads the pin from the server name (SNI) in the
// agent's TLS ClientHello, opens a stream on that server's link, and copies bytes in both directions.
//
// If several servers share a pin, the relay chooses the one that registered last, and skips those that have said that
// they are unavailable (registry.go).
//
// During a rotation of the root, a server registers under both pins. The relay accepts the new pin because the old root
// has certified the new root (succession.go).
//
// A relay also tells a server and an agent at which addresses it sees them (rendezvous.go). Package punch uses those
// addresses to find a direct path.
//
// The TLS handshake is between the agent and the server, so the relay sees only ciphertext. A compromised relay can
// drop connections and report false client addresses, but it cannot read or change requests.
package relay
