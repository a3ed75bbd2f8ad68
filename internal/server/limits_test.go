package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func limitedConfig(t *testing.T, change func(*httpapi.Limits)) Config {
	config := newConfig(t)
	config.limits = httpapi.DefaultLimits()
	change(&config.limits)
	return config
}

func (r running) dialTLS(t *testing.T, change func(*tls.Config)) *tls.Conn {
	config := must.Get(transport.ClientConfig(r.pin, r.machine(t).key))
	change(config)
	conn := must.Get(tls.Dial("tcp", r.address, config))
	t.Cleanup(func() { _ = conn.Close() })
	must.Do(conn.SetDeadline(time.Now().Add(lab.Timeout)))
	return conn
}

// exchange writes a request, and returns all that comes until the server hangs up.
func exchange(t *testing.T, conn net.Conn, request string) string {
	t.Helper()
	_, _ = io.WriteString(conn, request) // the server need not read it all
	answer, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server kept the connection")
	}
	return fmt.Sprint(string(answer), err)
}

func TestHeaderCertificateAndNestingOverTheLimitAreRefused(t *testing.T) {
	r := start(t, newConfig(t))
	request := func(padding int) string {
		const header = "GET /v1/link HTTP/1.1\r\nHost: m\r\nConnection: close\r\nX: "
		return header + strings.Repeat("x", padding) + "\r\n\r\n"
	}
	plain := func(*tls.Config) {}
	must.Contain(t, exchange(t, r.dialTLS(t, plain), request(httpapi.MaxHeaderBytes-100)), "unknown_member")
	must.Contain(t, exchange(t, r.dialTLS(t, plain), request(2*httpapi.MaxHeaderBytes)), "431")
	must.Contain(t, exchange(t, r.dialTLS(t, func(c *tls.Config) {
		for chain := &c.Certificates[0].Certificate; len(*chain) < 100; {
			*chain = append(*chain, (*chain)[0])
		}
	}), ""), "bad certificate")

	send := func(later string) api.Error {
		body := strings.NewReader(`{"grant": "g", "later": ` + later + `}`)
		return r.send(t, r.machine(t).key, http.MethodPost, api.PathJoin, body)
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	must.Equal(t, "at the limit", send(nested(throttle.MaxDepth-1)).Code, api.CodeUnknownGrant)
	must.Contain(t, send(nested(throttle.MaxDepth)).Message, "too large", "32 deep")
	must.Contain(t, send("["+strings.Repeat("0,", throttle.MaxValues)+"0]").Message, "too large", "10000 values")
}

func TestCallerThatNeverFinishesItsHandshakeOrHeaderIsDropped(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t))
	silent, slow := must.Get(net.Dial("tcp", r.address)), r.dialTLS(t, func(*tls.Config) {})
	defer silent.Close()
	must.Do(silent.SetDeadline(time.Now().Add(lab.Timeout)))
	exchange(t, slow, "GET /v1/link HTTP/1.1\r\n")
	exchange(t, silent, "")
}

func TestCrowdOfSilentConnectionsClosesItsOwnAndKeepsNobodyOut(t *testing.T) {
	const room = 16
	config := limitedConfig(t, func(l *httpapi.Limits) { l.ConnectionBytes = room * throttle.ConnBytes })
	log := logToFile(t, &config)
	r := start(t, config)
	token := r.grant(t, "g")
	l := must.Get(r.joined(t, "g", token).link())
	r.admin.Close()

	var closed atomic.Int64
	for range 10 * room {
		conn := must.Get(net.Dial("tcp", r.address))
		defer conn.Close()
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			closed.Add(1)
		}()
	}
	r.joined(t, "g", token)
	must.Get(r.admin.Status(t.Context()))
	lab.Await(t, "the crowd to thin", func() error { return errorUnless(closed.Load() >= 9*room) })
	must.Contain(t, lab.ReadFile(t, log), "too many connections")
	// The link is the oldest connection of that address.
	_, err := l.Dial("db")
	must.Fail(t, err, api.CodeForbidden)
}

func errorUnless(ok bool) error {
	if !ok {
		return errors.New("not yet")
	}
	return nil
}

// slowGrant is a store that holds up each read of grant "slow", as an issuer that does not answer would a join.
type slowGrant struct {
	store.Store
	held    atomic.Int64
	release chan struct{}
}

func (s *slowGrant) Get(ctx context.Context, key string) (store.Entry, error) {
	if strings.HasPrefix(key, "grants/slow") {
		s.held.Add(1)
		<-s.release
	}
	return s.Store.Get(ctx, key)
}

