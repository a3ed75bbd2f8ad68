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
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/pki"
	"github.com/muster-k8s/muster/internal/roster/rostertest"
	"github.com/muster-k8s/muster/internal/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/must"
)

// It takes every processor, so it does not run beside other tests.
func TestFiveThousandNodesAtOneAddressGetInWhileAnotherClientThereKeepsFailing(t *testing.T) {
	const nodes, forgers, within = 5000, 16, 10 * time.Minute
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	ticket := must.Get(api.ParseTicket(m.Admin("ticket", "g", "--uses", fmt.Sprint(nodes)).Run(t)))

	ctx, stop := context.WithTimeout(t.Context(), within)
	var forging sync.WaitGroup
	defer forging.Wait()
	defer stop()
	var refused atomic.Int64
	forged := api.JoinRequest{Grant: "g", Name: "forger", Evidence: rostertest.Token(strings.Split(ticket.Token, ".")[0] + "." + strings.Repeat("a", 26))}
	for range forgers {
		forging.Go(func() {
			for ctx.Err() == nil { // with a new key each time, and no pause
				c := must.Get(transport.NewClient(ticket.Addresses, ticket.Pin, must.Get(pki.NewKey())))
				if _, err := transport.Call[api.JoinResponse](ctx, c, http.MethodPost, api.PathJoin, forged); api.CodeOf(err) == api.CodeNotGenuine {
					refused.Add(1)
				}
				c.Close()
			}
		})
	}
	m.AwaitLog(t, "an address keeps failing")

	var joining errgroup.Group
	var retries atomic.Int64
	began, before := time.Now(), refused.Load()
	for i := range nodes {
		config := fleet.Config(ticket, fmt.Sprint("n", i), func() {})
		config.Once, config.Timeout = true, within
		config.Waiting = func(reason string) { retries.Add(int64(min(len(reason), 1))) }
		joining.Go(func() error {
			_, err := agent.Run(t.Context(), config)
			return err
		})
	}
	must.Do(joining.Wait())
	t.Logf("all were in after %s and %d retries, beside %d forged joins", time.Since(began).Round(time.Second), retries.Load(), refused.Load()-before)
	members := m.Members(t)
	must.Equal(t, "members", len(members), nodes)
	for _, member := range members {
		must.Equal(t, "certificates of "+member.Name, len(member.Certificates), 2)
	}
}
