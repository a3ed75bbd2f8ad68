// Package api holds what crosses the wire between muster's server, its agents
// and its administrators: the messages, the error codes and the ticket.
// docs/protocol.md describes the same things for other languages.
package api

// MaxRequestBytes is the largest request body that a server reads.
const MaxRequestBytes = 1 << 20
