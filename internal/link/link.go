// Package link is a lasting connection that carries streams both ways: an
// agent's to a server, or a server's to a relay.
//
// A link is a yamux session over any connection. The side that was dialled
// opens the first stream, and writes one byte to it for each message.
package link

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/muster-k8s/muster/api"
)

const (
	// A dead peer is noticed within the sum of these.
	pingEvery   = 5 * time.Second
	pingTimeout = 9 * time.Second

	// MaxStreams is how many streams a member may have open on its link.
	MaxStreams = 512

	syncNow   = 's'
	isRelayed = 'r'
)

// Link is one end of a link.
type Link struct {
	session *yamux.Session
	control *yamux.Stream
	// life ends with the session.
	life context.Context

	relayed   atomic.Bool
	roundTrip atomic.Int64
	// opened counts the streams that the peer has open.
	opened atomic.Int64
}

// Serve starts the end that was dialled. It owns conn from then on, even if it fails.
func Serve(conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	l, err := start(conn, yamux.Server, (*yamux.Session).OpenStream)
	if err == nil && relayed {
		l.relayed.Store(true)
		_ = l.tell(isRelayed) // the next message fails too
	}
	return l, err
}

// Open starts the end that dialled. It owns conn from then on, even if it fails.
func Open(conn io.ReadWriteCloser) (*Link, error) {
	return start(conn, yamux.Client, (*yamux.Session).AcceptStream)
}

func start(
	conn io.ReadWriteCloser,
	side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error),
	control func(*yamux.Session) (*yamux.Stream, error),
) (*Link, error) {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false // ping does that, and keeps the round trip
	config.StreamCloseTimeout = 0  // its reset would drop what a slow reader has yet to read
	config.LogOutput = io.Discard
	session, err := side(conn, config)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	l := &Link{session: session}
	defer time.AfterFunc(pingTimeout, l.Close).Stop()
	if l.control, err = control(session); err != nil {
		l.Close()
		return nil, err
	}
	var end context.CancelFunc
	l.life, end = context.WithCancel(context.Background())
	go func() {
		defer end()
		l.ping()
	}()
	return l, nil
}

// ping returns once the link has ended.
func (l *Link) ping() {
	for {
		watchdog, sent := time.AfterFunc(pingTimeout, l.Close), time.Now()
		_, err := l.session.Ping()
		if watchdog.Stop(); err != nil {
			l.Close()
			return
		}
		l.roundTrip.Store(int64(time.Since(sent)))
		select {
		case <-time.After(pingEvery):
		case <-l.Done():
			return
		}
	}
}

// Status says how the link runs.
func (l *Link) Status() api.Link {
	return api.Link{Relayed: l.relayed.Load(), RoundTripMs: float64(time.Duration(l.roundTrip.Load()).Microseconds()) / 1000}
}

// Nudge tells the agent to sync.
func (l *Link) Nudge() error { return l.tell(syncNow) }

func (l *Link) tell(message byte) error {
	if err := l.control.SetWriteDeadline(time.Now().Add(pingTimeout)); err != nil {
		return err
	}
	_, err := l.control.Write([]byte{message})
	return err
}

// AwaitNudge returns at the next nudge, or with an error once the link has
// ended. It skips the messages of later versions.
func (l *Link) AwaitNudge() error {
	for message := make([]byte, 1); ; {
		if _, err := io.ReadFull(l.control, message); err != nil {
			return errors.New("the link was closed")
		}
		switch message[0] {
		case syncNow:
			return nil
		case isRelayed:
			l.relayed.Store(true)
		}
	}
}

// Done is closed once the link has ended.
func (l *Link) Done() <-chan struct{} { return l.session.CloseChan() }

// Close ends the link, and all its streams.
func (l *Link) Close() { _ = l.session.Close() } // it always returns nil
