package tunnel

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// apiServerProxy carries this machine's connections to the API server over a link.
//
// kube-proxy and pods dial the addresses that the API server advertises, whatever a kubeconfig says. So a forward on
// another address would not be enough. The proxy redirects the advertised addresses to listeners of its own.
type apiServerProxy struct {
	forwarder  forwarder
	redirector redirector
	redirects  map[netip.AddrPort]redirect
	fallback   *directFallback

	// mu guards streams, to which the listeners' goroutines add.
	mu      sync.Mutex
	streams []*link.Stream
}

// redirector takes over TCP addresses of other machines. Outside tests, it is a [kernelRedirector].
type redirector interface {
	// open refuses an address that the machine needs for something else, such as for reaching the server address.
	open(ctx context.Context, address netip.AddrPort, serverAddress string) (redirect, error)
	// removeLeftovers ends the redirects of agents that were killed.
	removeLeftovers()
}

// redirect accepts the connections of this machine and its pods to one address, until it is closed.
type redirect interface {
	net.Listener
	// dialDirect connects to the machine that really has the address. Call release after closing the connection.
	dialDirect(context.Context) (conn *net.TCPConn, release func(), err error)
}

func newAPIServerProxy(forwarder forwarder) *apiServerProxy {
	return &apiServerProxy{
		forwarder:  forwarder,
		redirector: kernelRedirector{log: forwarder.log},
		redirects:  map[netip.AddrPort]redirect{},
		fallback:   newDirectFallback(forwarder.links, forwarder.log),
	}
}

// apply makes the proxy redirect exactly the plan's addresses.
func (p *apiServerProxy) apply(ctx context.Context, plan api.Plan, serverAddress string) error {
	p.fallback.allow(plan.DirectFallback)
	p.closeRedirectsExcept(plan.APIServers)

	// This comes last, so that an address that a killed agent had redirected has no direct path in between.
	defer p.redirector.removeLeftovers()

	for _, address := range plan.APIServers {
		if p.redirects[address] != nil {
			continue
		}
		r, err := p.redirector.open(ctx, address, serverAddress)
		if err != nil {
			return err
		}
		p.redirects[address] = r

		service := api.ServiceAPIServer + "/" + address.String()
		go p.forwarder.serve(r, service, func() (link.Conn, error) { return p.connect(r, service) })
	}
	return nil
}

// connect opens the way to the API server for one connection that r has accepted.
func (p *apiServerProxy) connect(r redirect, service string) (link.Conn, error) {
	if p.fallback.isActive() {
		return p.fallback.dial(r)
	}

	// Dial waits a few seconds if there is no link. That is enough time for an agent whose link was closed by a
	// revocation to learn of it and exit. So the fallback starts only after such a wait.
	links := p.forwarder.links
	hadLink := links.Status() != nil
	stream, err := links.Dial(context.Background(), service)
	if err == nil {
		p.track(stream)
		return stream, nil
	}

	if !hadLink && p.fallback.activate() {
		return p.fallback.dial(r)
	}
	return nil, err
}

func (p *apiServerProxy) closeRedirectsExcept(keep []netip.AddrPort) {
	for address, r := range p.redirects {
		if !slices.Contains(keep, address) {
			_ = r.Close()
			delete(p.redirects, address)
		}
	}
}

// track remembers a new stream for closeConns, and forgets the streams that have closed.
func (p *apiServerProxy) track(stream *link.Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams = slices.DeleteFunc(p.streams, (*link.Stream).Closed)
	p.streams = append(p.streams, stream)
}

// closeConns closes the open connections. The listeners stay open.
func (p *apiServerProxy) closeConns() {
	p.mu.Lock()
	streams := p.streams
	p.streams = nil
	p.mu.Unlock()

	for _, stream := range streams {
		_ = stream.Close()
	}
	p.fallback.deactivate()
}

// close ends all redirects and all direct connections.
func (p *apiServerProxy) close() {
	p.fallback.allow(false)
	p.closeRedirectsExcept(nil)
	p.redirector.removeLeftovers()
}
