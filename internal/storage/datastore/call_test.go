package datastore

import (
	"context"
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster-k8s/muster/test/must"
)

func TestWriteIsSentAgainOnlyIfItWasRejectedUnprocessed(t *testing.T) {
	clientDeadline := status.FromContextError(context.DeadlineExceeded).Err()
	memberDeadline := status.Error(codes.Unknown, context.DeadlineExceeded.Error())
	for name, c := range map[string]struct {
		answer      error
		tries       int
		unavailable bool
	}{
		"no leader":                      {answer: rpctypes.ErrGRPCNoLeader, tries: 2},
		"a learner":                      {answer: rpctypes.ErrGRPCNotSupportedForLearner, tries: 2},
		"overloaded":                     {answer: rpctypes.ErrGRPCRequestTooManyRequests, tries: 2},
		"etcd's own timeout":             {answer: rpctypes.ErrGRPCTimeout, tries: 1, unavailable: true},
		"the deadline, seen here":        {answer: clientDeadline, tries: 1, unavailable: true},
		"the deadline, seen by etcd 3.4": {answer: memberDeadline, tries: 1, unavailable: true},
		"forbidden":                      {answer: rpctypes.ErrGRPCPermissionDenied, tries: 1},
	} {
		t.Run(name, func(t *testing.T) {
			tries := 0
			invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
				tries++
				if tries == 1 {
					return c.answer
				}
				return nil
			}
			err := callWithRetries(t.Context(), "/etcdserverpb.KV/Txn", nil, nil, nil, invoke)
			must.Equal(t, "tries", tries, c.tries)
			must.Equal(t, "succeeded", err == nil, c.tries == 2)
			must.Equal(t, "unavailable", errors.Is(err, ErrUnavailable), c.unavailable)
		})
	}
}
