package relay

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The tests in package server rotate a real server's root through a relay.

type root struct {
	pki.Keypair
	lineage pki.Lineage
}

func firstRoot() root {
	ca := must.Get(pki.NewCA("root", time.Now()))
	return root{Keypair: ca, lineage: ca.Chain}
}

func (r root) succeededBy(certify func(pki.Keypair, pki.Keypair) (*x509.Certificate, error)) root {
	next := firstRoot()
	next.lineage = append(slices.Clone(r.lineage), must.Get(certify(r.Keypair, next.Keypair)))
	return next
}

func (r root) staged() root   { return r.succeededBy(pki.Keypair.CertifySuccessor) }
func (r root) promoted() root { return r.succeededBy(pki.Keypair.ConfirmSuccessor) }

func (r root) credential(serverID string) Credential {
	certificate := must.Get(transport.ServerCertificate(r.Keypair, serverID, nil))
	return Credential{Certificate: *certificate, Lineage: r.lineage}
}

func (r root) chain() []*x509.Certificate {
	var chain []*x509.Certificate
	for _, der := range r.credential("a").forRelay().Certificate {
		chain = append(chain, must.Get(x509.ParseCertificate(der)))
	}
	return chain
}

func (r root) retiring(pins ...api.Pin) []byte {
	return must.Get(json.Marshal(retiredMessage{Retired: pins, Lineage: pki.EncodeCerts(r.lineage...)}))
}

func TestRelayAdmitsOnlyProvenSuccessorsOfAListedPin(t *testing.T) {
	older := firstRoot()
	listed := older.promoted()
	second := listed.promoted()
	stranger := firstRoot()
	relay := &Relay{Allow: []api.Pin{listed.Pin()}}

	selfCertified := pki.Lineage{listed.Cert(), must.Get(stranger.ConfirmSuccessor(stranger.Keypair))}
	afterGap := firstRoot()
	afterGap.lineage = append(slices.Clone(listed.lineage), must.Get(afterGap.CertifySuccessor(afterGap.Keypair)))
	// The stranger's own certificate, followed by the real server's public certificates.
	borrowed := slices.Concat(stranger.chain()[:1], second.chain()[1:])

	for name, test := range map[string]struct {
		chain    []*x509.Certificate
		admitted bool
	}{
		"the listed root":             {listed.chain(), true},
		"its staged successor":        {listed.staged().chain(), true},
		"the successor's successor":   {second.staged().chain(), true},
		"its predecessor":             {older.chain(), false},
		"another heir of the former":  {older.promoted().chain(), false},
		"a stranger":                  {stranger.chain(), false},
		"a root after a gap":          {afterGap.chain(), false},
		"another root's lineage":      {root{stranger.Keypair, second.lineage}.chain(), false},
		"a self-certified succession": {root{stranger.Keypair, selfCertified}.chain(), false},
		"another server's root":       {borrowed, false},
	} {
		if _, err := relay.admit(test.chain); (err == nil) != test.admitted {
			t.Errorf("%s: the result is %v", name, err)
		}
	}

	relay.Allow = append(relay.Allow, afterGap.Pin())
	must.Get(relay.admit(afterGap.staged().chain()))
}

func TestOnlyAConfirmedSuccessorCanRetireAPin(t *testing.T) {
	first := firstRoot()
	second, aborted, thief := first.promoted(), first.staged(), first.promoted()
	third := second.promoted()
	relay := &Relay{Allow: []api.Pin{first.Pin()}}
	all := []api.Pin{first.Pin(), second.Pin(), third.Pin()}

	for name, test := range map[string]struct {
		sender  root
		message []byte
		want    []api.Pin
	}{
		"after one rotation":       {second, second.retiring(all...), all[:1]},
		"after two rotations":      {third, third.retiring(all...), all[:2]},
		"before the second retire": {third, third.retiring(first.Pin()), all[:1]},
		"an aborted root":          {aborted, aborted.retiring(all...), nil},
		"a thief's own successor":  {thief, thief.retiring(all...), all[:1]},
		"another root's lineage":   {thief, third.retiring(all...), nil},
	} {
		if got := must.Get(relay.provenRetirements(test.message, test.sender.Pin())); !slices.Equal(got, test.want) {
			t.Errorf("%s: retired %v, want %v", name, got, test.want)
		}
	}
}

