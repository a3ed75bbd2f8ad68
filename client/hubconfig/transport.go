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

const (
	// drainTime is how long old connections stay open after a renewal, so that running requests can finish.
	drainTime   = time.Second
	dialTimeout = 30 * time.Second
)

// reloadingTransport sends each request to the address in the latest kubeconfig, with that kubeconfig's credentials.
type reloadingTransport struct {
	current atomic.Pointer[connectionPool]
}

// load switches to a new kubeconfig. It must not be called concurrently with itself.
func (t *reloadingTransport) load(content []byte) error {
	old := t.current.Load()
	if old != nil && old.kubeconfig == string(content) {
		return nil
	}
	pool, err := newConnectionPool(content)
	if err != nil {
		return err
	}

	t.current.Store(pool)
	if old != nil {
		// A watch would otherwise go on using the old certificate until the hub ends the watch.
		time.AfterFunc(drainTime, old.dialer.CloseAll)
	}
	return nil
}

// serverURL returns the URL of the hub's API server. It may be called only after a load has succeeded.
func (t *reloadingTransport) serverURL() string { return t.current.Load().server.String() }

// RoundTrip implements [http.RoundTripper].
func (t *reloadingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	pool := t.current.Load()
	request = request.Clone(request.Context())
	request.URL.Host = pool.server.Host
	request.Host = "" // the Host header then comes from the URL
	return pool.transport.RoundTrip(request)
}

// connectionPool holds the connections that were opened with one kubeconfig.
type connectionPool struct {
	kubeconfig string
	server     *url.URL
	transport  *http.Transport
	// dialer keeps track of the connections, so that even those in use can be closed.
	dialer *connrotation.Dialer
}

func newConnectionPool(content []byte) (*connectionPool, error) {
	config, err := kubeconfig.Parse(content)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	server, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}

	dialer := connrotation.NewDialer((&net.Dialer{Timeout: dialTimeout}).DialContext)
	transport := utilnet.SetTransportDefaults(&http.Transport{
		TLSClientConfig: tlsConfig,
		DialContext:     dialer.DialContext,
		Proxy:           config.Proxy,
	})
	return &connectionPool{kubeconfig: string(content), server: server, transport: transport, dialer: dialer}, nil
}
