package e2e

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/internal/integration/controlplane/etcdrecord"
	kubeconfigs "github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/kvproxy"
	"github.com/muster-k8s/muster/test/must"
)

const recordToken = "the-token-of-this-cluster"

func recordSync(t testing.TB, url, layout, dir string) lab.Command {
	return lab.Cmd("muster", "controlplane", "sync", "--datastore", url, "--layout", layout, "--dir", dir,
		"--token-file", tempFile(t, recordToken+"\n"))
}

// treeOf returns the name, mode and content of each file under dir.
func treeOf(t testing.TB, dir string) string {
	var tree strings.Builder
	must.Do(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			fmt.Fprintln(&tree, path, must.Get(entry.Info()).Mode(), lab.ReadFile(t, filepath.Join(dir, path)))
		}
		return err
	}))
	return tree.String()
}

// syncTogether starts n syncs at once. It checks that exactly one creates the record and that all of them
// end with the same files. It returns those files in the form of treeOf.
func syncTogether(t *testing.T, n int, url, layout string) string {
	syncs := map[string]*lab.Process{}
	for range n {
		dir := t.TempDir()
		syncs[dir] = recordSync(t, url, layout, dir).Start(t)
	}
	trees, creators, tree := map[string]bool{}, 0, ""
	for dir, sync := range syncs {
		must.Equal(t, "exit status", sync.Wait(t), 0)
		tree = treeOf(t, dir)
		trees[tree] = true
		creators += strings.Count(sync.Log(), "created the record")
	}
	must.Equal(t, "sets of files", len(trees), 1)
	must.Equal(t, "creators", creators, 1)
	must.Contain(t, tree, "ca.key -rw------- -----BEGIN")
	return tree
}

func TestEightSyncsEndWithIdenticalFiles(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	for _, layout := range []string{"kubeadm", "k3s"} {
		run := func(name string, test func(t *testing.T, etcd string)) {
			t.Run(layout+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(t, lab.StartEtcd(t))
			})
		}
		// holder returns a sync that has the lock. The proxy delays the transaction that writes its record.
		holder := func(t *testing.T, etcd, dir string) (*lab.Process, *kvproxy.Hold) {
			url, hold := kvproxy.StartHolding(t, etcd, kvproxy.NoLock)
			sync := recordSync(t, url, layout, dir).Start(t)
			hold.Await(t)
			return sync, hold
		}
		run("together", func(t *testing.T, etcd string) { syncTogether(t, 8, etcd, layout) })
		run("holder killed", func(t *testing.T, etcd string) {
			dir := t.TempDir()
			sync, hold := holder(t, etcd, dir)
			sync.Stop(t, syscall.SIGKILL)
			tree := syncTogether(t, 7, etcd, layout)
			must.Equal(t, "etcd accepted the delayed record", hold.Release(), false)
			must.Equal(t, "files of the killed sync", treeOf(t, dir), "")
			recordSync(t, etcd, layout, dir).Run(t)
			must.Equal(t, "the same files", treeOf(t, dir) == tree, true)
		})
		run("holder paused", func(t *testing.T, etcd string) {
			dir := t.TempDir()
			sync, hold := holder(t, etcd, dir)
			sync.Signal(t, syscall.SIGSTOP)
			tree := syncTogether(t, 7, etcd, layout)
			must.Equal(t, "etcd accepted the delayed record", hold.Release(), false)
			must.Equal(t, "exit status", sync.Stop(t, syscall.SIGCONT), 0)
			must.Equal(t, "the same files", treeOf(t, dir) == tree, true)
		})
	}
}

func TestAPIServersOfTwoSyncedDirectoriesAcceptEachOthersCredentials(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	etcd := lab.StartEtcd(t)
	server := func() *lab.Cluster {
		dir := t.TempDir()
		sync := recordSync(t, etcd, "kubeadm", filepath.Join(dir, "pki"))
		sync.Run(t)
		c := lab.NewClusterIn(t, dir)
		must.Equal(t, "a sync after kubeadm's", sync.Run(t), c.PKI("")+" matches the record")
		return c
	}
	a, b := server(), server()
	a.StartAPIServer(t)
	b.StartAPIServerBeside(t, a)
	a.Kubectl("create", "serviceaccount", "robot").Run(t)
	for from, to := range map[*lab.Cluster]*lab.Cluster{a: b, b: a} {
		from.Kubectl("--server", to.URL, "auth", "whoami").Await(t, "kubernetes-super-admin")
		token := from.Kubectl("create", "token", "robot").Run(t)
		bearer := kubeconfigs.Config{Server: to.URL, CAs: lab.ReadFile(t, from.CACert), Token: token}
		bearerFile := tempFile(t, string(must.Get(bearer.Encode())))
		to.KubectlAs(bearerFile, "auth", "whoami").Await(t, "system:serviceaccount:default:robot")
	}
}

