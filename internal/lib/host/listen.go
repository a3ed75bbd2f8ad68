package host

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/muster-k8s/muster/api"
)

// Resolve parses an address to listen on. flag is the name of the flag that gave the address, for use in the error.
func Resolve(flag, address string) (*net.TCPAddr, error) {
	_, port, _ := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil || portErr != nil {
		return nil, api.Errorf(api.CodeInvalid,
			"%s: %.70q is not an address: write HOST:PORT, or :PORT for every address of this machine", flag, address)
	}
	if resolved.IP == nil {
		resolved.IP = net.IPv6unspecified
	}
	return resolved, nil
}

// Listen opens a TCP listener on address. flag is the name of the flag that gave the address, for use in the error.
func Listen(flag, address string) (net.Listener, error) {
	if _, err := Resolve(flag, address); err != nil {
		return nil, err
	}

	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on %s: the address is already in use; "+
			"stop the program that is using the port, or choose another address with %s", address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	return listener, nil
}
