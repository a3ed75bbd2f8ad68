package cri

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/muster-k8s/muster/test/must"
)

// The end-to-end tests call a real containerd. These tests cover the answers that it does not give on demand.

func serve(t *testing.T, options ...grpc.ServerOption) Runtime {
	// A socket's path is limited to about 100 bytes, and t.TempDir puts the test's name in the path.
	dir := must.Get(os.MkdirTemp("", "cri %"))
	t.Cleanup(func() { must.Do(os.RemoveAll(dir)) })
	socket := filepath.Join(dir, "sock")

	server := grpc.NewServer(append(options, grpc.ForceServerCodec(codec{}))...)
	listener := must.Get(net.Listen("unix", socket))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return Runtime(socket)
}

func answering(response message) grpc.ServerOption {
	return grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(&response) })
}

// nested returns a message that has the value as its field 1.
func nested(value message) message {
	return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), value)
}

func TestOnlyARuntimeThatReportsRuntimeReadyIsReady(t *testing.T) {
	const isTrue, reason = "\x10\x01", "\x1a\x04Full"
	runtimeReady, networkReady := nested(message("RuntimeReady")), nested(message("NetworkReady"))
	check := func(conditions ...message) error {
		var status message
		for _, c := range conditions {
			status = append(status, nested(c)...)
		}
		return serve(t, answering(nested(status))).CheckReady(t.Context())
	}

	must.Do(check(networkReady, message(string(runtimeReady)+isTrue)))
	must.Fail(t, check(message(string(runtimeReady)+reason)), "", "not ready: Full")
	must.Fail(t, check(message(string(networkReady)+isTrue)), "", "does not report")
	must.Fail(t, check(message("\x0a\x7f")), "", "not a valid CRI message")
}

func TestMissingRuntimeIsToldFromOneWithoutTheCRI(t *testing.T) {
	err := Runtime(filepath.Join(t.TempDir(), "none")).CheckReady(t.Context())
	must.Equal(t, "no socket is unreachable", errors.Is(err, ErrUnreachable), true)

	err = serve(t).CheckReady(t.Context())
	must.Equal(t, "a server without the service does not serve the CRI", errors.Is(err, ErrNotServed), true)
}

func FuzzPodIDSurvivesAndNoAnswerPanics(f *testing.F) {
	f.Add([]byte("\x0a\x03\x0a\x01a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = decodeConditions(data)
		_, _ = decodePodIDs(data)

		ids := must.Get(decodePodIDs(nested(encodePodID(string(data)))))
		must.Equal(t, "ID", ids[0], string(data))
	})
}
