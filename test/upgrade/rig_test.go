// Package upgrade tests that this version works with the data of earlier versions, and beside later versions.
//
// testdata has one directory for each stored format, which the version of that time wrote. earlier_test.go runs the
// current server and agent on copies of that data. later_test.go imitates the data and messages of a later version.
package upgrade

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/integration/controlplane/etcdrecord"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/must"
)

// old is a private copy of one format's data, and a clock that starts when that was made.
type old struct {
	*testing.T
	dir   string
	ahead time.Duration
	// address is that of the running server.
	address string
}

func load(t *testing.T, format string) *old {
	o := &old{T: t, dir: t.TempDir()}
	// git keeps no mode, so the copy gets the one that muster gave.
	for path, content := range filesIn(t, filepath.Join("testdata", format)) {
		lab.WriteFile(t, o.path(path), content)
	}
	o.ahead = time.Until(must.Get(time.Parse(time.RFC3339, o.line("made-at"))).Add(time.Minute))
	return o
}

func eachFormat(t *testing.T, test func(*old)) {
	formats := must.Get(fs.Glob(os.DirFS("testdata"), "format-*"))
	must.Equal(t, "there is data", len(formats) > 0, true)
	for _, format := range formats {
		t.Run(format, func(t *testing.T) { test(load(t, format)) })
	}
}

func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must.Do(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = lab.ReadFile(t, filepath.Join(dir, path))
		}
		return err
	}))
	return files
}

func (o *old) path(file string) string { return filepath.Join(o.dir, file) }

func (o *old) line(file string) string { return strings.TrimSpace(lab.ReadFile(o, o.path(file))) }

func (o *old) now() time.Time { return time.Now().Add(o.ahead) }

func (o *old) serverConfig(dataDir string) server.Config {
	return server.Config{
		DataDir: o.path(dataDir), TokenFile: o.path("server/token"),
		Listen: "127.0.0.1:0", KubeServer: "https://api.example:6443",
		Now: o.now, Log: slog.New(slog.DiscardHandler),
	}
}

// serve runs a server until the test ends, and returns a client with the old admin.yaml.
func (o *old) serve(dataDir string) *client.Client {
	lab.WriteFile(o, o.path("admin.yaml"), o.line("server/admin.yaml")) // The server rewrites its own copy.
	s := must.Get(server.Open(o.Context(), o.serverConfig(dataDir)))
	ctx, cancel := context.WithCancel(o.Context())
	var serving sync.WaitGroup
	serving.Go(func() { must.Do(s.Serve(ctx)) })
	o.Cleanup(func() {
		cancel()
		serving.Wait()
		must.Do(s.Close())
	})
	o.address = must.Get(client.ReadCredentials(o.path(dataDir + "/admin.yaml"))).Addresses[0]
	return o.client("admin.yaml")
}

func (o *old) credentials(file string) client.Credentials {
	credentials := must.Get(client.ReadCredentials(o.path(file)))
	credentials.Addresses = []string{o.address}
	return credentials
}

func (o *old) client(file string) *client.Client {
	c := must.Get(client.New(o.credentials(file)))
	o.Cleanup(c.Close)
	return c
}

func (o *old) agentConfig(stateDir string, ticket *api.Ticket, name string) agent.Config {
	config := fleet.Once(o.path(stateDir), ticket, name)
	config.Network.Servers, config.Machine.Now = []string{o.address}, o.now
	return config
}

// member is the agent of the old state directory, with no ticket.
func (o *old) member() agent.Config { return o.agentConfig("agent", nil, "") }

// newMachine is the agent of a machine that has the old ticket.
func (o *old) newMachine() agent.Config {
	return o.agentConfig("newcomer", new(must.Get(api.ParseTicket(o.line("ticket")))), "newcomer")
}

// etcdWith starts an etcd that holds kubeadm's record.
func (o *old) etcdWith(record string) *clientv3.Client {
	lab.Need(o, "etcd")
	etcd := must.Get(datastore.Config{URLs: []string{lab.StartEtcd(o)}}.Dial())
	o.Cleanup(func() { _ = etcd.Close() })
	must.Get(etcd.Put(o.Context(), "/muster-controlplane/kubeadm", record))
	return etcd
}

// syncControlPlane has the files written to pki.
func (o *old) syncControlPlane(etcd clientv3.KV) error {
	layout := must.Get(controlplane.LayoutNamed("kubeadm"))
	record := etcdrecord.Record{KV: etcd, Layout: layout, Timeout: lab.Timeout, Note: o.Logf}
	token := must.Get(etcdrecord.ReadToken(layout, o.path("controlplane/token")))
	_, err := record.Sync(o.Context(), token, o.path("pki"), "")
	return err
}
