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

// contentSecurityPolicy lets the page load only its own files. It also turns off the browser APIs that parse a string
// as HTML, so text that a member chose can never become markup.
const contentSecurityPolicy = "default-src 'none'; " +
	"script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// ParseLoopback parses the value of --listen, and refuses any address that another machine could reach. The only host
// name that it accepts is localhost. It does not use DNS, because DNS could return any address.
func ParseLoopback(listen string) (netip.AddrPort, error) {
	literal := listen
	if port, ok := strings.CutPrefix(listen, "localhost:"); ok {
		literal = "127.0.0.1:" + port
	}

	address, err := netip.ParseAddrPort(literal)
	if err != nil || !address.Addr().IsLoopback() {
		const problem = "--listen: %.70q is not a loopback address and a port, such as 127.0.0.1:7444"
		const hint = "the console acts with your credentials, and has no TLS; " +
			"from another machine, use `ssh -L 7444:127.0.0.1:7444`"
		return netip.AddrPort{}, api.Errorf(api.CodeInvalid, problem, listen).WithHint(hint)
	}
	return address, nil
}

// guard sets the security headers, and refuses the requests that another site could make a browser send.
func (c *Console) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")

		switch {
		case !c.isOwnHost(r.Host):
			writeError(w, api.Errorf(api.CodeForbidden, "the console accepts requests only for %s", c.listener.Addr()).
				WithHint("if you use an SSH tunnel, use the same port at both ends"))
		case !isSameOrigin(r):
			writeError(w, api.Errorf(api.CodeForbidden, "the console accepts requests only from its own page"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost reports whether a Host header names the console. This stops DNS rebinding, in which another site makes its
// own name resolve to the loopback address.
func (c *Console) isOwnHost(host string) bool {
	if _, _, err := net.SplitHostPort(host); err != nil {
		host += ":80" // A browser leaves out the default port.
	}

	own := c.listener.Addr().String()
	_, port, _ := net.SplitHostPort(own) // A listener's address always has a port.
	return host == own || host == "localhost:"+port
}

// isSameOrigin reports whether a request comes from the console's page. A browser sends no Origin header with a GET
// request to the page's own origin.
func isSameOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return r.Method == http.MethodGet
	}
	return origin == "http://"+r.Host
}

type sessionRequest struct {
	Code string `json:"code"`
}

type sessionResponse struct {
	Session string `json:"session"`
}

// openSession exchanges the one-time code for the session token.
func (c *Console) openSession(_ context.Context, request sessionRequest) (*sessionResponse, error) {
	if !constantTimeEqual(request.Code, c.code) {
		return nil, noSessionError("this is not the address that `muster ui` printed")
	}
	if c.codeUsed.Swap(true) {
		return nil, noSessionError("this address has already been used, and it works only once")
	}
	return &sessionResponse{Session: c.session}, nil
}

// requireSession refuses a request without the session token. The token is in a header and not in a cookie, because a
// browser would also send a cookie to every other port of this host, whichever program listens there.
func (c *Console) requireSession(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !constantTimeEqual(r.Header.Get("Authorization"), "Bearer "+c.session) {
			writeError(w, noSessionError("this tab has no session"))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// codeNoSession tells the page to stop polling, because no later request can succeed.
const codeNoSession api.Code = "no_session"

func noSessionError(message string) error {
	return api.Errorf(codeNoSession, "%s", message).
		WithHint("run `muster ui` again, and open the address that it prints")
}

func constantTimeEqual(a, b string) bool {
	return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1
}
