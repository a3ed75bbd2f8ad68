package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server/ha"
	"github.com/muster-k8s/muster/internal/server/optional"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// tryRootStep takes a step of a rotation of the root, and returns its warnings. It calls the rotator directly, so the
// test's own client does not have to learn a pin.
func (r running) tryRootStep(t *testing.T, request api.RotateRequest) (warnings string, err error) {
	request.Name = api.KeysetRoot
	response, err := r.admission.Rotator.Rotate(t.Context(), "test", request)
	if err != nil {
		return "", err
	}
	return strings.Join(response.Warnings, "\n"), nil
}

func (r running) takeRootStep(t *testing.T, step api.RotateStep) (warnings string) {
	t.Helper()
	lab.Await(t, "the step "+string(step), func() (err error) {
		warnings, err = r.tryRootStep(t, api.RotateRequest{Step: step})
		return err
	})
	return warnings
}

// stageRoot stages a root, and returns its pin.
func (r running) stageRoot(t *testing.T) api.Pin {
	r.takeRootStep(t, api.RotateStage)
	return r.roots.Pins().Served[1]
}

// adminUnderSigningPin returns an administrator's client that works after the server's first pin was retired.
func (r running) adminUnderSigningPin(t *testing.T) *client.Client {
	admin := must.Get(client.New(client.Credentials{
		Addresses: []string{r.address},
		Pin:       r.roots.Pins().Signing,
		Key:       must.Get(pki.EncodeKey(r.adminKey())),
	}))
	t.Cleanup(admin.Close)
	return admin
}

// awaitDiagnosis waits until a result of one of the server's checks contains a text.
func (r running) awaitDiagnosis(t *testing.T, name, want string) {
	t.Helper()
	r.admin = r.adminUnderSigningPin(t)
	lab.Await(t, "doctor to say "+want, func() error {
		if diagnosis := r.diagnosis(t, name); !strings.Contains(diagnosis, want) {
			return errors.New("it says " + diagnosis)
		}
		return nil
	})
}

