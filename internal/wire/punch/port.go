package punch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const (
	// relayDialTimeout limits the connection to the relay.
	relayDialTimeout = 5 * time.Second
	// connectTimeout is how long the two sides dial each other.
	connectTimeout = 5 * time.Second

	// The agent waits for up to agentPause before its first dial, and each side for up to redialPause after a refusal.
	// The pauses are random, so that the two sides do not dial in step. Two SYNs that pass through a Linux NAT at the
	// same instant can leave it in a state in which no later dial between the two ports succeeds.
	agentPause  = 10 * time.Millisecond
	redialPause = 100 * time.Millisecond
)

// port is one local TCP port, which a listener, the connection to the relay and the dials to the peer all share. A NAT
// that keeps ports gives all of these the same public address, which is the address that the relay sees.
type port struct {
	listener net.Listener
	toRelay  net.Conn
	// stopWatching stops ctx from closing toRelay.
	stopWatching func() bool
}

// openPort listens on a new port, and connects to the relay from that port. The end of ctx closes that connection.
func openPort(ctx context.Context, relayAddress string, ipv6 bool) (*port, error) {
	network := "tcp4"
	if ipv6 {
		network = "tcp6"
	}

	config := net.ListenConfig{Control: sharePort}
	config.SetMultipathTCP(false) // The sockets that share the port must all be plain TCP.
	listener, err := config.Listen(ctx, network, ":0")
	if err != nil {
		return nil, err
	}

	dialer := net.Dialer{LocalAddr: listener.Addr(), Control: sharePort, Timeout: relayDialTimeout}
	toRelay, err := dialer.DialContext(ctx, network, relayAddress)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}

	stopWatching := context.AfterFunc(ctx, func() { _ = toRelay.Close() })
	return &port{listener: listener, toRelay: toRelay, stopWatching: stopWatching}, nil
}

// close does not affect a connection that [port.connect] has returned.
func (p *port) close() {
	p.stopWatching()
	_ = p.listener.Close()
	_ = p.toRelay.Close()
}

// connect returns the first connection with the peer, whichever side's SYN has got through. It closes the listener.
func (p *port) connect(ctx context.Context, peer netip.AddrPort, isServer bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = p.listener.Close() })

	var accepted, dialled net.Conn
	var trying sync.WaitGroup
	trying.Go(func() {
		defer cancel()
		accepted = p.acceptFrom(peer.Addr())
	})
	trying.Go(func() {
		defer cancel()
		dialled = p.dialRepeatedly(ctx, peer, isServer)
	})
	trying.Wait()

	switch {
	case accepted != nil && dialled != nil:
		// Both sides must keep the same one of two connections. That is the connection which the server has dialled.
		if isServer {
			return dialled, accepted.Close()
		}
		return accepted, dialled.Close()
	case accepted != nil:
		return accepted, nil
	case dialled != nil:
		return dialled, nil
	default:
		return nil, fmt.Errorf("no connection with %s was made within %s", peer, connectTimeout)
	}
}

// acceptFrom returns the first connection from the IP address, or nil once the listener is closed. Any port will do,
// because a NAT with random ports gives each connection another port than the relay has seen.
func (p *port) acceptFrom(peer netip.Addr) net.Conn {
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			return nil
		}
		if names.CanonicalIP(addrPortOf(conn.RemoteAddr()).Addr()) == names.CanonicalIP(peer) {
			return conn
		}
		_ = conn.Close()
	}
}

// dialRepeatedly dials the peer until a dial succeeds. It returns nil at the deadline of ctx.
func (p *port) dialRepeatedly(ctx context.Context, peer netip.AddrPort, isServer bool) net.Conn {
	local := addrPortOf(p.toRelay.LocalAddr())

	if !isServer {
		pause(ctx, agentPause)
	}

	// A dial can report that the deadline has passed just before ctx does.
	deadline, _ := ctx.Deadline()
	var search ttlSearch
	for ctx.Err() == nil && time.Now().Before(deadline) {
		conn, err := dialFrom(ctx, local, peer, search.ttl)
		if err == nil {
			return conn
		}
		if isTimeout(err) {
			search.unanswered()
			continue
		}

		// Only the server lowers its TTL, because one side's SYNs must go all the way.
		if isServer {
			search.refused()
		}
		pause(ctx, redialPause)
	}
	return nil
}

func pause(ctx context.Context, longest time.Duration) {
	select {
	case <-time.After(backoff.Jitter(longest)):
	case <-ctx.Done():
	}
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

func addrPortOf(addr net.Addr) netip.AddrPort { return addr.(*net.TCPAddr).AddrPort() }
