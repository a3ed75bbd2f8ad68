package host

import (
	"errors"
	"syscall"
)

// WithSocket calls use with the file descriptor of a connection. It is for the Control function of a dialer or a
// listener.
func WithSocket(conn syscall.RawConn, use func(socket int) error) error {
	var useErr error
	err := conn.Control(func(socket uintptr) { useErr = use(int(socket)) })
	return errors.Join(err, useErr)
}
