package hubconfig

import (
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

// grace lets the requests that are under way at a renewal finish.
const grace = time.Second

// transport sends each request with the latest credentials, to the latest address.
type transport struct {
	current atomic.Pointer[generation]
}

// generation is the connections of one kubeconfig.
type generation struct {
	kubeconfig string
	server     *url.URL
	http       *http.Transport
	conns      *connrotation.Dialer
}

// use is called by one goroutine at a time.
func (t *transport) use(content []byte) error {
	old := t.current.Load()
	if old != nil && old.kubeconfig == string(content) {
		return nil
	}
	config, err := kubeconfig.Parse(content)
	if err != nil {
		return err
	}
	security, err := rest.TLSConfigFor(config)
	if err != nil {
		return err
	}
	next := &generation{kubeconfig: string(content), conns: connrotation.NewDialer((&net.Dialer{Timeout: 30 * time.Second}).DialContext)}
	if next.server, err = url.Parse(config.Host); err != nil {
		return err
	}
	next.http = utilnet.SetTransportDefaults(&http.Transport{TLSClientConfig: security, DialContext: next.conns.DialContext, Proxy: config.Proxy})
	if t.current.Store(next); old != nil {
		time.AfterFunc(grace, old.conns.CloseAll)
	}
	return nil
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	g := t.current.Load()
	request = request.Clone(request.Context())
	request.URL.Host, request.Host = g.server.Host, ""
	return g.http.RoundTrip(request)
}