func TestSyncSharesTheFilesThatKubeadmMade(t *testing.T) {
	lab.Need(t, "etcd", "kubeadm")
	t.Parallel()
	etcd, c, dir := lab.StartEtcd(t), lab.NewCluster(t), t.TempDir()
	var synced etcdrecord.Synced
	must.Do(json.Unmarshal([]byte(recordSync(t, etcd, "kubeadm", c.PKI("")).With("-o", "json").Run(t)), &synced))
	outcome := fmt.Sprint(synced.Created, len(synced.Uploaded), len(synced.Generated))
	must.Equal(t, "created, uploaded, generated", outcome, "true 8 0")
	sync := recordSync(t, etcd, "kubeadm", dir)
	sync.Run(t)
	must.Equal(t, "the same key", lab.ReadFile(t, dir+"/ca.key") == lab.ReadFile(t, c.CAKey), true)

	fails(t, sync.With("--dir", c.CACert), 2, "not a directory")
	lab.WriteFile(t, dir+"/etcd/ca.crt", "another")
	fails(t, sync, 2, "etcd/ca.crt", "--prefer record")
	must.Contain(t, sync.With("--prefer", "record").Run(t), dir+"/muster-backup/")
}

func TestSyncWaitsForALearnerToBePromoted(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	client := must.Get(datastore.Config{URLs: []string{lab.StartEtcd(t)}}.Dial())
	defer client.Close()
	clients, peers := "http://127.0.0.1:"+lab.FreePort(t), "http://127.0.0.1:"+lab.FreePort(t)
	voter := must.Get(client.MemberList(t.Context())).Members[0]
	learner := must.Get(client.MemberAddAsLearner(t.Context(), []string{peers})).Member
	lab.Cmd("etcd", "--name", "learner", "--data-dir", t.TempDir(),
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster-state", "existing",
		"--initial-cluster", voter.Name+"="+voter.PeerURLs[0]+",learner="+peers,
	).Start(t).AwaitLog(t, "ready to serve client requests")

	sync := recordSync(t, clients, "kubeadm", t.TempDir()).Start(t)
	sync.AwaitLog(t, "not supported for learner")
	lab.Await(t, "the promotion", func() error {
		_, err := client.MemberPromote(t.Context(), learner.ID)
		return err
	})
	must.Equal(t, "exit status", sync.Wait(t), 0)
}

func TestSyncWaitsForEtcdToHaveALeader(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	etcd := lab.StartEtcdCluster(t, 2, "http")
	etcd.Members[1].Stop(t, syscall.SIGKILL)
	command := recordSync(t, etcd.Members[0].URL, "kubeadm", t.TempDir())
	sync := command.Start(t)
	sync.AwaitLog(t, "waiting: the datastore is unavailable: etcdserver: no leader")
	fails(t, command.With("--timeout", "1s"), 4, "timed out after 1s", "hint: check --datastore")
	etcd.Members[1].Start(t)
	must.Equal(t, "exit status", sync.Wait(t), 0)
}

func TestSyncReachesEtcdWithAClientCertificate(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	factory := lab.NewFactory(t)
	ca, client := tempFile(t, factory.Root), factory.Device(t, "client")
	serving := factory.Device(t, "etcd", func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)} })
	etcd := lab.StartEtcdCluster(t, 1, "https",
		"--cert-file", serving, "--key-file", serving, "--client-cert-auth", "--trusted-ca-file", ca)
	sync := recordSync(t, etcd.URLs(), "kubeadm", t.TempDir()).With("--datastore-ca", ca)
	fails(t, sync.With("--timeout", "1s"), 4, "unavailable")
	must.Contain(t, sync.With("--datastore-cert", client, "--datastore-key", client).Run(t), "created the record")
}

func TestRotatedTokenOpensTheRecordAndTheOldOneIsRefused(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	const next = "the-token-from-now-on"
	common, dir := []string{"--datastore", lab.StartEtcd(t), "--layout", "k3s"}, t.TempDir()
	sync := lab.Cmd("muster", "controlplane", "sync", "--dir", dir).With(common...)
	fails(t, sync, 2, dir+"/token")
	fails(t, sync.With("--token-file", tempFile(t, "\n")), 2, "is empty")
	fails(t, sync.With("--layout", "kubeadm"), 2, "--token-file is missing")
	token := lab.WriteFile(t, dir+"/token", "K10"+strings.Repeat("0", 64)+"::server:"+recordToken+"\r\n")
	sync.Run(t)

	rotate := lab.Cmd("muster", "controlplane", "rotate-token", "--token-file", token).With(common...)
	fails(t, rotate, 2, "--new-token-file is missing")
	fails(t, rotate.With("--new-token-file", tempFile(t, recordToken)), 2, "the same")
	rotate = rotate.With("--new-token-file", tempFile(t, next))
	must.Contain(t, rotate.Run(t), "now under the new token")
	must.Contain(t, rotate.Run(t), "already")
	fails(t, sync, 2, "the token is wrong")
	lab.WriteFile(t, token, next)
	must.Equal(t, "output", sync.Run(t), dir+" matches the record")
}
