package proxyenv

import (
	"errors"
	"net/netip"
	"syscall"

	"github.com/muster-k8s/muster/internal/lib/names"
)

// RefuseLinkLocal stops a URL, a redirect or a DNS answer from directing a client to a cloud's metadata service. It is
// for [net.Dialer.Control].
func RefuseLinkLocal(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err == nil && names.CanonicalIP(target.Addr()).IsLinkLocalUnicast() {
		return errors.New("muster does not dial a link-local address")
	}
	return err
}
