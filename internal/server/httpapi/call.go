package httpapi

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/wire/relay"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Call is one authenticated request.
type Call struct {
	*http.Request
	// Key is the key that the caller proved in the TLS handshake.
	Key api.KeyID
	// Actor is an administrator's name in the audit log. It is empty for any other caller.
	Actor string
	// Administrator is set if the caller is an administrator.
	Administrator api.Administrator

	body     []byte
	conn     *throttle.Conn
	response http.ResponseWriter
	// turn is the call's place among the requests that are being served. It is nil for a call that skips the queue.
	turn *throttle.Request
	// answered is set once the handler has written its own answer.
	answered bool
	// upgraded is set once the handler has taken over the connection.
	upgraded bool
	// quiet keeps the call's error out of the log, because such errors come in large numbers.
	quiet bool
}

func newCall(response http.ResponseWriter, request *http.Request) *Call {
	conn := throttle.ConnOf(request.Context())

	// net/http notes the address before it reads anything, so behind a load balancer it has the load balancer's.
	from := conn.RemoteAddr().String()
	request = request.WithContext(audit.WithCaller(request.Context(), from))
	request.RemoteAddr = from
	return &Call{Request: request, conn: conn, response: response}
}

func (c *Call) byAdmin() bool { return c.Actor != "" }

// memberCaller describes an agent's request for a link or for the bundle.
func (c *Call) memberCaller() authz.Caller {
	caller := authz.CallerIn(c.Context(), c.Key)
	caller.Proof = api.SyncProofIn(c.URL.Query())
	return caller
}

// source is the address that the caller's failures count against. Only the relay vouches for the address of a relayed
// caller, so that address is counted separately for each relay.
func (c *Call) source() string {
	if local := c.conn.LocalAddr(); local.Network() == relay.Network {
		return c.conn.Source() + " via " + local.String()
	}
	return c.conn.Source()
}

// Pin returns the pin of the root under which the caller's connection was opened. The caller trusts that pin.
func (c *Call) Pin() api.Pin { return identity.PinOf(c.Context()) }

// trustedPins returns the pins that an agent has reported. An agent of an earlier release reports none, and has one.
func (c *Call) trustedPins(reported []api.Pin) []api.Pin {
	if len(reported) == 0 {
		return []api.Pin{c.Pin()}
	}
	return reported
}

// checkRoot refuses a new request on a connection whose root is no longer served, and ends that connection.
func (c *Call) checkRoot() error {
	if !identity.RootIsDropped(c.Context()) {
		return nil
	}
	c.response.Header().Set("Connection", "close")
	return api.Errorf(api.CodeUnavailable, "the connection was opened under the pin %s, which is no longer served",
		c.Pin()).WithHint("try again")
}

func (c *Call) readBody() (err error) {
	c.body, err = io.ReadAll(io.LimitReader(c.Body, api.MaxRequestBytes+1))
	if err != nil {
		c.quiet = true
		return api.Errorf(api.CodeUnavailable, "the request was cut short")
	}
	if len(c.body) > api.MaxRequestBytes {
		return transport.TooLarge()
	}
	return nil
}

func (c *Call) writeJSON(status int, body []byte) {
	release := c.conn.ChargeResponse(len(body))
	defer release()

	c.response.Header().Set("Content-Type", "application/json")
	c.response.WriteHeader(status)
	// A caller that has disconnected will ask again.
	_, _ = c.response.Write(body) //nolint:gosec // The body is JSON, and the header says so.
}

// Upgrade takes over the connection, which from then on speaks the given protocol. The connection is closed if its root
// is retired.
func (c *Call) Upgrade(protocol string) (*tls.Conn, error) {
	if !strings.EqualFold(c.Header.Get("Upgrade"), protocol) {
		return nil, api.Errorf(api.CodeInvalid, "this route needs the header Upgrade: %s", protocol)
	}

	// Hijack before answering. Otherwise net/http could consume the first byte that the caller sends next.
	conn, _, err := http.NewResponseController(c.response).Hijack()
	c.answered = true
	if err != nil {
		return nil, err
	}
	c.upgraded = true
	identity.CloseWithRoot(c.Context(), c.conn)

	answer := "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + protocol + "\r\n\r\n"
	if _, err := io.WriteString(conn, answer); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn.(*tls.Conn), nil
}

// ResponseHeader returns the header that the response will have, unless the connection is upgraded.
func (c *Call) ResponseHeader() http.Header { return c.response.Header() }

// SetWriteDeadline replaces the usual time limit for sending the answer.
func (c *Call) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(c.response).SetWriteDeadline(deadline)
}

// SendFile answers with the whole content of a file, in place of JSON.
func (c *Call) SendFile(file io.ReadSeeker) {
	c.answered = true
	c.response.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(c.response, c.Request, "", time.Time{}, file)
}
