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
	"math"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/muster-k8s/muster/api"
)

const (
	// MaxStreams is how many streams a member may have open on its link.
	MaxStreams = 512

	syncNow   = 's'
	isRelayed = 'r'
)

// Link is one end of a link.
type Link struct {
	session *yamux.Session
	control *yamux.Stream
	// meter is nil unless the link counts against a [Backlog].
	meter *meter
	// life ends with the session.
	life context.Context

	relayed atomic.Bool
	// opened counts the streams that the peer has open.
	opened atomic.Int64
}

// Serve starts the end that was dialled. It owns conn from then on, even if it fails.
func Serve(conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	l, err := start(conn, false)
	if err == nil && relayed {
		l.relayed.Store(true)
		_ = l.tell(isRelayed) // the next message fails too
	}
	return l, err
}

// Open starts the end that dialled. It owns conn from then on, even if it fails.
func Open(conn io.ReadWriteCloser) (*Link, error) {
	return start(conn, true)
}

func start(conn io.ReadWriteCloser, dialled bool) (_ *Link, err error) {
	l := new(Link)
	l.meter, _ = conn.(*meter)
	var end context.CancelFunc
	l.life, end = context.WithCancel(context.Background())
	if l.session, err = newSession(conn, dialled, end); err != nil {
		end()
		return nil, errors.Join(err, conn.Close())
	}
	defer time.AfterFunc(maxSilence, l.Close).Stop()
	if dialled {
		l.control, err = l.session.AcceptStream()
	} else {
		l.control, err = l.open()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Link) open() (*yamux.Stream, error) {
	raw, err := l.session.OpenStream(l.life)
	if err == nil {
		l.meter.opened(raw.StreamID())
	}
	return raw, err
}

// Status says how the link runs.
func (l *Link) Status() api.Link {
	return api.Link{Relayed: l.relayed.Load(), RoundTripMs: milliseconds(l.session.RTT())}
}

// milliseconds rounds up, since zero means that nothing was measured. yamux
// starts its clock after it has sent a ping, so on a busy machine it can measure nanoseconds.
func milliseconds(d time.Duration) float64 {
	return math.Ceil(float64(d)/float64(time.Microsecond)) / 1000
}

// Nudge tells the agent to sync.
func (l *Link) Nudge() error { return l.tell(syncNow) }

func (l *Link) tell(message byte) error {
	if err := l.control.SetWriteDeadline(time.Now().Add(maxSilence)); err != nil {
		return err
	}
	_, err := l.control.Write([]byte{message})
	return err
}

// Dismiss has the agent close the link, once it has read all that it was told.
func (l *Link) Dismiss() { _ = l.control.CloseWrite() } // if that fails, the link has ended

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
