package link

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
)

// A server that is stopping hands each link over to the other servers, in three steps:
//
//  1. The server calls [Link.AnnounceStop], and refuses new streams with [ErrStopping].
//  2. The agent opens a link to another server if it has none, and calls [Link.ConfirmHandover].
//  3. The server closes the link when [Link.AwaitHandover] has returned.
//
// Each end waits for its own streams. A stream that has ended at one end may still be delivering data at the other.

// idleCheckInterval is how often a handover checks whether the link's streams have ended.
const idleCheckInterval = 20 * time.Millisecond

// ErrStopping is what a [Handler] returns to refuse a stream because the server is stopping. Its code makes an agent
// that knows nothing of handovers try its next link too.
var ErrStopping = api.Errorf(api.CodeUnavailable, "the server is stopping")

// AnnounceStop tells the agent to use other servers. An older agent ignores the message.
func (l *Link) AnnounceStop() error { return l.sendControl(messageStopping) }

// Stopping returns a channel that is closed once the server at the other end has said that it is stopping.
func (l *Link) Stopping() <-chan struct{} { return l.stopping }

// usable reports whether the link can carry new streams.
func (l *Link) usable() bool {
	select {
	case <-l.stopping:
		return false
	default:
		return !l.session.IsClosed()
	}
}

// ConfirmHandover waits until the link's streams have ended, and then tells the server that the agent no longer needs
// the link. It gives up when ctx or the link ends.
func (l *Link) ConfirmHandover(ctx context.Context) {
	if l.awaitIdle(ctx) {
		_ = l.sendControl(messageHandedOver) // Without this message, the server stops at its deadline.
	}
}

// AwaitHandover waits until the agent has called [Link.ConfirmHandover] and the link's streams have ended, or until the
// link or ctx has ended.
func (l *Link) AwaitHandover(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { _ = l.control.SetReadDeadline(time.Now()) })
	defer stop()

	for ctx.Err() == nil {
		message, err := l.receiveControl()
		if err != nil || message == messageHandedOver {
			break
		}
	}
	l.awaitIdle(ctx)
}

// awaitIdle waits until only the control stream is open. It returns false if ctx or the link ends first.
func (l *Link) awaitIdle(ctx context.Context) bool {
	for l.session.NumStreams() > 1 {
		select {
		case <-time.After(idleCheckInterval):
		case <-l.Done():
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}
