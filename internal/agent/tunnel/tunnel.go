// Package tunnel is the agent's end of the services on its link: the ports
// that it forwards to the server, and those that it exposes to it.
package tunnel

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// Tunnel outlives the links that it is given, and so do its listeners.
type Tunnel struct {
	forwards, exposes []api.Service
	links             *link.Holder
	log               *slog.Logger
	listeners         []net.Listener

	mu      sync.Mutex
	kubelet bool
	// apiServers has a listener for each address that was taken, and apiConns its connections.
	apiServers map[netip.AddrPort]net.Listener
	apiConns   map[*link.Stream]bool
}

// Open listens for each forward.
func Open(forwards, exposes []api.Service, links *link.Holder, log *slog.Logger) (*Tunnel, error) {
	t := &Tunnel{
		forwards: forwards, exposes: exposes, links: links, log: log,
		apiServers: map[netip.AddrPort]net.Listener{}, apiConns: map[*link.Stream]bool{},
	}
	for _, forward := range forwards {
		if _, err := t.Forward(forward); err != nil {
			t.Close()
			return nil, err
		}
	}
	return t, nil
}

// Forward listens for one more, and returns where.
func (t *Tunnel) Forward(service api.Service) (net.Addr, error) {
	listener, err := host.Listen("--forward", service.Address)
	if err != nil {
		return nil, err
	}
	t.listeners = append(t.listeners, listener)
	go t.forward(listener, service.Name, func(*link.Stream) {})
	return listener.Addr(), nil
}

func (t *Tunnel) forward(listener net.Listener, service string, opened func(*link.Stream)) {
	link.Forward(listener, func() (link.Conn, error) {
		stream, err := t.links.Dial(context.Background(), service)
		if err != nil {
			return nil, err
		}
		opened(stream)
		return stream, nil
	}, func(err error) { t.log.Warn("dropped a connection", "service", service, "reason", err) })
}

// Serve answers the streams that the server opens on a link, until that ends.
func (t *Tunnel) Serve(ctx context.Context, l *link.Link) {
	l.Accept(link.MaxStreams, func(service string) (func(*link.Stream), error) {
		address, err := t.exposed(service)
		if err != nil {
			return nil, err
		}
		conn, err := link.DialTCP(ctx, net.Dialer{}, address)
		return func(s *link.Stream) { link.Splice(s, conn) }, err
	})
}

// exposed finds a destination by its name, or by ":PORT" for the API server.
func (t *Tunnel) exposed(service string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if service == ":"+strconv.Itoa(api.KubeletPort) {
		service = api.ServiceKubelet
	}
	for _, e := range t.exposes {
		if e.Name == service || strings.HasPrefix(service, ":") && strings.HasSuffix(e.Address, service) {
			return e.Address, nil
		}
	}
	if service == api.ServiceKubelet && t.kubelet {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(api.KubeletPort)), nil
	}
	return "", api.Errorf(api.CodeForbidden, "the agent does not expose %.70q", service).WithHint("start it with --expose NAME=HOST:PORT")
}

// Follow makes the tunnel match a plan, and returns its warnings. The server
// is the address by which the agent is known to reach muster.
func (t *Tunnel) Follow(ctx context.Context, plan api.Plan, server string) (warnings []string, err error) {
	for _, forward := range t.forwards {
		if !slices.Contains(plan.Services, forward.Name) {
			warnings = append(warnings, fmt.Sprintf("--forward %s leads nowhere: that service is not in the grant's services", forward.Name))
		}
	}
	t.mu.Lock()
	_, t.kubelet = plan.Profile(api.ProfileKubelet)
	t.mu.Unlock()
	return warnings, t.takeAPIServers(ctx, plan.APIServers, server)
}

// Close closes the listeners, and gives the API server's addresses back.
func (t *Tunnel) Close() {
	for _, listener := range t.listeners {
		_ = listener.Close()
	}
	t.dropAPIServers(nil)
}
