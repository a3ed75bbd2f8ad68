package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/muster-k8s/muster/internal/lib/proxyenv"
	"github.com/muster-k8s/muster/internal/lib/stagger"
)

const (
	// dialTimeout bounds the time to connect and to complete the handshake.
	dialTimeout = 10 * time.Second
	// headStart is how long a client waits for one address before it also tries the next address.
	headStart = 300 * time.Millisecond
)

// AlertUnknownServer is the TLS alert unrecognized_name. A relay sends it to a client whose server is not registered.
const AlertUnknownServer = 112

// AlertUntrustedProxyHeader is the TLS alert access_denied. A server sends it if the connection starts with a PROXY
// protocol header from an address that the server does not trust.
const AlertUntrustedProxyHeader = 49

// AlertRecord returns a TLS record with a fatal alert, for refusing a client before the handshake.
func AlertRecord(alert byte) []byte {
	const typeAlert, levelFatal = 21, 2
	return []byte{typeAlert, 3, 3, 0, 2, levelFatal, alert}
}

var errUntrustedProxyHeader = errors.New("it denied access, as a server does if an unknown load balancer sends a " +
	"PROXY protocol header: add the load balancer to the server's --proxy-protocol-from")

// ErrNotRegistered means that a relay has no server under any of the client's pins.
var ErrNotRegistered = errors.New("it is a relay at which this server is not registered: " +
	"check the server's --relay, and the relay's --allow-server")

// UnreachableError means that a client could not connect to any address. It holds one error for each address.
type UnreachableError []error

// Error implements error.
func (e UnreachableError) Error() string {
	reasons := make([]string, len(e))
	for i, err := range e {
		reasons[i] = err.Error()
	}
	return "cannot reach the muster server at " + strings.Join(reasons, "; at ")
}

// Unwrap returns the errors of all the addresses.
func (e UnreachableError) Unwrap() []error { return e }

// dialledConn is a connection, and the route on which it was made.
type dialledConn struct {
	*tls.Conn
	route route
	// trust is set once the connection is in use.
	trust *trust
	// quote is the value of the quote header for this connection, once a request has needed it.
	quote string
}

// Close implements [net.Conn].
func (c *dialledConn) Close() error {
	if c.trust != nil {
		c.trust.untrack(c)
	}
	return c.Conn.Close()
}

// dialAny returns a connection on the first route that completes the handshake. A route that does not answer delays the
// other routes only by headStart. There is one configuration for each pin that the client may ask for.
func dialAny(ctx context.Context, routes []route, configs []*tls.Config) (*dialledConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	dial := func(r route) (*dialledConn, error) {
		conn, err := r.askForEach(ctx, configs)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r, explainDialError(err))
		}
		return &dialledConn{Conn: conn, route: r}, nil
	}
	neverFinal := func(error) bool { return false }

	conn, errs := stagger.First(routes, headStart, dial, neverFinal)
	if conn == nil {
		return nil, UnreachableError(errs)
	}
	return conn, nil
}

// askForEach asks for one pin after the other. A server answers under its signing root if it does not serve the pin
// that was asked for, so only a relay makes a second attempt necessary.
func (r route) askForEach(ctx context.Context, configs []*tls.Config) (conn *tls.Conn, err error) {
	for _, config := range configs {
		conn, err = r.dialTLS(ctx, config)
		if !isAlert(err, AlertUnknownServer) {
			break
		}
	}
	return conn, err
}

func (r route) dialTLS(ctx context.Context, config *tls.Config) (*tls.Conn, error) {
	if r.shortcut == nil {
		return DialTLS(ctx, r.address, config)
	}

	conn, err := r.shortcut.Open()
	if err != nil {
		return nil, err
	}
	return handshake(ctx, conn, config)
}

// String names the route in an error.
func (r route) String() string {
	if r.shortcut != nil {
		return "the other end of the direct path"
	}
	return r.address
}

// explainDialError replaces the errors whose own messages would not help an operator.
func explainDialError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("no answer")
	}

	if isAlert(err, AlertUnknownServer) {
		return ErrNotRegistered
	}
	return err
}

// explainHandshakeError adds the likely cause to the errors that a load balancer in front of a server leads to.
func explainHandshakeError(err error) error {
	switch {
	case isAlert(err, AlertUntrustedProxyHeader):
		return errUntrustedProxyHeader
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("it closed the connection during the TLS handshake (%w): if this is a load balancer, "+
			"check that it reaches the server, and that it sends a PROXY protocol header only to a server with "+
			"--proxy-protocol-from", err)
	}
	return err
}

// isAlert reports whether the peer has sent the alert. crypto/tls reports an alert with an unexported type, so only the
// message can be compared.
func isAlert(err error, alert tls.AlertError) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Err.Error() == alert.Error()
}

// DialTLS connects to address and completes a TLS handshake. It honours HTTPS_PROXY and NO_PROXY.
func DialTLS(ctx context.Context, address string, config *tls.Config) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	conn, err := proxyenv.Dial(ctx, address)
	if err != nil {
		return nil, err
	}

	tlsConn, err := handshake(ctx, conn, config)
	if err == nil {
		return tlsConn, nil
	}

	err = explainHandshakeError(err)
	if hop, proxy, _ := proxyenv.FirstHop(address); proxy != nil {
		return nil, fmt.Errorf("through the proxy at %s: %w", hop, err)
	}
	return nil, err
}

// handshake completes a TLS handshake as the client. It closes the connection if it fails.
func handshake(ctx context.Context, conn net.Conn, config *tls.Config) (*tls.Conn, error) {
	tlsConn := tls.Client(conn, config)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tlsConn, nil
}
