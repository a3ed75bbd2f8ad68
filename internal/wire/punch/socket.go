package punch

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/muster-k8s/muster/internal/lib/host"
)

// normalTTL is the value of a socket option that restores the system's default TTL.
const normalTTL = -1

// sharePort is a Control function that lets several sockets use one local port.
func sharePort(_, _ string, conn syscall.RawConn) error { return host.WithSocket(conn, allowSharing) }

func allowSharing(socket int) error {
	return unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
}

// dialFrom dials the peer from a shared port. If ttl is not zero, the first SYN has that TTL, and the dial lasts only
// for lowTTLTimeout.
func dialFrom(ctx context.Context, local, peer netip.AddrPort, ttl int) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(local), Control: sharePort}
	if ttl != 0 {
		// The normal TTL must be back before the peer's SYN is answered, and a dialer has no hook that runs just after
		// its SYN was sent. So the Control function starts the connection, and the dialer finds it in progress.
		start := func(socket int) error { return connectWithTTL(socket, local, peer, ttl) }
		control := func(_, _ string, conn syscall.RawConn) error { return host.WithSocket(conn, start) }
		dialer = net.Dialer{Control: control, Timeout: lowTTLTimeout}
	}
	return dialer.DialContext(ctx, "tcp", peer.String())
}

// connectWithTTL sends a SYN with the given TTL, and does not wait for the answer.
func connectWithTTL(socket int, local, peer netip.AddrPort, ttl int) error {
	if err := allowSharing(socket); err != nil {
		return err
	}
	if err := unix.Bind(socket, sockaddrOf(local)); err != nil {
		return err
	}

	level, option := unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS
	if peer.Addr().Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_TTL

		// The router at which the SYN expires sends an ICMP error, and Linux would then end the dial. The dial must go
		// on, because the NAT accepts a SYN-ACK only with the sequence number of this SYN. Linux ignores an ICMP error
		// that quotes a packet whose TTL is below the socket's minimum, and an expired packet has a TTL of 1 or 0.
		if err := unix.SetsockoptInt(socket, level, unix.IP_MINTTL, minTTL); err != nil {
			return err
		}
	}

	if err := unix.SetsockoptInt(socket, level, option, ttl); err != nil {
		return err
	}
	if err := unix.Connect(socket, sockaddrOf(peer)); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	return unix.SetsockoptInt(socket, level, option, normalTTL)
}

func sockaddrOf(address netip.AddrPort) unix.Sockaddr {
	if ip := address.Addr().Unmap(); ip.Is4() {
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}
