package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// controlPlanePrefix starts the keys of `muster controlplane sync`. They need no history, so they do not prevent
// compaction.
const controlPlanePrefix = "/muster-controlplane/"

// ErrShared means that muster does not compact this etcd, because other programs may use it too.
var ErrShared = errors.New("the etcd also holds the keys of other programs, " +
	"so an API server or etcd's --auto-compaction-retention must compact it")

// Compact drops the history from before the previous call. By default, etcd keeps its history until it is full.
//
// Compaction affects every key of an etcd. If the etcd holds keys that are not muster's, Compact therefore does nothing
// and returns [ErrShared]. A Kubernetes API server compacts its etcd by itself.
func (s *Store) Compact(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()

	current, err := s.revisionIfUnshared(ctx)
	if err != nil {
		return err
	}
	previous := s.compactTo
	s.compactTo = current
	if previous == 0 {
		return nil
	}

	_, err = s.client.Compact(ctx, previous)
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

// revisionIfUnshared returns etcd's current revision, or [ErrShared] unless all of etcd's keys are muster's.
func (s *Store) revisionIfUnshared(ctx context.Context) (int64, error) {
	firstKey := func(start string, end clientv3.OpOption) clientv3.Op {
		return clientv3.OpGet(start, end, clientv3.WithKeysOnly(), clientv3.WithLimit(1))
	}

	// Look for one key before, between and after muster's two prefixes.
	response, err := s.client.Txn(ctx).Then(
		firstKey("\x00", clientv3.WithRange(controlPlanePrefix)),
		firstKey(clientv3.GetPrefixRangeEnd(controlPlanePrefix), clientv3.WithRange(Prefix)),
		firstKey(clientv3.GetPrefixRangeEnd(Prefix), clientv3.WithFromKey()),
	).Commit()
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		// The operator who confined muster to its prefix is responsible for the rest of the etcd.
		return 0, ErrShared
	}
	if err != nil {
		return 0, err
	}

	for _, found := range response.Responses {
		if len(found.GetResponseRange().GetKvs()) > 0 {
			return 0, ErrShared
		}
	}
	return response.Header.Revision, nil
}
