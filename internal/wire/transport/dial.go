package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/lib/stagger"
)

const (
	// dialTimeout bounds a connection and its handshake.
	dialTimeout = 10 * time.Second
	// headStart is how long one address is tried alone before the next joins in.
	headStart = 300 * time.Millisecond
)

// AlertUnknownServer is the TLS alert unrecognized_name, with which a relay turns a client away.
const AlertUnknownServer = 112

// UnreachableError holds why each of a server's addresses failed.
type UnreachableError []error

func (e UnreachableError) Error() string {
	reasons := make([]string, len(e))
	for i, err := range e {
		reasons[i] = err.Error()
	}
	return "cannot reach the muster server at " + strings.Join(reasons, "; at ")
}

func (e UnreachableError) Unwrap() []error { return e }

type dialled struct {
	net.Conn
	address string
}

// dial returns a connection to the first of the addresses to pass the
// handshake. One that is silent delays the others only by headStart.
func dial(ctx context.Context, addresses []string, config *tls.Config) (*dialled, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, failed := stagger.First(addresses, headStart, func(address string) (*dialled, error) {
		conn, err := dialOne(ctx, address, config)
		return &dialled{conn, address}, err
	}, func(error) bool { return false })
	if conn == nil {
		return nil, UnreachableError(failed)
	}
	return conn, nil
}

func dialOne(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	conn, err := DialTLS(ctx, address, config)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("no answer")
	} else if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Err.Error() == tls.AlertError(AlertUnknownServer).Error() {
		err = errors.New("it is a relay at which this server is not registered: check the server's --relay, and the relay's --allow-server")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return conn, nil
}
