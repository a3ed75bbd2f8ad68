package lab

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Front is a proxy before a real service, which can answer with a failure in its place.
type Front struct {
	URL string

	mu      sync.Mutex
	status  int
	fails   func(*http.Request) bool
	refused int
}

// Fail answers with the status each request that fails picks, one at a time. With nil it picks none.
func (f *Front) Fail(status int, fails func(*http.Request) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status, f.fails, f.refused = status, fails, 0
}

// Refused counts the requests that were picked since the last Fail.
func (f *Front) Refused() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refused
}

func (f *Front) pick(r *http.Request) (status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fails == nil || !f.fails(r) {
		return 0
	}
	f.refused++
	return f.status
}

func (f *Front) serve(t T, listener net.Listener, behind *rest.Config) {
	t.Helper()
	target, err := url.Parse(behind.Host)
	check(t, err)
	transport, err := rest.TransportFor(behind)
	check(t, err)
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, FlushInterval: -1, ErrorLog: quiet}
	server := &http.Server{ReadHeaderTimeout: Patience, ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := f.pick(r); status != 0 {
			http.Error(w, fmt.Sprint("the front says ", status), status)
		} else {
			proxy.ServeHTTP(w, r)
		}
	})}
	go func() { _ = server.Serve(listener) }() // it ends with the test
	t.Cleanup(func() { check(t, server.Close()) })
}

// StartFront starts a front before Vault, without TLS.
func (v *Vault) StartFront(t T) *Front {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:"+FreePort(t))
	check(t, err)
	f := &Front{URL: "http://" + listener.Addr().String()}
	f.serve(t, listener, &rest.Config{Host: v.URL, TLSClientConfig: rest.TLSClientConfig{CAFile: v.CAFile}})
	return f
}

// StartFront starts a front before the API server, and restarts an installed server behind it, with the rights that it had.
func (c *Cluster) StartFront(t T, m *Muster) *Front {
	t.Helper()
	kubeconfig := filepath.Join(m.DataDir, "kubeconfig")
	behind, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(t, err)
	cert, err := tls.LoadX509KeyPair(c.PKI("apiserver.crt"), c.PKI("apiserver.key"))
	check(t, err)
	listener, err := tls.Listen("tcp", net.JoinHostPort(c.host, FreePort(t)), &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert}})
	check(t, err)
	f := &Front{URL: "https://" + listener.Addr().String()}
	f.serve(t, listener, behind)
	WriteFile(t, kubeconfig, strings.ReplaceAll(ReadFile(t, kubeconfig), behind.Host, f.URL))
	m.Restart(t)
	return f
}