func FuzzRetiredMessage(f *testing.F) {
	first := firstRoot()
	second := first.promoted()
	relay := &Relay{Allow: []api.Pin{first.Pin()}}
	f.Add(second.retiring(first.Pin(), second.Pin()))
	f.Add([]byte(`{"retired": [], "lineage": ""}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		retired, _ := relay.provenRetirements(line, second.Pin())
		for _, pin := range retired {
			must.Equal(t, "the retired pin", pin, first.Pin())
		}
	})
}

// runningRelay is a relay on loopback.
type runningRelay struct {
	*Relay
	address string
}

func startRelay(t *testing.T, allow api.Pin) runningRelay {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	relay := &Relay{Allow: []api.Pin{allow}, MaxConnections: 100, Log: slog.New(slog.DiscardHandler)}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { must.Do(relay.Serve(t.Context(), listener)) })
	return runningRelay{Relay: relay, address: listener.Addr().String()}
}

// register starts a server that only completes handshakes.
func (r runningRelay) register(t *testing.T, serverID string, under root, retired ...api.Pin) {
	config := ListenerConfig{Address: r.address, Backlog: &link.Backlog{Limit: 16 << 20}, Log: r.Log}
	listener, credential := Listen(t.Context(), config), under.credential(serverID)
	listener.SetRoots([]Credential{credential}, retired)
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })

	settings := transport.ServerSettings()
	settings.Certificates = []tls.Certificate{credential.Certificate}
	handshake := func(conn net.Conn) error { return tls.Server(conn, settings).Handshake() }
	go link.EachConn(listener, handshake, func(error) {})
}

// serverUnder returns the ID of the server that a client with the pin reaches, or "" if the relay has none.
func (r runningRelay) serverUnder(t *testing.T, pin api.Pin) string {
	config := must.Get(transport.ClientConfig(pin, must.Get(pki.NewKey())))
	conn, err := transport.DialTLS(t.Context(), r.address, config)
	if err != nil {
		return ""
	}
	defer conn.Close()
	return transport.ServerID(conn.ConnectionState().PeerCertificates[0])
}

func (r runningRelay) awaitServer(t *testing.T, pin api.Pin, want string) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("the relay to choose server %q", want), func() error {
		if got := r.serverUnder(t, pin); got != want {
			return fmt.Errorf("it chose %q", got)
		}
		return nil
	})
}

func TestRetiredRootLosesItsClientsAndCannotRegisterAgain(t *testing.T) {
	first := firstRoot()
	second := first.promoted()
	relay := startRelay(t, first.Pin())
	relay.register(t, "old", first)
	relay.awaitServer(t, first.Pin(), "old")

	relay.register(t, "new", second, first.Pin())
	relay.awaitServer(t, first.Pin(), "")

	relay.register(t, "old-again", first)
	lab.Await(t, "a refusal", func() error {
		if relay.counts.refusedServers.Load() == 0 {
			return errors.New("the relay has refused no server")
		}
		return nil
	})
	must.Equal(t, "the old pin's server", relay.serverUnder(t, first.Pin()), "")
	must.Equal(t, "the new pin's server", relay.serverUnder(t, second.Pin()), "new")
}

func TestFalseSuccessorThatRegistersFirstDoesNotAffectTheRealOne(t *testing.T) {
	first := firstRoot()
	genuine, forged := first.promoted(), first.promoted()
	relay := startRelay(t, first.Pin())
	relay.register(t, "old", first)
	relay.awaitServer(t, first.Pin(), "old")
	relay.register(t, "forged", forged, first.Pin(), genuine.Pin())
	relay.awaitServer(t, first.Pin(), "")

	relay.register(t, "genuine", genuine, first.Pin())
	relay.awaitServer(t, genuine.Pin(), "genuine")
}

func TestRegistrationsUnderUnlistedPinsAreLimitedForEachAddress(t *testing.T) {
	first := firstRoot()
	relay := startRelay(t, first.Pin())
	register := func(under root) error {
		config := clientConfig([]string{protocolV2}, under.credential("a").forRelay())
		l, err := link.Open(must.Get(transport.DialTLS(t.Context(), relay.address, config)))
		if err == nil {
			t.Cleanup(l.Close)
		}
		return err
	}

	for range maxSuccessorsPerSource {
		must.Do(register(first.staged()))
	}
	must.Fail(t, register(first.staged()), "")
	must.Do(register(first))
}
