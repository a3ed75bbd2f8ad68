package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// startWithFewTurns returns a server with 2 turns. A request that finds none free is refused at once.
func startWithFewTurns(t *testing.T, places int) running {
	return start(t, limitedConfig(t, func(l *httpapi.Limits) {
		l.Lanes[httpapi.LaneRenewal] = throttle.Lane{MaxRunning: 2, MaxPerParty: 2}
		l.Lanes[httpapi.LaneNew] = throttle.Lane{MaxRunning: 2, MaxPerParty: 8}
		l.VerifyingPlaces = places
	}))
}

// silentListener takes connections, and never answers.
func silentListener(t *testing.T) *net.TCPListener {
	listener := must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { _ = listener.Close() })
	must.Do(listener.SetDeadline(time.Now().Add(lab.Timeout)))
	return listener
}

func hangingIssuer(t *testing.T) string {
	return fmt.Sprintf("evidence: {oidc: {issuer: 'http://%s', audience: muster}}", silentListener(t).Addr())
}

func (r running) oidcGrant(t *testing.T, name string, spec ...string) {
	spec = append(spec, `when: claims.sub != ""`)
	must.Get(r.admin.Apply(t.Context(), api.ApplyRequest{Grants: []api.Grant{rostertest.Document(name, spec...)}}))
}

func startIssuer(t *testing.T) *issuer.Issuer {
	i := issuer.Start()
	t.Cleanup(i.Close)
	return i
}

func (m *machine) jwtJoin(grant string, i *issuer.Issuer) api.JoinRequest {
	jwt := i.JWT(issuer.Claims{"sub": m.name, "ip": "127.0.0.1"})
	return api.JoinRequest{Grant: grant, Name: m.name, Evidence: rostertest.JWT(jwt)}
}

func (m *machine) sendJoin(ctx context.Context, request api.JoinRequest) error {
	_, err := transport.Call[api.JoinResponse](ctx, m.client, http.MethodPost, api.PathJoin, request)
	return err
}

// hangingJoins sends joins that are expected to hang.
type hangingJoins struct {
	server         running
	sent, answered atomic.Int64
	overloaded     atomic.Int64
}

// send returns once the join is paused, or has been answered.
func (h *hangingJoins) send(t *testing.T, m *machine, request api.JoinRequest) {
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	h.sent.Add(1)
	sending.Go(func() {
		err := m.sendJoin(t.Context(), request)
		if err != nil && strings.Contains(err.Error(), "overloaded") {
			h.overloaded.Add(1)
		}
		h.answered.Add(1)
	})
	lab.Await(t, "the join to hang", func() error {
		return errorUnless(int64(h.server.frontend.Verifying())+h.answered.Load() == h.sent.Load())
	})
}

func TestJoinUnderAHealthyGrantGetsInHoweverManyIssuersHang(t *testing.T) {
	const places = 4
	r, healthy := startWithFewTurns(t, places), startIssuer(t)
	token := r.grant(t, "token")
	r.oidcGrant(t, "healthy", lab.OIDC(healthy))

	hanging := &hangingJoins{server: r}
	for i := range 3 * places {
		grant, m := fmt.Sprint("hangs-", i), r.machine(t)
		r.oidcGrant(t, grant, hangingIssuer(t))
		hanging.send(t, m, m.jwtJoin(grant, healthy))
	}
	must.Equal(t, "joins are within their places", r.frontend.Verifying() <= places, true)
	must.Equal(t, "some were told of the overload", hanging.overloaded.Load() > 0, true)

	must.Do(r.machine(t).join("token", token))
	m := r.machine(t)
	must.Do(m.sendJoin(t.Context(), m.jwtJoin("healthy", healthy)))
}

func TestCallbacksThatHangHoldNoTurns(t *testing.T) {
	r, i := startWithFewTurns(t, 100), startIssuer(t)
	token := r.grant(t, "token")
	silent := silentListener(t)
	r.oidcGrant(t, "called", lab.OIDC(i), "networks: [127.0.0.1/32]",
		fmt.Sprintf("callback: {port: %d, address: claims.ip}", silent.Addr().(*net.TCPAddr).Port))

	var joining sync.WaitGroup
	t.Cleanup(joining.Wait)
	for range 2 {
		m := r.machine(t)
		joining.Go(func() { _ = m.sendJoin(t.Context(), m.jwtJoin("called", i)) })
		call := must.Get(silent.Accept())
		defer call.Close()
	}
	must.Do(r.machine(t).join("token", token))
}

func TestMembersThatReattestUnderAHangingGrantStarveNoRenewal(t *testing.T) {
	r, i := startWithFewTurns(t, 4), startIssuer(t)
	renewing := func(grant string) *machine {
		m := r.machine(t)
		must.Do(m.sendJoin(t.Context(), m.jwtJoin(grant, i)))
		must.Get(m.sync(m.next()))
		lab.Await(t, "the member to be known", func() error { return errorUnless(r.admission.Access.Renews(m.id)) })
		return m
	}
	reattest := func(m *machine, grant string) api.JoinRequest {
		request := m.jwtJoin(grant, i)
		request.Reattest = true
		return request
	}
	r.oidcGrant(t, "healthy", lab.OIDC(i), "reattest: true")
	r.oidcGrant(t, "hangs", lab.OIDC(i), "reattest: true")
	other := renewing("healthy")
	var members []*machine
	for range 8 {
		members = append(members, renewing("hangs"))
	}

	r.oidcGrant(t, "hangs", hangingIssuer(t), "reattest: true")
	hanging := &hangingJoins{server: r}
	for _, m := range members {
		hanging.send(t, m, reattest(m, "hangs"))
	}
	must.Get(other.sync(other.next()))
	must.Do(other.sendJoin(t.Context(), reattest(other, "healthy")))
}

func TestLargeJoinTakesMorePlaces(t *testing.T) {
	r, i := startWithFewTurns(t, 4), startIssuer(t)
	r.oidcGrant(t, "hangs", hangingIssuer(t))
	hanging := &hangingJoins{server: r}
	for range 3 {
		m := r.machine(t)
		request := m.jwtJoin("hangs", i)
		padding := `{"padding": "` + strings.Repeat("x", 64<<10) + `",`
		request.Evidence.Proof = append([]byte(padding), request.Evidence.Proof[1:]...)
		hanging.send(t, m, request)
	}
	must.Equal(t, "only one fits", r.frontend.Verifying() <= 1, true)
}
