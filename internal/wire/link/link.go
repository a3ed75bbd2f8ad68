package link

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/muster-k8s/muster/api"
)

// These are the messages on the control stream.
const (
	// messageSync asks the agent to sync.
	messageSync = 's'
	// messageRelayed says that the link goes through a relay. Only the server can know this.
	messageRelayed = 'r'
	// messageRevoked says that the member is revoked.
	messageRevoked = 'x'
	// messageStopping says that the server is stopping. The agent answers with messageHandedOver when it no longer
	// needs the link.
	messageStopping   = 'd'
	messageHandedOver = 'h'

	// With these two messages, a server tells a relay whether it wants new clients.
	messageUnavailable = 'u'
	messageAvailable   = 'a'
)

// ErrDismissed means that the server has asked the agent to close the link. The connection itself was still working.
var ErrDismissed = errors.New("the server has ended the link")

// Link is one end of a link.
type Link struct {
	session *yamux.Session
	control *yamux.Stream
	path    *path
	// meter is nil unless the link counts against a [Backlog].
	meter *meter
	// ctx ends with the session.
	ctx context.Context
	// pingInterval is how often this end measures the round-trip time.
	pingInterval time.Duration

	// startedRelayed is set if the link was opened through a relay, and punched is set once it has moved away from it.
	startedRelayed, punched atomic.Bool
	relayReason             atomic.Pointer[api.RelayReason]
	// afterMove is nil until the link has moved.
	afterMove atomic.Pointer[pathRoundTrip]
	// revoked is set once the server has said that the member is revoked.
	revoked atomic.Bool
	// unavailable is set while the server at the other end of a relay's link wants no new clients.
	unavailable atomic.Bool
	// stopping is closed by markStopping, which may be called more than once.
	stopping     chan struct{}
	markStopping func()
	// peerStreams counts the open streams that the peer has opened.
	peerStreams atomic.Int64
}

// Serve starts a link on a connection that the peer dialled. relayed says whether the connection came through a relay.
// Serve takes ownership of conn, even if it fails.
func Serve(conn io.ReadWriteCloser, relayed bool) (*Link, error) {
	return serve(newPath(conn), nil, relayed)
}

func serve(p *path, m *meter, relayed bool) (*Link, error) {
	l, err := start(p, m, false)
	if err != nil {
		return nil, err
	}

	if relayed {
		l.startedRelayed.Store(true)
		_ = l.sendControl(messageRelayed) // If this message fails, the next message fails too and reports the error.
	}
	return l, nil
}

// Open starts a link on a connection that this end dialled. Open takes ownership of conn, even if it fails.
func Open(conn io.ReadWriteCloser) (*Link, error) {
	return start(newPath(conn), nil, true)
}

// start creates the session and sets up the control stream. The meter either is nil or wraps the path.
func start(p *path, m *meter, dialled bool) (*Link, error) {
	var conn io.ReadWriteCloser = p
	if m != nil {
		conn = m
	}

	ctx, cancel := context.WithCancel(context.Background())
	session, err := newSession(newTimeoutConn(conn, p.writeTimeout, cancel), dialled)
	if err != nil {
		cancel()
		return nil, errors.Join(err, conn.Close())
	}
	l := &Link{session: session, path: p, meter: m, ctx: ctx, pingInterval: pingIntervalOf(dialled)}
	l.SetRelayReason(api.RelayPunching)
	l.stopping = make(chan struct{})
	l.markStopping = sync.OnceFunc(func() { close(l.stopping) })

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

// Status returns the link's path and its round-trip time. On a link from [Open], the path is known once
// [Link.AwaitSyncRequest] has returned for the first time.
func (l *Link) Status() api.Link {
	status := api.Link{Punched: l.punched.Load(), RoundTripMs: milliseconds(l.roundTrip())}
	if l.startedRelayed.Load() && !status.Punched {
		status.Relayed = true
		status.RelayReason = *l.relayReason.Load()
	}
	return status
}

// SetRelayReason sets what [Link.Status] reports for as long as the link is relayed.
func (l *Link) SetRelayReason(reason api.RelayReason) { l.relayReason.Store(&reason) }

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

// AwaitSyncRequest waits until the server asks the agent to sync. It returns an error when the link has ended, and
// [ErrDismissed] when the server has asked the agent to close the link.
func (l *Link) AwaitSyncRequest() error {
	for {
		message, err := l.receiveControl()
		if err != nil || message == messageSync {
			return err
		}
	}
}

// receiveControl reads one message, and records what the message says about the link. Its callers must skip unknown
// messages, which a newer peer may send.
func (l *Link) receiveControl() (byte, error) {
	message := make([]byte, 1)
	_, err := io.ReadFull(l.control, message)
	if errors.Is(err, io.EOF) && !errors.Is(err, yamux.ErrStreamReset) {
		return 0, ErrDismissed
	}
	if err != nil {
		return 0, errors.New("the link was closed")
	}

	switch message[0] {
	case messageRelayed:
		l.startedRelayed.Store(true)
	case messageRevoked:
		l.revoked.Store(true)
	case messageStopping:
		l.markStopping()
	case messageUnavailable, messageAvailable:
		l.unavailable.Store(message[0] == messageUnavailable)
	}
	return message[0], nil
}

// AnnounceRevocation tells the agent that its member is revoked. An agent normally learns that from a sync. But after a
// move, the link that is about to be closed may be its only way to the server.
func (l *Link) AnnounceRevocation() error { return l.sendControl(messageRevoked) }

// Revoked reports whether [Link.AwaitSyncRequest] has received the message of [Link.AnnounceRevocation].
func (l *Link) Revoked() bool { return l.revoked.Load() }

// SetAvailable tells the relay at the other end whether this server wants new clients. An older relay ignores it.
func (l *Link) SetAvailable(available bool) error {
	if available {
		return l.sendControl(messageAvailable)
	}
	return l.sendControl(messageUnavailable)
}

// FollowAvailability keeps [Link.Available] current until the link ends. A relay calls it on the link to each server.
func (l *Link) FollowAvailability() {
	for {
		if _, err := l.receiveControl(); err != nil {
			return
		}
	}
}

// Available reports whether the server at the other end wants new clients. That is true until it says otherwise.
func (l *Link) Available() bool { return !l.unavailable.Load() }

// IsIdle reports whether the control stream is the link's only open stream.
func (l *Link) IsIdle() bool { return l.session.NumStreams() <= 1 }

// Done returns a channel that is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.session.CloseChan() }

// Close ends the link and all of its streams.
func (l *Link) Close() {
	_ = l.session.Close() // yamux always returns nil.
}
