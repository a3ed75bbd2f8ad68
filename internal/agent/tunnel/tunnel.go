// Package tunnel is the agent's end of the services on its link: the ports
// that it forwards to the server, and those that it exposes to it.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/host"
	"github.com/muster-k8s/muster/internal/link"
)

// linkWait is how long a connection waits for a link that is down.
const linkWait = 5 * time.Second

// Tunnel outlives the links that it is given, and so do its listeners.
type Tunnel struct {
	forwards, exposes []api.Service
	log               *slog.Logger
	listeners         []net.Listener

	mu   sync.Mutex
	link *link.Link
	// linked is closed while there is a link.
	linked  chan struct{}
	kubelet bool
	// apiServers has a listener for each address that was taken, and apiConns its connections.
	apiServers map[netip.AddrPort]net.Listener
	apiConns   map[*link.Stream]bool
}

// Open listens for each forward.
func Open(forwards, exposes []api.Service, log *slog.Logger) (*Tunnel, error) {
	t := &Tunnel{
		forwards: forwards, exposes: exposes, log: log,
		linked: make(chan struct{}), apiServers: map[netip.AddrPort]net.Listener{}, apiConns: map[*link.Stream]bool{},
	}
	for _, forward := range forwards {
		listener, err := host.Listen("--forward", forward.Address)
		if err != nil {
			t.Close()
			return nil, err
		}
		t.listeners = append(t.listeners, listener)
		go t.forward(listener, forward.Name, func(*link.Stream) {})
	}
	return t, nil
}

func (t *Tunnel) forward(listener net.Listener, service string, opened func(*link.Stream)) {
	link.Forward(listener, func() (link.Conn, error) {
		stream, err := t.dial(service)
		if err != nil {
			return nil, err
		}
		opened(stream)
		return stream, nil
	}, func(err error) { t.log.Warn("dropped a connection", "service", service, "reason", err) })
}

func (t *Tunnel) dial(service string) (*link.Stream, error) {
	for timeout := time.After(linkWait); ; {
		t.mu.Lock()
		l, linked := t.link, t.linked
		t.mu.Unlock()
		if l != nil {
			return l.Dial(service)
		}
		select {
		case <-linked:
		case <-timeout:
			return nil, errors.New("there is no link to the server")
		}
	}
}

// Serve uses a link until it ends. One call must return before the next.
func (t *Tunnel) Serve(ctx context.Context, l *link.Link) {
	t.mu.Lock()
	t.link = l
	close(t.linked)
	t.mu.Unlock()
	l.Accept(link.MaxStreams, func(service string) (func(*link.Stream), error) {
		address, err := t.exposed(service)
		if err != nil {
			return nil, err
		}
		conn, err := link.DialTCP(ctx, net.Dialer{}, address)
		return func(s *link.Stream) { link.Splice(s, conn) }, err
	})
	t.mu.Lock()
	t.link, t.linked = nil, make(chan struct{})
	t.mu.Unlock()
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
