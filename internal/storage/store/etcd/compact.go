package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// controlPlanePrefix is that of `muster controlplane sync`, whose record needs no history.
const controlPlanePrefix = "/muster-controlplane/"

// ErrNotAlone means that compaction is left to others.
var ErrNotAlone = errors.New("the etcd has others' keys too, so an API server or its --auto-compaction-retention must do that")

// Compact drops the history from before its last call, which etcd by default
// keeps until it is full. In an etcd that holds others' keys it does nothing:
// the history is theirs too, and an API server compacts it by itself.
func (s *Store) Compact(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	one := []clientv3.OpOption{clientv3.WithKeysOnly(), clientv3.WithLimit(1)}
	response, err := s.client.Txn(ctx).Then(
		clientv3.OpGet("\x00", append(one, clientv3.WithRange(controlPlanePrefix))...),
		clientv3.OpGet(clientv3.GetPrefixRangeEnd(controlPlanePrefix), append(one, clientv3.WithRange(Prefix))...),
		clientv3.OpGet(clientv3.GetPrefixRangeEnd(Prefix), append(one, clientv3.WithFromKey())...),
	).Commit()
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return ErrNotAlone // whoever confined muster to its prefix looks after the rest
	} else if err != nil {
		return err
	}
	for _, others := range response.Responses {
		if len(others.GetResponseRange().GetKvs()) > 0 {
			return ErrNotAlone
		}
	}
	revision := s.compactTo
	if s.compactTo = response.Header.Revision; revision == 0 {
		return nil
	}
	if _, err := s.client.Compact(ctx, revision); !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	return nil
}
