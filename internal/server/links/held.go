package links

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// heldLink is one link that an agent holds to this server.
type heldLink struct {
	// name is the member that the caller is, or waits to become.
	name   string
	caller authz.Caller
	// session is nil until the link is established.
	session atomic.Pointer[link.Link]
	// conn is the connection under the session. It is set before session, and replaced when the link moves.
	conn atomic.Pointer[net.Conn]
	// relayed is nil unless the link was opened through a relay. It is set before session.
	relayed *relayedLink
	// end closes the link.
	end context.CancelFunc
	// recheck closes the link or its streams, if the member may no longer have them.
	recheck func()

	// standing and lapse are the last values that were seen. Registry.mu guards them.
	standing *authz.Standing
	lapse    authz.Lapse

	// streams maps each [*link.Stream] that the member has opened to the name of its service.
	streams sync.Map
	// revoked is set before the link is ended because its member is revoked.
	revoked atomic.Bool
	// dialled is set once the server has tried to open a stream to the member.
	dialled atomic.Bool

	// recheckDue is set from a notification until the next recheck begins.
	recheckDue atomic.Bool
	// notificationDue is set while a notification has yet to be sent.
	notificationDue atomic.Bool
	// sending is held while a notification is sent, and senderWaiting is set while another goroutine waits to send the
	// next.
	sending       sync.Mutex
	senderWaiting atomic.Bool
}

// status describes an established link.
func (h *heldLink) status() api.Link {
	status := h.session.Load().Status()
	if status.Relayed {
		status.RelayReason = h.relayed.explain(status.RelayReason)
	}
	return status
}

// notify rechecks the link and then tells the agent to sync. It does not block.
//
// A server may have 100,000 links, so a link has no goroutine of its own for notifications. Instead, each notification
// starts a goroutine, and the flags merge the notifications that arrive meanwhile. An agent that does not read blocks
// at most two goroutines, one that sends and one that waits. It cannot delay the recheck, which comes first.
func (h *heldLink) notify() {
	h.notificationDue.Store(true)
	if h.recheckDue.Swap(true) {
		return
	}

	go func() {
		h.recheckDue.Store(false)
		h.recheck()
		if !h.senderWaiting.Swap(true) {
			h.sendDueNotification()
		}
	}()
}

func (h *heldLink) sendDueNotification() {
	h.sending.Lock()
	defer h.sending.Unlock()
	h.senderWaiting.Store(false)

	session := h.session.Load()
	if session == nil || !h.notificationDue.Swap(false) {
		return
	}
	if err := session.RequestSync(); err != nil {
		session.Close()
	}
}
