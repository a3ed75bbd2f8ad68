package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/internal/storage/datastore"
)

// defaultAuthorization is the same as kubeadm's --authorization-mode=Node,RBAC, in a file that the API server reloads.
const defaultAuthorization = `apiVersion: apiserver.config.k8s.io/v1beta1
kind: AuthorizationConfiguration
authorizers:
- {type: Node, name: node}
- {type: RBAC, name: rbac}
`

// sharedClusterCount is how many shared clusters there are. A test may need two, and then one is left for the others.
const sharedClusterCount = 3

// idleClusters holds the shared clusters that no test is using. Each is started by the first test that takes it.
var idleClusters = func() chan *sharedCluster {
	idle := make(chan *sharedCluster, sharedClusterCount)
	for range sharedClusterCount {
		idle <- new(sharedCluster)
	}
	return idle
}()

// SharedCluster returns a running control plane that earlier tests may have used. It waits until one is free.
//
// Tests use a shared cluster one at a time. When a test ends, every object that it created is deleted, and muster's
// webhook is removed. So a test may use any names, list all objects of a kind, and give its server any rights.
//
// Call SharedCluster before starting a server or a node, so that those have stopped before the cluster is reset. Do
// not change the cluster's files, or the objects that it starts with. A test that must do so, or that must restart the
// API server or the controller manager, needs its own cluster from [NewCluster] or [StartCluster].
func SharedCluster(t T) *Cluster {
	t.Helper()
	s := takeCluster()
	s.T = t
	t.Cleanup(func() {
		defer s.release()
		if !t.Failed() {
			s.reset()
		}
	})
	if s.cluster == nil {
		s.start()
	}
	return s.cluster
}

func takeCluster() *sharedCluster {
	select {
	case s := <-idleClusters:
		return s
	case <-time.After(Timeout):
		// The tests that hold the clusters may have parallel subtests, which cannot start while waiting tests take
		// up all of -parallel. An extra cluster ends that deadlock.
		return new(sharedCluster)
	}
}

// sharedCluster is the [T] that a shared cluster is started with. It reports failures to the test that is using the
// cluster, but keeps the cluster's files and processes when that test ends. [Main] removes them at the end of the run.
type sharedCluster struct {
	T
	cleanups []func()

	cluster *Cluster
	// startRevision is etcd's revision before the first test.
	startRevision int64
}

func (s *sharedCluster) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *sharedCluster) TempDir() string {
	dir, err := os.MkdirTemp("", "shared-")
	check(s, err)
	s.Cleanup(func() { check(s, os.RemoveAll(dir)) })
	return dir
}

func (s *sharedCluster) start() {
	c := NewCluster(s)
	c.APIServerFlags = []string{"--authorization-config", WriteFile(s, c.authorizationFile(), defaultAuthorization)}
	c.StartAPIServer(s)
	c.StartController(s)
	c.shared = true

	s.withEtcd(c, func(ctx context.Context, etcd *clientv3.Client) {
		response, err := etcd.Get(ctx, "/")
		check(s, err)
		s.startRevision = response.Header.Revision
	})
	s.cluster = c
}

// release hands the cluster on to the next test.
func (s *sharedCluster) release() {
	// A failed test may have left the cluster in any state, so it is replaced. Stopping it also shows its logs.
	if s.Failed() {
		s.stop()
		s = new(sharedCluster)
	}
	select {
	case idleClusters <- s:
	default:
		s.stop() // This is an extra cluster from takeCluster.
	}
}

func (s *sharedCluster) stop() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// reset deletes the objects that tests have created. It deletes them in etcd, which covers every kind of object and
// does not wait for finalizers, or for a kubelet that has already stopped.
func (s *sharedCluster) reset() {
	c := s.cluster
	c.reloadAuthorization(s, defaultAuthorization)

	// A controller may create an object during one pass, such as the service account of a namespace.
	s.withEtcd(c, func(ctx context.Context, etcd *clientv3.Client) {
		for {
			created, err := etcd.Get(ctx, "/registry/",
				clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithMinCreateRev(s.startRevision+1))
			check(s, err)
			if len(created.Kvs) == 0 {
				return
			}
			for _, object := range created.Kvs {
				_, err := etcd.Delete(ctx, string(object.Key))
				check(s, err)
			}
		}
	})

	// A server's informer starts from the API server's cache, and a stale Node there would block that name.
	c.awaitResponse(s, "/api/v1/nodes?resourceVersion=0", `"items":[]`)
}

func (s *sharedCluster) withEtcd(c *Cluster, use func(context.Context, *clientv3.Client)) {
	etcd, err := datastore.Config{URLs: []string{c.etcd.URLs()}}.Dial()
	check(s, err)
	defer etcd.Close()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	use(ctx, etcd)
}

func (c *Cluster) authorizationFile() string { return filepath.Join(c.Dir, "authorization.yaml") }

// attachWebhook makes the running API server of a shared cluster ask the server's webhook.
func (c *Cluster) attachWebhook(t T, m *Muster) {
	t.Helper()
	for _, flag := range m.kubeSetup(t, t.TempDir()) {
		file, found := strings.CutPrefix(flag, "--authorization-config=")
		if !found {
			t.Fatalf("the API server of a shared cluster cannot be given %s; use lab.NewCluster instead", flag)
		}
		c.reloadAuthorization(t, ReadFile(t, file))
	}
}

// reloadAuthorization replaces a shared cluster's authorization configuration, and waits until it is in effect.
func (c *Cluster) reloadAuthorization(t T, config string) {
	t.Helper()
	if ReadFile(t, c.authorizationFile()) == config {
		return
	}
	before, err := c.authorizationReloads()
	check(t, err)
	WriteFile(t, c.authorizationFile(), config)
	Await(t, "the API server to reload its authorization configuration", func() error {
		now, err := c.authorizationReloads()
		if err == nil && now == before {
			return errors.New("the number of successful reloads has not changed")
		}
		return err
	})
}

// reloadCounter matches a line of the API server's metrics. The metric that has the hash of the loaded file would be
// more exact, but Kubernetes 1.32 does not have it.
var reloadCounter = regexp.MustCompile(
	`(?m)^apiserver_authorization_config_controller_automatic_reloads_total\{.*status="success".*$`)

// authorizationReloads returns the line that counts successful reloads, or "" if there has been none.
func (c *Cluster) authorizationReloads() (string, error) {
	metrics, err := c.get("/metrics")
	return reloadCounter.FindString(metrics), err
}

// mustOwn fails a test that tries to restart a part of a shared cluster.
func (c *Cluster) mustOwn(t T) {
	t.Helper()
	if c.shared {
		t.Fatalf("a test cannot restart a shared cluster; use lab.NewCluster instead")
	}
}