// runRelay runs a relay until stop is called.
func runRelay(t *testing.T, address string, allow ...api.Pin) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	listener := must.Get(net.Listen("tcp", address))
	forwarder := &relay.Relay{Allow: allow, MaxConnections: 1000, Log: slog.New(slog.DiscardHandler)}

	var serving sync.WaitGroup
	serving.Go(func() { must.Do(forwarder.Serve(ctx, listener)) })
	stop = sync.OnceFunc(func() {
		cancel()
		serving.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// runOlderRelay stands in for a relay of an earlier release, which accepts only the listed pins. It forwards nothing.
func runOlderRelay(t *testing.T, address string, allow ...api.Pin) (stop func()) {
	config := must.Get(transport.ServerConfig(must.Get(pki.NewCA("relay", time.Now())), "relay", nil))
	config.NextProtos = []string{"muster-relay/2"}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return transport.CheckPins(api.Pins{Signing: allow[0], Served: allow}, state.PeerCertificates)
	}

	ctx, cancel := context.WithCancel(t.Context())
	listener := must.Get(tls.Listen("tcp", address, config))
	go link.EachConn(listener, func(conn net.Conn) error {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		l, err := link.Serve(conn, false)
		if err == nil {
			l.Accept(0, nil)
		}
		return err
	}, func(error) {})

	stop = func() {
		cancel()
		_ = listener.Close()
	}
	t.Cleanup(stop)
	return stop
}

func startBehindRelay(t *testing.T) (r running, relayAddress string) {
	config := newConfig(t)
	config.Relays = []string{"127.0.0.1:" + lab.FreePort(t)}
	return start(t, config), config.Relays[0]
}

// reachesThrough returns an error unless a client that has only the pin gets to the server.
func reachesThrough(t *testing.T, relayAddress string, pin api.Pin) error {
	config := must.Get(transport.ClientConfig(pin, must.Get(pki.NewKey())))
	conn, err := transport.DialTLS(t.Context(), relayAddress, config)
	if err != nil {
		return err
	}
	return conn.Close()
}

func awaitReachThrough(t *testing.T, relayAddress string, pin api.Pin) {
	t.Helper()
	lab.Await(t, "the relay to serve "+pin.String(), func() error { return reachesThrough(t, relayAddress, pin) })
}

func TestRelayFollowsTwoRotationsAndARestartWithUnchangedFlags(t *testing.T) {
	t.Parallel()
	r, address := startBehindRelay(t)
	stop := runRelay(t, address, r.pin)
	awaitReachThrough(t, address, r.pin)

	// The abort must leave the old pin's registration alone.
	open := running{pin: r.pin, address: address}.dialTLS(t, func(*tls.Config) {})
	awaitReachThrough(t, address, r.stageRoot(t))
	r.takeRootStep(t, api.RotateAbort)
	must.Get(io.WriteString(open, "GET /v1/pins HTTP/1.1\r\nHost: m\r\nConnection: close\r\n\r\n"))
	must.Contain(t, string(must.Get(io.ReadAll(open))), "HTTP/1.1")

	current := r.pin
	for range 2 {
		next := r.stageRoot(t)
		must.Do(reachesThrough(t, address, current))
		r.takeRootStep(t, api.RotatePromote)
		must.Do(errors.Join(reachesThrough(t, address, current), reachesThrough(t, address, next)))

		must.Contain(t, r.takeRootStep(t, api.RotateRetire), address, "replace the retired pin with "+next.String())
		must.Do(reachesThrough(t, address, next))
		lab.Await(t, "the relay to refuse the retired pin", func() error {
			err := reachesThrough(t, address, current)
			return errorUnless(err != nil && strings.Contains(err.Error(), "unrecognized name"))
		})
		current = next
	}

	stop()
	stop = runRelay(t, address, r.pin)
	awaitReachThrough(t, address, current)
	r.awaitDiagnosis(t, "relay", "--allow-server has a retired pin")

	// The rendezvous accepts the new root too.
	member := running{pin: current, address: address}.machine(t)
	r.admin = r.adminUnderSigningPin(t)
	must.Do(member.join("g", r.grant(t, "g")))
	first, _ := askForAttempt(must.Get(member.link()))
	must.Equal(t, "the relay has sent a token", first.Token != "", true)

	stop()
	runRelay(t, address, current)
	r.awaitDiagnosis(t, "relay", "ok: the server is registered")
}

func TestPromoteNamesARelayThatIsDownOrHasNotAcceptedTheNewPin(t *testing.T) {
	t.Parallel()
	r, address := startBehindRelay(t)
	promote := func() error {
		_, err := r.tryRootStep(t, api.RotateRequest{Step: api.RotatePromote})
		return err
	}

	r.stageRoot(t)
	must.Fail(t, promote(), api.CodeBlocked, "relays are down", address)
	must.Contain(t, r.takeRootStep(t, api.RotateAbort), "relays are down")

	stop := runOlderRelay(t, address, r.pin)
	next := r.stageRoot(t)
	r.awaitDiagnosis(t, "relay", "has not accepted the pin "+next.String())
	must.Fail(t, promote(), api.CodeBlocked, "have not accepted the pin "+next.String(), address)

	stop()
	runOlderRelay(t, address, r.pin, next)
	r.takeRootStep(t, api.RotatePromote)
	must.Contain(t, r.takeRootStep(t, api.RotateRetire), "as long as they list its pin", address)
}

// After a relay restarts, the server may register under the new root before it registers under the old one.
func TestRetireWarnsOfAnOlderRelayAtWhichOnlyTheNewPinIsRegistered(t *testing.T) {
	old, next := api.Pin{1}, api.Pin{2}
	reports := &optional.RelayReports{Group: ha.Standalone{}}
	reports.Update(api.RelayStatus{Address: "relay:7443", Registered: []api.Pin{next}})

	retire := rotation.RootStep{Step: api.RotateRetire, Needed: next, After: api.Pins{Former: []api.Pin{old}}}
	var problems string
	for _, group := range must.Get(reports.NotReady(t.Context(), retire)) {
		if len(group.Holders) > 0 {
			problems += group.Problem
		}
	}
	must.Contain(t, problems, "as long as they list its pin")
}
