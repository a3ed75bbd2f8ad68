package kube

import (
	"context"
	"fmt"
	"testing"

	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func kubeconfigFor(cluster string) []byte {
	return []byte(`
current-context: c
contexts: [{name: c, context: {cluster: c}}]
clusters: [{name: c, cluster: {` + cluster + `}}]
`)
}

func TestKubeconfigThatDoesNotVerifyTheAPIServerIsRefused(t *testing.T) {
	for _, cluster := range []string{
		"server: 'http://127.0.0.1:1'",
		"server: 'https://127.0.0.1:1', insecure-skip-tls-verify: true",
	} {
		_, err := load(t, kubeconfigFor(cluster))
		must.Fail(t, err, "", "does not verify the API server")
	}
}

// unstartedView returns a view that makes no calls.
func unstartedView(t *testing.T) *View {
	return must.Get(load(t, kubeconfigFor("server: 'https://127.0.0.1:1'"))).View
}

func TestViewThatIsNotFilledYetDoesNotClaimThatANameIsFree(t *testing.T) {
	view := unstartedView(t)
	_, known := view.NodeUID("a")
	must.Equal(t, "known", known, false)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := view.Reserved(ctx)
	must.Fail(t, err, api.CodeUnavailable, "has not answered yet")
}

func TestLastAddressesOfTheAPIServersAreKeptWhileNoneIsAdvertised(t *testing.T) {
	view := unstartedView(t)
	advertise := func(addresses ...string) string {
		must.Do(view.endpoints.GetStore().Update(&discovery.EndpointSlice{
			ObjectMeta: meta.ObjectMeta{Name: "kubernetes"},
			Ports:      []discovery.EndpointPort{{Port: new(int32(6443))}},
			Endpoints:  []discovery.Endpoint{{Addresses: addresses}},
		}))
		return fmt.Sprint(view.APIServers())
	}
	must.Equal(t, "at first", advertise(), "[]")
	must.Equal(t, "two", advertise("127.0.0.3", "127.0.0.2"), "[127.0.0.2:6443 127.0.0.3:6443]")
	must.Equal(t, "one has stopped", advertise("127.0.0.3"), "[127.0.0.3:6443]")
	must.Equal(t, "both have stopped", advertise(), "[127.0.0.3:6443]")
}
