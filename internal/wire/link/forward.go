package link

import (
	"context"
	"errors"
	"net"
	"time"
)

const (
	// dialTimeout bounds [DialTCP].
	dialTimeout = 10 * time.Second
	// acceptRetry is the pause after a failed accept, for example when the process has no free file descriptors.
	acceptRetry = 100 * time.Millisecond
)

// DialTCP connects to the destination of a service. It gives up early enough for a [Handler] to send its refusal before
// the peer stops waiting.
func DialTCP(ctx context.Context, dialer net.Dialer, address string) (*net.TCPConn, error) {
	dialer.Timeout = dialTimeout
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// Forward accepts connections until the listener is closed. For each connection, it calls open and passes both
// connections to [Splice]. If open fails, Forward closes the accepted connection and calls onError.
//
// The listener's connections must implement [Conn].
func Forward(listener net.Listener, open func() (Conn, error), onError func(error)) {
	forward := func(conn net.Conn) error {
		destination, err := open()
		if err != nil {
			return err
		}
		Splice(conn.(Conn), destination)
		return nil
	}
	EachConn(listener, forward, onError)
}

// EachConn accepts connections until the listener is closed. It calls handle for each connection in a new goroutine,
// and closes the connection when handle returns. It passes the errors of the listener and of handle to onError.
func EachConn(listener net.Listener, handle func(net.Conn) error, onError func(error)) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			onError(err)
			time.Sleep(acceptRetry)
			continue
		}

		go func() {
			defer conn.Close()
			if err := handle(conn); err != nil {
				onError(err)
			}
		}()
	}
}
