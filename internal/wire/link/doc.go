// Package link implements a long-lived connection that carries streams in both directions. An agent keeps a link to
// each server, so that the server can reach a machine that accepts no connections. A server keeps a link to a relay for
// the same reason. docs/reference/protocol.md describes the bytes.
//
// # Links and streams
//
// A [Link] is a yamux session over a connection that the caller has already authenticated. The end that dialled calls
// [Open], and the other end calls [Serve]. The serving end opens a control stream, on which each byte is a message to
// the dialling end, such as "sync now". Both ends close a link that falls silent (session.go).
//
// Either end can then open a [Stream] to a named service with [Link.Dial]. The other end decides on each stream in the
// [Handler] that it gives to [Link.Accept]. This package never interprets the name of a service. On a member's link,
// [Link.AcceptServices] keeps one service from taking all the streams.
//
// A [Set] is an agent's set of links. It opens a stream over any link that works. A server that is stopping
// first moves its agents to their other links (handover.go).
//
// # Moving
//
// A link that started through a relay can move to a direct connection, with [Link.Move] at one end and
// [Link.AcceptMove] at the other. Only the connection under the session changes (path.go), so open streams continue.
//
// # Forwarding
//
// [Splice] copies between a stream and an ordinary connection. [Forward] does so for each connection to a listener.
// A splice ends when its client has gone, even if the service is silent (abandoned.go).
//
// # Memory
//
// A peer can send data that nobody reads. A [Backlog] bounds the memory that such data takes over a set of links. It
// relies on a meter for each link (meter.go), which follows the yamux frames as they arrive.
package link
