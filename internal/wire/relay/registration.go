package relay

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Credential is what a server needs to register under one root.
type Credential struct {
	// Certificate has the server's certificate, and then the root's.
	Certificate tls.Certificate
	// Lineage ends with the root.
	Lineage pki.Lineage
}

func (c Credential) pin() api.Pin { return c.Lineage.Pins()[len(c.Lineage)-1] }

// forRelay returns the certificate with the lineage in the middle of its chain, where an older relay ignores it.
func (c Credential) forRelay() tls.Certificate {
	certificate := c.Certificate
	if len(c.Lineage) == 1 {
		return certificate
	}

	var lineage [][]byte
	for _, cert := range c.Lineage {
		lineage = append(lineage, cert.Raw)
	}
	certificate.Certificate = slices.Insert(slices.Clone(certificate.Certificate), 1, lineage...)
	return certificate
}

// registration keeps a server registered at a relay under one root.
type registration struct {
	listener *Listener
	pin      api.Pin
	// stop ends the registration, because its root was dropped.
	stop context.CancelFunc
	// rootsChanged makes the registration tell the relay which pins are retired.
	rootsChanged chan struct{}

	// The listener's mutex guards the fields below.
	credential Credential
	// link is nil while the server is not registered.
	link *link.Link
	// allowed is what the relay has said on the current link.
	allowed []api.Pin
}

// registerAndServe registers once, and accepts the relay's streams until the link ends. It returns how long the link
// lasted.
func (r *registration) registerAndServe(ctx context.Context) time.Duration {
	l, log := r.listener, r.listener.config.Log.With("pin", r.pin)
	established, protocol, err := r.register(ctx)
	if err != nil {
		if ctx.Err() == nil {
			log.Warn("cannot register", "reason", err)
		}
		return 0
	}
	l.setLink(r, established)
	defer l.setLink(r, nil)
	log.Info("registered")
	since := time.Now()

	// The link outlives its root for a moment, because it may be carrying the answer to the command that dropped it.
	stopDraining := context.AfterFunc(ctx, func() {
		_ = established.SetAvailable(false) // This fails only if the link has ended.
		time.AfterFunc(drainTime, established.Close)
	})
	defer stopDraining()
	stopClosing := context.AfterFunc(l.lifetime, established.Close)
	defer stopClosing()

	// In place of the name of a service, the relay sends the client's address.
	var hasRootsStream atomic.Bool
	established.Accept(maxStreams, func(clientAddress string) (func(*link.Stream), error) {
		if clientAddress == rootsService {
			if hasRootsStream.Swap(true) {
				return nil, errors.New("a registration has only one stream for its roots")
			}
			return func(s *link.Stream) { r.exchangeRoots(established, s) }, nil
		}

		hasRendezvous := protocol == protocolV2 || protocol == protocolV3
		client := &Client{Via: l, HasRendezvous: hasRendezvous, address: fmt.Sprintf("%.60s", clientAddress)}
		return func(s *link.Stream) { l.Deliver(s.WithAddrs(l.Addr(), client)) }, nil
	})

	log.Info("the registration has ended")
	return time.Since(since)
}

// register returns the link to the relay, and the ALPN name that the relay has chosen.
func (r *registration) register(ctx context.Context) (established *link.Link, protocol string, err error) {
	l := r.listener
	credential, _ := l.rootsOf(r)
	conn, err := transport.DialTLS(ctx, l.config.Address, clientConfig(registrationProtocols(), credential.forRelay()))
	if err != nil {
		return nil, "", err
	}
	protocol = conn.ConnectionState().NegotiatedProtocol

	// In TLS 1.3, a client learns only after its handshake that its certificate was refused. So a relay's refusal of
	// this server appears here.
	established, err = l.config.Backlog.Register(l.config.Address, conn)
	if err != nil {
		return nil, "", fmt.Errorf("%w; check that the relay's --allow-server has this server's pin. "+
			"The relay's log has the reason for a refusal", err)
	}
	return established, protocol, nil
}

// exchangeRoots is the server's end of the stream to [rootsService]. It returns when the link ends.
func (r *registration) exchangeRoots(established *link.Link, stream *link.Stream) {
	defer stream.Close()

	var first allowedMessage
	_ = stream.SetReadDeadline(time.Now().Add(RendezvousTimeout))
	lines := newRootsScanner(stream)
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &first) != nil {
		return
	}
	r.listener.setAllowed(r, established, first.Allowed)

	for {
		if credential, retired := r.listener.rootsOf(r); len(retired) > 0 {
			message := retiredMessage{Retired: retired, Lineage: pki.EncodeCerts(credential.Lineage...)}
			if json.NewEncoder(stream).Encode(message) != nil {
				return
			}
		}
		select {
		case <-r.rootsChanged:
		case <-stream.Context().Done():
			return
		}
	}
}
