package console

import (
	"context"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/muster-k8s/muster/api"
)

// policy allows the page its own files, and no way to turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Loopback returns the address that --listen names, unless another machine
// could reach it. It asks no resolver, whose answer could be anything.
func Loopback(listen string) (netip.AddrPort, error) {
	literal := listen
	if port, ok := strings.CutPrefix(listen, "localhost:"); ok {
		literal = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(literal)
	if err != nil || !address.Addr().IsLoopback() {
		return netip.AddrPort{}, api.Errorf(api.CodeInvalid, "--listen: %.70q is not a loopback address and a port, such as 127.0.0.1:7444", listen).
			WithHint("the console acts with your credentials, and has no TLS; from another machine, use `ssh -L 7444:127.0.0.1:7444`")
	}
	return address, nil
}

// guard turns away what other sites can make a browser send.
func (c *Console) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		switch {
		case !c.isOwnHost(r.Host):
			fail(w, api.Errorf(api.CodeForbidden, "the console answers only as %s", c.listener.Addr()).
				WithHint("a tunnel needs the same port at both ends"))
		case !fromOwnPage(r):
			fail(w, api.Errorf(api.CodeForbidden, "the console answers only its own page"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost is false for a site that has pointed its own name at loopback.
func (c *Console) isOwnHost(host string) bool {
	if _, _, err := net.SplitHostPort(host); err != nil {
		host += ":80"
	}
	own := c.listener.Addr().String()
	_, port, _ := net.SplitHostPort(own) // a listener's address has one
	return host == own || host == "localhost:"+port
}

// fromOwnPage allows for browsers sending no Origin when a page reads from its own.
func fromOwnPage(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	return origin == "http://"+r.Host || origin == "" && r.Method == http.MethodGet
}

type sessionRequest struct {
	Code string `json:"code"`
}

type sessionResponse struct {
	Session string `json:"session"`
}

func (c *Console) openSession(_ context.Context, request sessionRequest) (*sessionResponse, error) {
	if !same(request.Code, c.code) {
		return nil, noSession("this is not the address that `muster ui` printed")
	}
	if c.spent.Swap(true) {
		return nil, noSession("this address has been used, and works only once")
	}
	return &sessionResponse{c.session}, nil
}

// inSession wants the session in a header. A cookie would also be sent to
// every other port of this host, whoever listens there.
func (c *Console) inSession(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !same(r.Header.Get("Authorization"), "Bearer "+c.session) {
			fail(w, noSession("this tab has no session"))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// codeNoSession tells the page that trying again is of no use.
const codeNoSession api.Code = "no_session"

func noSession(why string) error {
	return api.Errorf(codeNoSession, "%s", why).WithHint("start `muster ui` anew, and open the address that it prints")
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
