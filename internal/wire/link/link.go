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

// MaxStreams is how many streams a member may have open on its link.
const MaxStreams = 512

// These are the messages on the control stream.
const (
	// messageSync asks the agent to sync.
	messageSync = 's'
	// messageRelayed says that the link goes through a relay. Only the server can know this.
	messageRelayed = 'r'
)

// Link is one end of a link.
type Link struct {
	session *yamux.Session
	control *yamux.Stream
	// meter is nil unless the link counts against a [Backlog].
	meter *meter
	// ctx ends with the session.
	ctx context.Context

	relayed atomic.Bool
	// peerStreams counts the open streams that the peer has opened.
	peerStreams atomic.Int64
}

// Serve starts a link on a connection that the peer dialled. relayed says whether the connection came through a relay.
// Serve takes ownership of conn, even if it fails.
func Serve(conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	l, err := start(conn, false)
	if err != nil {
		return nil, err
	}

	if relayed {
		l.relayed.Store(true)
		_ = l.sendControl(messageRelayed) // If this message fails, the next message fails too and reports the error.
	}
	return l, nil
}

// Open starts a link on a connection that this end dialled. Open takes ownership of conn, even if it fails.
func Open(conn io.ReadWriteCloser) (*Link, error) {
	return start(conn, true)
}

// start creates the session and sets up the control stream.
func start(conn io.ReadWriteCloser, dialled bool) (*Link, error) {
	ctx, cancel := context.WithCancel(context.Background())
	session, err := newSession(conn, dialled, cancel)
	if err != nil {
		cancel()
		return nil, errors.Join(err, conn.Close())
	}
	l := &Link{session: session, ctx: ctx}
	l.meter, _ = conn.(*meter)

	// A peer that answers pings but never opens the control stream must not block the caller forever.
	timeout := time.AfterFunc(maxSilence, l.Close)
	defer timeout.Stop()

	if dialled {
		l.control, err = l.session.AcceptStream()
	} else {
		l.control, err = l.openRaw()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// openRaw opens a yamux stream and tells the meter about it.
func (l *Link) openRaw() (*yamux.Stream, error) {
	raw, err := l.session.OpenStream(l.ctx)
	if err != nil {
		return nil, err
	}
	l.meter.opened(raw.StreamID())
	return raw, nil
}

// Status returns the link's round-trip time, and whether the link goes through a relay.
func (l *Link) Status() api.Link {
	return api.Link{Relayed: l.relayed.Load(), RoundTripMs: milliseconds(l.session.RTT())}
}

// milliseconds rounds up to a whole microsecond, because zero means that nothing was measured. yamux starts its clock
// only after it has sent a ping, so on a busy machine it can measure a round trip of a few nanoseconds.
func milliseconds(d time.Duration) float64 {
	return math.Ceil(float64(d)/float64(time.Microsecond)) / 1000
}

// RequestSync asks the agent to sync. The agent receives the request from [Link.AwaitSyncRequest].
func (l *Link) RequestSync() error { return l.sendControl(messageSync) }

func (l *Link) sendControl(message byte) error {
	if err := l.control.SetWriteDeadline(time.Now().Add(maxSilence)); err != nil {
		return err
	}
	_, err := l.control.Write([]byte{message})
	return err
}

// RequestClose asks the agent to close the link. Unlike [Link.Close], it lets the agent read all earlier messages
// first.
func (l *Link) RequestClose() {
	_ = l.control.CloseWrite() // This fails only if the link has already ended.
}

// AwaitSyncRequest waits until the server asks the agent to sync. It returns an error when the link has ended, or when
// the server has asked the agent to close the link. It skips unknown messages, which a newer server may send.
func (l *Link) AwaitSyncRequest() error {
	message := make([]byte, 1)
	for {
		if _, err := io.ReadFull(l.control, message); err != nil {
			return errors.New("the link was closed")
		}

		switch message[0] {
		case messageSync:
			return nil
		case messageRelayed:
			l.relayed.Store(true)
		}
	}
}

// Done returns a channel that is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.session.CloseChan() }

// Close ends the link and all of its streams.
func (l *Link) Close() {
	_ = l.session.Close() // yamux always returns nil.
}
