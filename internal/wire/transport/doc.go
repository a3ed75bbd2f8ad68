// Package transport is how agents and administrators talk to a server: JSON over HTTP/1.1, over TLS 1.3.
//
// # Authentication
//
// Both sides are authenticated in the TLS handshake, by keys and not by names or dates.
//
//   - The client knows the server's pin, which is the hash of the server's root key. It accepts only a certificate
//     that this root has signed ([CheckPin]). The check needs no host name and no correct clock, and it happens before
//     the client sends any request.
//   - The client presents a certificate that only carries its public key. The handshake proves that the client has the
//     private key. The server then identifies the client by that key alone ([PeerKey]).
//
// [ServerConfig] and [ClientConfig] return the TLS settings for the two sides.
//
// # Several pins
//
// While the root is rotated, a [Client] trusts more than one pin ([NewClientWithPins]). It asks for the signing pin in
// the TLS server name, and accepts any pin that it trusts. When a server has told the client its [api.Pins], the caller
// merges them with [api.Pins.Update], saves the result, and then calls [Client.SetPins]. That also closes the
// connections under a root that is no longer trusted. Package server/identity is the server's side.
//
// # Calls
//
// A [Client] has a list of addresses, which may belong to several servers or to relays. It connects to the first
// address that completes the handshake (dial.go), through HTTPS_PROXY if that is set. After a server has
// failed to answer, the client prefers the other addresses. The client does not repeat a failed call: the caller
// decides whether to do that. An agent whose link has left the relay adds that link as a [Shortcut], so that its calls
// do not need the relay either.
//
// [Call] sends one JSON request. [Client.Upgrade] turns a connection into a raw byte stream, for example for a link.
// If the server asks for it, both prove on each connection what the machine booted ([Client.QuoteWith]).
package transport
