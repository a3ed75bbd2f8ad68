package tunnel

import (
	"context"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/muster-k8s/muster/internal/lib/host"
)

// listenTransparently listens on an address that is not this machine's, and lets its connections send from there.
func listenTransparently(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	level, option := unix.SOL_IP, unix.IP_TRANSPARENT
	if address.Addr().Is6() {
		level, option = unix.SOL_IPV6, unix.IPV6_TRANSPARENT
	}

	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		return host.WithSocket(conn, func(socket int) error { return unix.SetsockoptInt(socket, level, option, 1) })
	}}
	config.SetMultipathTCP(false) // Not every kernel has the option for Multipath TCP.
	return config.Listen(ctx, "tcp", address.String())
}

// bindAnyPort gives a socket a free port before it connects to ip, and returns the port.
func bindAnyPort(socket int, ip netip.Addr) (uint16, error) {
	var anyAddress unix.Sockaddr = new(unix.SockaddrInet4)
	if ip.Is6() {
		anyAddress = new(unix.SockaddrInet6)
	}
	if err := unix.Bind(socket, anyAddress); err != nil {
		return 0, err
	}

	bound, err := unix.Getsockname(socket)
	var port int
	switch bound := bound.(type) {
	case *unix.SockaddrInet4:
		port = bound.Port
	case *unix.SockaddrInet6:
		port = bound.Port
	}
	return uint16(port), err
}
