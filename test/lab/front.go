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

// Front is a reverse proxy in front of a real service. It can answer chosen requests with an error.
type Front struct {
	URL string

	mu      sync.Mutex
	status  int
	fails   func(*http.Request) bool
	refused int
}

// Fail makes the proxy answer with status whenever fails returns true. Calls of fails are never concurrent.
// If fails is nil, the proxy forwards every request.
func (f *Front) Fail(status int, fails func(*http.Request) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status, f.fails, f.refused = status, fails, 0
}

// Refused returns how many requests the proxy has failed since the last call of [Front.Fail].
func (f *Front) Refused() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refused
}

// injectedStatus returns the status to fail a request with, or 0 if the request is to be forwarded.
func (f *Front) injectedStatus(r *http.Request) (status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fails == nil || !f.fails(r) {
		return 0
	}
	f.refused++
	return f.status
}

func (f *Front) serve(t T, listener net.Listener, upstream *rest.Config) {
	t.Helper()
	target, err := url.Parse(upstream.Host)
	check(t, err)
	transport, err := rest.TransportFor(upstream)
	check(t, err)

	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
	}
	handle := func(w http.ResponseWriter, r *http.Request) {
		if status := f.injectedStatus(r); status != 0 {
			http.Error(w, fmt.Sprint("the front says ", status), status)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}

	server := &http.Server{ReadHeaderTimeout: Timeout, ErrorLog: quiet, Handler: http.HandlerFunc(handle)}
	go func() { _ = server.Serve(listener) }() // Serve returns when the test ends.
	t.Cleanup(func() { check(t, server.Close()) })
}

// StartFront starts a proxy in front of Vault. Clients reach the proxy without TLS.
func (v *Vault) StartFront(t T) *Front {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:"+FreePort(t))
	check(t, err)
	f := &Front{URL: "http://" + listener.Addr().String()}
	f.serve(t, listener, &rest.Config{Host: v.URL, TLSClientConfig: rest.TLSClientConfig{CAFile: v.CAFile}})
	return f
}

// StartFront starts a proxy in front of the API server, and restarts an installed muster server so that it uses the
// proxy. The muster server keeps the rights that it had.
func (c *Cluster) StartFront(t T, m *Muster) *Front {
	t.Helper()
	kubeconfig := filepath.Join(m.DataDir, "kubeconfig")
	upstream, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(t, err)

	cert, err := tls.LoadX509KeyPair(c.PKI("apiserver.crt"), c.PKI("apiserver.key"))
	check(t, err)
	config := &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert}}
	listener, err := tls.Listen("tcp", net.JoinHostPort(c.host, FreePort(t)), config)
	check(t, err)
	f := &Front{URL: "https://" + listener.Addr().String()}
	f.serve(t, listener, upstream)

	WriteFile(t, kubeconfig, strings.ReplaceAll(ReadFile(t, kubeconfig), upstream.Host, f.URL))
	m.Restart(t)
	return f
}
