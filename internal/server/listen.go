package server

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// maxTicketAddresses keeps a ticket short enough to paste.
const maxTicketAddresses = 16

// addresses are the ways to a server, each as HOST:PORT.
type addresses struct {
	// advertised go into tickets.
	advertised []string
	// local reaches the server from its own machine.
	local string
	// own are all at which it listens.
	own []string
}

func (s *Server) listen() (err error) {
	if err := s.resolve(); err != nil {
		return err
	}
	if s.listener, err = host.Listen("--listen", s.config.Listen); err != nil {
		return err
	}
	s.closers = append(s.closers, s.listener.Close)
	s.setAddresses(s.listener.Addr()) // only now is port 0 a number
	if err := s.listenForWebhook(); err != nil {
		return err
	}
	if s.config.MetricsListen != "" {
		if s.watchers, err = host.Listen("--metrics-listen", s.config.MetricsListen); err != nil {
			return err
		}
		s.closers = append(s.closers, s.watchers.Close)
	}
	return s.listenForEgress()
}

// resolve works out the addresses without listening.
func (s *Server) resolve() error {
	if err := checkAddresses(slices.Concat(s.config.Advertise, s.config.Relays)); err != nil {
		return invalid("--advertise and --relay: %v", err)
	}
	if s.config.MaxRestarts < 0 {
		return invalid("--max-restarts must be 1 or more")
	}
	address, err := host.Resolve("--listen", s.config.Listen)
	if err == nil && s.config.WebhookListen != "" {
		_, err = host.Resolve("--webhook-listen", s.config.WebhookListen)
	}
	if err == nil && s.config.MetricsListen != "" {
		_, err = host.Resolve("--metrics-listen", s.config.MetricsListen)
	}
	if err == nil {
		s.setAddresses(address)
	}
	return err
}

func (s *Server) setAddresses(listen net.Addr) {
	bound := listen.(*net.TCPAddr).AddrPort()
	at := func(ip netip.Addr) string { return netip.AddrPortFrom(ip.Unmap(), bound.Port()).String() }
	a := addresses{advertised: s.config.Advertise, local: localAddress(listen)}
	if bound.Addr().Unmap().IsUnspecified() {
		for _, ip := range host.Addresses() {
			a.own = append(a.own, at(ip))
		}
	}
	if len(a.own) == 0 {
		a.own = []string{a.local}
	}
	if len(a.advertised) == 0 {
		a.advertised = a.own[:min(len(a.own), maxTicketAddresses-len(s.config.Relays))]
	}
	a.advertised = slices.Concat(a.advertised, s.config.Relays)
	s.addresses = a
}

// localAddress returns the address at which its own machine reaches a listener.
func localAddress(listen net.Addr) string {
	bound := listen.(*net.TCPAddr).AddrPort()
	ip := bound.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.AddrPortFrom(ip, bound.Port()).String()
}

func checkAddresses(list []string) error {
	if len(list) > maxTicketAddresses {
		return fmt.Errorf("a ticket holds at most %d addresses", maxTicketAddresses)
	}
	for _, address := range list {
		if err := names.CheckAddress(address); err != nil {
			return err
		}
	}
	return nil
}

// forAdmin puts the local address first, so that admin.yaml works on the
// server's machine whatever is advertised, and also when copied to another.
func (a addresses) forAdmin() []string {
	return append([]string{a.local}, slices.DeleteFunc(slices.Clone(a.advertised), func(s string) bool { return s == a.local })...)
}

func reserve(addresses []string) (reserved names.Reserved) {
	for _, address := range addresses {
		name, _, _ := net.SplitHostPort(address)
		reserved = append(reserved, names.Host(name, "a name or address of the muster server"))
	}
	return reserved
}
