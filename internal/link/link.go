// Package link is an agent's one lasting connection to a server. By it the
// server knows that the member is there, and tells it when to sync.
//
// A link is a yamux session over any connection. The server opens the first
// stream, and writes one byte to it each time that the agent is to sync.
package link

import (
	"errors"
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// A dead peer is noticed within the sum of these.
	pingEvery   = 5 * time.Second
	pingTimeout = 10 * time.Second

	syncNow = 's'
)

// Link is one end of a link.
type Link struct {
	session *yamux.Session
	control *yamux.Stream
}

func config() *yamux.Config {
	c := yamux.DefaultConfig()
	c.KeepAliveInterval, c.ConnectionWriteTimeout = pingEvery, pingTimeout
	c.AcceptBacklog = 1 // a stream that nobody wants must not hold memory
	c.LogOutput = io.Discard
	return c
}

// Serve starts the server's end. It owns conn from then on, even if it fails.
func Serve(conn io.ReadWriteCloser) (*Link, error) {
	return start(conn, yamux.Server, (*yamux.Session).OpenStream)
}

// Open starts the agent's end. It owns conn from then on, even if it fails.
func Open(conn io.ReadWriteCloser) (*Link, error) {
	return start(conn, yamux.Client, (*yamux.Session).AcceptStream)
}

func start(
	conn io.ReadWriteCloser,
	side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error),
	control func(*yamux.Session) (*yamux.Stream, error),
) (*Link, error) {
	session, err := side(conn, config())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	l := &Link{session: session}
	defer time.AfterFunc(pingTimeout, l.Close).Stop()
	if l.control, err = control(session); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Nudge tells the agent to sync.
func (l *Link) Nudge() error {
	if err := l.control.SetWriteDeadline(time.Now().Add(pingTimeout)); err != nil {
		return err
	}
	_, err := l.control.Write([]byte{syncNow})
	return err
}

// AwaitNudge returns at the next nudge, or with an error once the link has
// ended. It skips the messages of later versions.
func (l *Link) AwaitNudge() error {
	for message := make([]byte, 1); ; {
		if _, err := io.ReadFull(l.control, message); err != nil {
			return errors.New("the link was closed")
		} else if message[0] == syncNow {
			return nil
		}
	}
}

// Done is closed once the link has ended.
func (l *Link) Done() <-chan struct{} { return l.session.CloseChan() }

// Close ends the link.
func (l *Link) Close() { _ = l.session.Close() } // it always returns nil
