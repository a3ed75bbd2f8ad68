package tunnel

import (
	"context"
	"fmt"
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
// another address would not be enough. The proxy makes the advertised addresses local to this machine, and listens on
// them.
type apiServerProxy struct {
	forwarder forwarder
	localIPs  localIPs
	listeners map[netip.AddrPort]net.Listener

	// mu guards streams, to which the listeners' goroutines add.
	mu      sync.Mutex
	streams []*link.Stream
}

// localIPs adds IP addresses to this machine, and removes them again. Outside tests, it is [loopback].
type localIPs interface {
	// add refuses an address that the machine needs for something else, such as for reaching the server address.
	add(ctx context.Context, ip netip.Addr, serverAddress string) error
	remove(ip netip.Addr)
}

func newAPIServerProxy(forwarder forwarder, localIPs localIPs) *apiServerProxy {
	return &apiServerProxy{forwarder: forwarder, localIPs: localIPs, listeners: map[netip.AddrPort]net.Listener{}}
}

// listenOn makes the proxy listen on exactly these addresses.
func (p *apiServerProxy) listenOn(ctx context.Context, addresses []netip.AddrPort, serverAddress string) error {
	p.closeListenersExcept(addresses)

	for _, address := range addresses {
		if p.listeners[address] != nil {
			continue
		}
		if err := p.localIPs.add(ctx, address.Addr(), serverAddress); err != nil {
			return err
		}

		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			// Without a listener, a local address would only keep the traffic from reaching the API server.
			p.localIPs.remove(address.Addr())
			return fmt.Errorf("cannot listen on the API server's address: %w; "+
				"stop the program that uses that port on this machine", err)
		}
		p.listeners[address] = listener
		go p.forwarder.serve(listener, api.ServiceAPIServer+"/"+address.String(), p.track)
	}
	return nil
}

// closeListenersExcept closes the other listeners, and removes the IP addresses that are no longer needed.
func (p *apiServerProxy) closeListenersExcept(keep []netip.AddrPort) {
	for address, listener := range p.listeners {
		if slices.Contains(keep, address) {
			continue
		}
		_ = listener.Close()
		delete(p.listeners, address)

		ip := address.Addr()
		stillNeeded := slices.ContainsFunc(keep, func(kept netip.AddrPort) bool { return kept.Addr() == ip })
		if !stillNeeded {
			p.localIPs.remove(ip)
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
}
