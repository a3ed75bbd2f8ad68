package etcd

import (
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func start(t *testing.T, size int) *lab.Etcd {
	lab.Need(t, "etcd")
	t.Parallel()
	return lab.StartEtcdCluster(t, size, "http")
}

func open(t *testing.T, urls string) *Store {
	s := New(must.Get(datastore.Config{URLs: strings.Split(urls, ",")}.Dial()))
	t.Cleanup(func() { must.Do(s.Close()) })
	return s
}

func put(t *testing.T, s *Store, key string) (revision store.Revision) {
	lab.Await(t, "a commit", func() (err error) {
		revision, err = s.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: key, Value: []byte("v")}}})
		return err
	})
	return revision
}

func TestConformance(t *testing.T) {
	urls := start(t, 1).URLs()
	storetest.Conformance(t, func(t *testing.T) store.Store {
		s := open(t, urls)
		must.Get(s.client.Delete(t.Context(), Prefix, clientv3.WithPrefix()))
		must.Get(s.client.Put(t.Context(), "/muster0", "another's"))
		return s
	})
}

func TestCallsStayLinearizableAndWatchesWholeWhileAMemberDies(t *testing.T) {
	e := start(t, 3)
	var stores []store.Store
	for range 6 {
		stores = append(stores, open(t, e.URLs()))
	}
	s := open(t, e.URLs())
	var watches []<-chan []store.Entry
	for _, s := range stores {
		watches = append(watches, s.Watch(t.Context(), "w/"))
	}
	leader := e.Leader(t)
	must.Do(storetest.Linearizable(t.Context(), func() { leader.Stop(t, syscall.SIGKILL) }, stores...))
	put(t, s, "w/after")
	for _, changes := range watches {
		must.Equal(t, "the change", (<-changes)[0].Key, "w/after")
	}
}

func TestWatchOutlastsALossOfQuorum(t *testing.T) {
	e := start(t, 2)
	s := open(t, e.Members[0].URL)
	changes := s.Watch(t.Context(), "")
	e.Members[1].Stop(t, syscall.SIGKILL)
	lab.Await(t, "the loss of the leader", func() error {
		_, err := s.Get(t.Context(), "k")
		if errors.Is(err, datastore.ErrUnavailable) && strings.Contains(err.Error(), "no leader") {
			return nil
		}
		return errors.Join(errors.New("the error does not say so"), err)
	})
	e.Members[1].Start(t)
	put(t, s, "k")
	must.Equal(t, "the change", (<-changes)[0].Key, "k")
}

func TestWatchThatACompactionOvertookIsClosed(t *testing.T) {
	s := open(t, start(t, 1).URLs())
	w := &watcher{changes: make(chan []store.Entry, 9), delivered: must.Get(s.revision(t.Context()))}
	put(t, s, "lost")
	put(t, s, "lost")
	must.Get(s.client.Compact(t.Context(), must.Get(s.revision(t.Context()))))
	if w.follow(t.Context(), s.client, Prefix) || len(w.changes) > 0 {
		t.Error("the watch would go on, with a gap")
	}
}

func TestWatcherThatFallsBehindIsClosed(t *testing.T) {
	s := open(t, start(t, 1).URLs())
	w := &watcher{changes: make(chan []store.Entry, 2), delivered: must.Get(s.revision(t.Context()))}
	for i := range 3 {
		put(t, s, strconv.Itoa(i))
	}
	if w.follow(t.Context(), s.client, Prefix) || len(w.changes) != 2 {
		t.Errorf("the watch would go on after %d changes", len(w.changes))
	}
}

func TestHistoryIsCompactedOnlyInAnEtcdOfMustersOwn(t *testing.T) {
	s := open(t, start(t, 1).URLs())
	must.Get(s.client.Put(t.Context(), controlPlanePrefix+"kubeadm", "v"))
	compact := func() {
		if err := s.Compact(t.Context()); !errors.Is(err, ErrShared) {
			must.Do(err)
		}
	}
	compacts := func() bool {
		old := must.Get(s.revision(t.Context()))
		put(t, s, "k")
		compact()
		must.Get(s.client.Get(t.Context(), "k", clientv3.WithRev(old))) // the last interval stays
		compact()
		compact()
		_, err := s.client.Get(t.Context(), "k", clientv3.WithRev(old))
		return errors.Is(err, rpctypes.ErrCompacted)
	}
	for _, other := range []string{"/a", "/registry/pods/a"} {
		must.Get(s.client.Put(t.Context(), other, "v"))
		must.Equal(t, "compacted beside "+other, compacts(), false)
		must.Get(s.client.Delete(t.Context(), other))
	}
	must.Equal(t, "compacted alone", compacts(), true)
}
