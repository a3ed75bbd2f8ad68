// Package identity is how a server proves which muster it belongs to, also while the root is being rotated.
//
// The keyset root has one root, or two during a rotation. A server serves all of them: it keeps a TLS certificate under
// each root, and presents the one whose pin the client has put into the TLS server name. A client that asks for no pin,
// or for a pin that is not served, gets the signing root. So a client that knows only the old pin keeps working until
// that root is retired.
//
// # Following the roots
//
// [Roots] is the server's copy of the keyset, which [Roots.Follow] keeps current. [Roots.Pins] and [Roots.All] answer
// from memory, and may be a moment behind the store. [Roots.Watch] reports each change. To tell a client its pins, use
// [Roots.Read], which asks the store. An outdated answer could make the client drop a pin that it has confirmed.
//
// [api.Pins.First] identifies the installation. Use it for every name that must stay the same across rotations.
//
// # Certificates
//
// [Roots.NewCertificates] returns the [Certificates] of one listener. A root's key may be in a slow or unavailable HSM,
// so no handshake uses that key. Each certificate is signed once, in the background, and signing is repeated until it
// succeeds. A root is dropped at once, whatever the signer does. A certificate from such a root is also saved, so that
// the server can restart while the signer is down.
//
// # Connections
//
// A server that uses [ConnContext] knows the root of each connection. [PinOf] returns its pin, which the client has
// thereby shown that it trusts. A connection can outlive its root, so a handler refuses new requests if
// [RootIsDropped], and calls [CloseWithRoot] for a connection that it takes over.
//
// # Succession
//
// Each root certifies the key of the next one at stage. [Root.Lineage] has those certificates. With them, a relay that
// was configured with an earlier pin can verify a later one ([pki.Lineage.Verify]). They are never part of the chain
// that a listener presents, and an agent never trusts a pin because of them: whoever steals a root can make one.
package identity
