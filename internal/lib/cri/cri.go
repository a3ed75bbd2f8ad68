// Package cri calls a container runtime through the Container Runtime Interface (CRI), as a kubelet does.
//
// muster needs only four calls, and a few fields of their messages. The generated client in k8s.io/cri-api would add
// every message of the interface to the binary, so message.go reads and writes those fields directly. The field
// numbers are those of runtime.v1, which is a stable API.
package cri

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const (
	queryTimeout = 10 * time.Second
	// removalTimeout is the kubelet's default limit for a call to the runtime.
	removalTimeout = 2 * time.Minute
	// maxResponseBytes is the kubelet's limit too.
	maxResponseBytes = 16 << 20
)

var (
	// ErrUnreachable means that no gRPC server answers at the socket.
	ErrUnreachable = errors.New("nothing answers")
	// ErrNotServed means that a gRPC server answers, but not to version 1 of the CRI.
	ErrNotServed = errors.New("the CRI is not served")
)

// Runtime is the path of a container runtime's Unix socket.
type Runtime string

// CheckReady returns an error unless the runtime reports that it can run containers. It ignores the state of the pod
// network, which is usually installed after a node has joined.
func (r Runtime) CheckReady(ctx context.Context) error {
	response, err := r.call(ctx, queryTimeout, "Status", nil)
	if err != nil {
		return err
	}
	conditions, err := decodeConditions(response)
	if err != nil {
		return err
	}

	for _, c := range conditions {
		if c.kind != "RuntimeReady" {
			continue
		}
		if !c.isTrue {
			return fmt.Errorf("it reports that it is not ready: %.100s: %.300s", c.reason, c.message)
		}
		return nil
	}
	return errors.New("it does not report whether it is ready")
}

// Pods returns the IDs of all pod sandboxes, including those that have stopped.
func (r Runtime) Pods(ctx context.Context) ([]string, error) {
	response, err := r.call(ctx, queryTimeout, "ListPodSandbox", nil)
	if err != nil {
		return nil, err
	}
	return decodePodIDs(response)
}

// RemovePod stops a pod sandbox, and removes it together with its containers.
func (r Runtime) RemovePod(ctx context.Context, id string) error {
	for _, method := range []string{"StopPodSandbox", "RemovePodSandbox"} {
		if _, err := r.call(ctx, removalTimeout, method, encodePodID(id)); err != nil {
			return fmt.Errorf("%s: %w", method, err)
		}
	}
	return nil
}

// call makes one call on a connection of its own.
func (r Runtime) call(ctx context.Context, timeout time.Duration, method string, request message) (message, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	// The path is not part of the target, because gRPC would parse it as a URL.
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", string(r))
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	var response message
	err = conn.Invoke(ctx, "/runtime.v1.RuntimeService/"+method, &request, &response,
		grpc.ForceCodec(codec{}), grpc.MaxCallRecvMsgSize(maxResponseBytes))

	switch status.Code(err) {
	case codes.OK:
		return response, nil
	case codes.Unavailable:
		return nil, ErrUnreachable
	case codes.Unimplemented:
		return nil, ErrNotServed
	default:
		return nil, errors.New(status.Convert(err).Message())
	}
}
