package relay

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
)

// maxHello limits the size of a ClientHello.
const maxHello = 16 << 10

// peekHello parses the TLS ClientHello at the start of a connection. It also returns a connection from which all the
// client's bytes can be read, including the ClientHello.
//
// crypto/tls does not export its parser. So peekHello starts a handshake as a server, and aborts the handshake as soon
// as the ClientHello has been parsed. The alert that crypto/tls then writes is discarded, so the client sees nothing.
func peekHello(conn net.Conn) (*tls.ClientHelloInfo, *replayConn, error) {
	var hello *tls.ClientHelloInfo
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(parsed *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = parsed
			return nil, io.EOF // Any error aborts the handshake.
		},
	}

	var consumed bytes.Buffer
	recorder := &readOnlyConn{Conn: conn, reader: io.TeeReader(io.LimitReader(conn, maxHello), &consumed)}
	err := tls.Server(recorder, config).Handshake()
	if hello == nil {
		return nil, nil, err
	}
	return hello, &replayConn{Conn: conn, reader: io.MultiReader(&consumed, conn)}, nil
}

// readOnlyConn is a connection that reads from reader, and discards everything that is written to it.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (c *readOnlyConn) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c *readOnlyConn) Write(p []byte) (int, error) { return len(p), nil }

// replayConn is a connection whose reads first return the bytes that [peekHello] has consumed.
type replayConn struct {
	net.Conn
	reader io.Reader
}

func (c *replayConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// CloseWrite closes both directions. TLS has its own message for the end of the data, so it needs no half-close. A
// client that stays connected after the server has finished must not keep using one of the relay's connections.
func (c *replayConn) CloseWrite() error { return c.Close() }
