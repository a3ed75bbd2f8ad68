package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// CallTimeout is long enough for etcd to elect a leader.
const CallTimeout = 5 * time.Second

const retryPause = 50 * time.Millisecond

// ErrUnavailable is wrapped by the error of a call that may work later: no
// member was reached, or none had a leader. A write may have been applied.
var ErrUnavailable = errors.New("the datastore is unavailable")

// call stands in for the client's own retries, which send a write again after
// a timeout, and which report only that time ran out and not why. Each try goes
// to the next member.
func call(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), CallTimeout)
	defer cancel()
	for cause := ""; ; {
		err := invoke(bounded, method, request, reply, conn, options...)
		code, message := status.Code(err), status.Convert(err).Message()
		switch {
		case turnedAway(message), code == codes.Unavailable && strings.HasSuffix(method, "/Range"):
			cause = message
		case code == codes.Unavailable, timedOut(code, message):
			return fmt.Errorf("%w: %s", ErrUnavailable, cmp.Or(cause, message))
		default:
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-bounded.Done():
			return fmt.Errorf("%w: %s", ErrUnavailable, cause)
		}
	}
}

// turnedAway knows the answers that a member gives before it looks at a request.
func turnedAway(message string) bool {
	return message == rpctypes.ErrNoLeader.Error() || message == rpctypes.ErrTooManyRequests.Error() ||
		message == rpctypes.ErrorDesc(rpctypes.ErrGRPCNotSupportedForLearner)
}

// timedOut knows the call's deadline from either end. The member has it too,
// and if it notices first, etcd 3.4 says so without a code.
func timedOut(code codes.Code, message string) bool {
	return code == codes.DeadlineExceeded || code == codes.Unknown && message == context.DeadlineExceeded.Error()
}
