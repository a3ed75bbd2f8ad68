package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

const nodesAtOneAddress = 5000

// This test keeps every processor busy, so it does not run in parallel with other tests.
func TestFiveThousandNodesAtOneAddressGetInWhileAnotherClientThereKeepsFailing(t *testing.T) {
	lab.FullOnly(t)
	t.Run("tokens", func(t *testing.T) {
		m := lab.StartMuster(t)
		m.Apply(t, "g", lab.Token)
		ticket := must.Get(api.ParseTicket(m.Admin("ticket", "g", "--uses", fmt.Sprint(nodesAtOneAddress)).Run(t)))
		forged := rostertest.Token(strings.Split(ticket.Token, ".")[0] + "." + strings.Repeat("a", 26))
		defer forge(t, ticket, forged, 16)()
		m.AwaitLog(t, "an address keeps failing")
		joinAll(t, m, ticket, func(string) evidence.Sources { return evidence.Sources{Token: ticket.Token} })
	})
	// A forged JWT waits for the issuer's keys to be fetched. There are enough forged JWTs to fill the grant's queue.
	t.Run("JWTs", func(t *testing.T) {
		m, genuine, other := lab.StartMuster(t), startIssuer(t), startIssuer(t)
		m.Apply(t, "g", lab.OIDC(genuine), "when: 'true'")
		ticket := must.Get(api.ParseTicket(m.Admin("ticket", "g").Run(t)))
		defer forge(t, ticket, rostertest.JWT(other.JWT(issuer.Claims{"iss": genuine.URL})), 200)()
		m.AwaitLog(t, "too many JWTs wait")
		joinAll(t, m, ticket, func(name string) evidence.Sources {
			return evidence.Sources{JWTPlatform: func(_ context.Context, _, bound string) (string, error) {
				return genuine.JWT(issuer.Claims{"sub": name, "aud": bound}), nil
			}}
		})
	})
}

const joinAllTimeout = 10 * time.Minute

// forge keeps atOnce forged joins running until stop is called. Each join has a new key, and there is no pause.
func forge(t *testing.T, ticket api.Ticket, forged *api.Evidence, atOnce int) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), joinAllTimeout)
	var forging sync.WaitGroup
	var refused atomic.Int64
	for range atOnce {
		forging.Go(func() {
			for ctx.Err() == nil {
				c := must.Get(transport.NewClient(ticket.Addresses, ticket.Pin, must.Get(pki.NewKey())))
				request := api.JoinRequest{Grant: "g", Name: "forger", Evidence: forged}
				_, err := transport.Call[api.JoinResponse](ctx, c, http.MethodPost, api.PathJoin, request)
				c.Close()
				if api.CodeOf(err) != "" {
					refused.Add(1)
				}
			}
		})
	}
	return func() {
		cancel()
		forging.Wait()
		t.Logf("%d forged joins were refused", refused.Load())
	}
}

func joinAll(t *testing.T, m *lab.Muster, ticket api.Ticket, sources func(name string) evidence.Sources) {
	var joining errgroup.Group
	var retries atomic.Int64
	began := time.Now()
	for i := range nodesAtOneAddress {
		config := fleet.Config(ticket, fmt.Sprint("n", i), func() {})
		config.Once, config.Timeout, config.Join.Sources = true, joinAllTimeout, sources(config.Join.Hostname)
		config.Events.Waiting = func(reason string) { retries.Add(int64(min(len(reason), 1))) }
		joining.Go(func() error {
			_, err := agent.Run(t.Context(), config)
			return err
		})
	}
	must.Do(joining.Wait())
	t.Logf("all nodes had joined after %s and %d retries", time.Since(began).Round(time.Second), retries.Load())
	members := m.Members(t)
	must.Equal(t, "members", len(members), nodesAtOneAddress)
	for _, member := range members {
		must.Equal(t, "certificates of "+member.Name, len(member.Certificates), 2)
	}
}