func TestOverloadTellsNewcomersWhenToRetryAndServesRenewalsAndAdministrators(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) {
		l.Lanes[httpapi.LaneNew] = throttle.Lane{MaxRunning: 4, MaxPerParty: 2}
	})
	slow := &slowGrant{release: make(chan struct{})}
	config.WrapStore = func(s store.Store) store.Store { slow.Store = s; return slow }
	r := start(t, config)
	token := r.grant(t, "g")
	member := r.joined(t, "g", token)
	must.Get(member.sync(member.next()))
	lab.Await(t, "the member to be known", func() error { return errorUnless(r.admission.Access.Renews(member.id)) })

	var joining sync.WaitGroup
	end := sync.OnceFunc(func() {
		close(slow.release)
		joining.Wait()
	})
	defer end()
	hold := func(grant string) {
		before := slow.held.Load()
		for range 2 {
			m := r.machine(t)
			joining.Go(func() { _ = m.join(grant, token) })
		}
		lab.Await(t, "two joins to hang", func() error { return errorUnless(slow.held.Load() == before+2) })
	}
	hold("slow")
	must.Fail(t, r.machine(t).join("slow", token), api.CodeUnavailable, "overloaded")
	r.joined(t, "g", token)

	hold("slow-too")
	late := r.machine(t)
	err := late.join("g", token)
	must.Fail(t, err, api.CodeUnavailable, "overloaded")
	refusal, _ := errors.AsType[*api.Error](err)
	must.Equal(t, "time to retry", refusal.RetryAfter, api.Duration(5*time.Second))
	answer := exchange(t, r.dialTLS(t, func(*tls.Config) {}), "POST /v1/sync HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}")
	must.Contain(t, answer, " 503 ", "Retry-After: 5\r\n")
	must.Get(member.sync(member.next(member.order(api.ProfileKubelet, func(*order) {}))))
	must.Get(member.link())
	must.Get(r.admin.Revoke(t.Context(), api.RemovalRequest{Name: member.name}))

	end()
	must.Do(late.join("g", token))
}

func TestFailuresAreThrottledAndSuccessesFromTheSameAddressAreNot(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) {
		l.KeyFailures, l.SourceFailures, l.FailureInterval, l.FailureDelay = 3, 5, time.Hour, 0
	})
	logFile := logToFile(t, &config)
	r := start(t, config)
	token, forged := r.grant(t, "g"), "aaaaaaaaaa."+strings.ToLower(rand.Text())

	member, forger := r.joined(t, "g", token), r.machine(t)
	for range 3 {
		must.Fail(t, forger.join("g", forged), api.CodeNotGenuine)
	}
	must.Fail(t, forger.join("g", forged), api.CodeRateLimited, "keep failing")
	for range 20 {
		must.Fail(t, r.machine(t).join("g", forged), api.CodeNotGenuine)
		r.joined(t, "g", token)
		must.Get(member.sync(member.next()))
	}
	log := lab.ReadFile(t, logFile)
	must.Equal(t, "refusals in the log", strings.Count(log, "msg=refused"), 5)
	must.Contain(t, log, "an address keeps failing")
}

func TestFailingAddressWaitsForItsRefusalsAndBehindOthers(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) {
		l.SourceFailures, l.FailureInterval, l.FailureDelay = 1, time.Hour, time.Hour
		l.Lanes[httpapi.LaneFailingSource] = throttle.Lane{}
	})
	logFile := logToFile(t, &config)
	r := start(t, config)
	token := r.grant(t, "g")
	must.Fail(t, r.machine(t).join("other", token), api.CodeUnknownGrant)
	must.Fail(t, r.machine(t).join("g", token), api.CodeUnavailable, "overloaded")

	// The call has no timeout. A client that gives up closes its connection, which makes the server send the refusal at
	// once, and the client may still read it.
	client, answered := r.machine(t).client, make(chan error, 1)
	go func() {
		_, err := transport.Call[api.Status](t.Context(), client, http.MethodGet, api.PathStatus, transport.Nothing{})
		answered <- err
	}()
	lab.Await(t, "the server to refuse the call", func() error {
		return errorUnless(strings.Contains(lab.ReadFile(t, logFile), "an address keeps failing"))
	})

	r.grant(t, "another") // Administrators are still served.
	select {
	case err := <-answered:
		t.Fatalf("the refusal was not held back: %v", err)
	default:
	}
}

func TestMemberThatIsToldOfAnotherPlanDoesNotCountAgainstItsAddress(t *testing.T) {
	r := start(t, limitedConfig(t, func(l *httpapi.Limits) {
		l.SourceFailures, l.FailureInterval, l.Lanes[httpapi.LaneFailingSource] = 1, time.Hour, throttle.Lane{}
	}))
	token := r.grant(t, "g")
	member := r.joined(t, "g", token)
	request := member.next(member.order(api.ProfileKubelet, func(*order) {}))
	r.grant(t, "g", "certificates: [kubelet-server]")
	_, err := member.sync(request)
	must.Fail(t, err, api.CodePlanMismatch)
	r.joined(t, "g", token)
}

func TestStrangersCSRsAreNotLookedAt(t *testing.T) {
	stranger := start(t, newConfig(t)).machine(t)
	_, err := stranger.sync(stranger.next(api.CSR{Profile: api.ProfileKubelet, DER: []byte("no request")}))
	must.Fail(t, err, api.CodeUnknownMember)
}

func TestMemberThatSendsWhatItsServiceDoesNotReadLosesItsLink(t *testing.T) {
	deaf := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer deaf.Close()
	config := limitedConfig(t, func(l *httpapi.Limits) { l.LinkBytes = 256 << 10 })
	config.Services = []api.Service{{Name: "deaf", Address: deaf.Addr().String()}}
	r := start(t, config)
	l := must.Get(r.joined(t, "g", r.grant(t, "g", "services: [deaf]")).link())
	s := must.Get(l.Dial("deaf"))
	must.Do(s.SetDeadline(time.Now().Add(lab.Timeout)))
	if _, err := s.Write(make([]byte, 64<<20)); err == nil || errors.Is(err, yamux.ErrTimeout) {
		t.Fatalf("the link stayed up: %v", err)
	}
	<-l.Done()
}
