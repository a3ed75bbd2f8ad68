package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/etcd"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/must"
)

func openEtcd(t testing.TB, urls string) store.Store {
	s := etcd.New(must.Get(datastore.Config{URLs: strings.Split(urls, ",")}.Dial()))
	t.Cleanup(func() { must.Do(s.Close()) })
	return s
}

// awaitLeader waits until one of the running servers reports that it is the leader.
func awaitLeader(t *testing.T, servers ...*lab.Muster) (leader *lab.Muster) {
	t.Helper()
	lab.Await(t, "a leader", func() error {
		for _, m := range servers {
			if m.Ended() {
				continue
			}
			status := m.Status(t)
			isSelfAndLeader := func(s api.ServerStatus) bool { return s.Leader && s.ID == status.ID }
			if slices.ContainsFunc(status.Servers, isSelfAndLeader) {
				leader = m
				return nil
			}
		}
		return errors.New("there is none")
	})
	return leader
}

// joinInProcess runs the agent's real loop inside the test's process.
func joinInProcess(t testing.TB, ticket api.Ticket, dir, name string) error {
	_, err := agent.Run(t.Context(), fleet.Once(dir, &ticket, name))
	return err
}

// This test keeps every processor busy, so it does not run in parallel with other tests.
func TestKillingAServerAndAnEtcdMemberDuringAThousandJoinsLosesNoneAndDoublesNone(t *testing.T) {
	lab.FullOnly(t)
	const joins = 1000
	lab.Need(t, "etcd")
	e := lab.StartEtcdCluster(t, 3, "http")
	servers := lab.StartMusters(t, 3, e.URLs())
	servers[0].Apply(t, "g", lab.Token, fmt.Sprint("maxMembers: ", joins+1), "secrets: {generate: [key]}")
	ticket := must.Get(api.ParseTicket(servers[1].Admin("ticket", "g", "--uses", fmt.Sprint(joins)).Run(t)))
	must.Equal(t, "addresses in the ticket", len(ticket.Addresses), 3)
	firstLeader := awaitLeader(t, servers...)

	var joining errgroup.Group
	var done atomic.Int64
	joining.SetLimit(24)
	root := t.TempDir()
	for i := range joins {
		joining.Go(func() error {
			spread := ticket
			spread.Addresses = slices.Concat(ticket.Addresses[i%3:], ticket.Addresses[:i%3])
			err := joinInProcess(t, spread, filepath.Join(root, fmt.Sprint("n", i)), fmt.Sprint("n", i))
			switch done.Add(1) {
			case joins / 4:
				firstLeader.Signal(t, syscall.SIGKILL)
			case joins / 2:
				e.Leader(t).Signal(t, syscall.SIGKILL)
			}
			return err
		})
	}
	must.Do(joining.Wait())

	survivor := awaitLeader(t, servers...)
	members := survivor.Members(t)
	must.Equal(t, "members", len(members), joins)
	for _, m := range members {
		dir := filepath.Join(root, m.Name)
		if m.State != api.StateActive || m.ID != must.Get(state.Dir(dir).Load()).Member.ID ||
			len(m.Certificates) != 2 ||
			m.Certificates[0].Fingerprint != pki.Fingerprint(certificate(dir, m.Certificates[0].Profile)) {
			t.Fatalf("the record and the files differ: %+v", m)
		}
	}
	must.Fail(t, joinInProcess(t, ticket, t.TempDir(), "late"), api.CodeTicketSpent)
	// The count is right too: there is room for just one more.
	join(t, survivor, "g", "last")
	over, _ := joinCommand(t, survivor, "g", "over")
	fails(t, over, 3, "is full")

	admin := must.Get(client.Open(filepath.Join(survivor.DataDir, "admin.yaml")))
	defer admin.Close()
	must.Get(admin.VerifyAudit(t.Context(), nil))
	acts := map[string]int{}
	for _, entry := range must.Get(admin.AuditLog(t.Context(), api.AuditFilter{})) {
		acts[entry.Action]++
	}
	must.Equal(t, "initializations, admissions and issues",
		[3]int{acts["initialize"], acts["admit"], acts["issue"]}, [3]int{1, joins + 1, 2 * (joins + 1)})

	size := 0
	s := openEtcd(t, e.URLs())
	must.Do(s.Snapshot(t.Context(), func(e store.Entry) error {
		if !strings.HasPrefix(e.Key, "audit") {
			size += len(etcd.Prefix) + len(e.Key) + len(e.Value)
		}
		return nil
	}))
	t.Logf("a member takes %d bytes", size/joins)
	if size/joins > 4500 {
		t.Error("a member takes more space than docs/concepts/high-availability.md says")
	}
}

// throughEgress returns the status line of a CONNECT.
func throughEgress(socket, destination string) string {
	conn := must.Get(net.Dial("unix", socket))
	defer conn.Close()
	must.Get(fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", destination))
	return must.Get(bufio.NewReader(conn).ReadString('\n'))
}

// another starts one more server on the same store.
func another(t *testing.T, m *lab.Muster, flags ...string) *lab.Muster {
	return lab.StartMuster(t, slices.Concat(m.Flags, flags)...)
}

func TestAgentLinksToEveryServerAndKeepsItsTrafficWithoutQuorum(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	e, target, db := lab.StartEtcdCluster(t, 2, "http"), echo(t), "127.0.0.1:"+lab.FreePort(t)
	_, port, _ := net.SplitHostPort(target)
	first := lab.StartMusters(t, 1, e.URLs(), "--service", "db="+target)[0]
	first.Apply(t, "g", lab.Token, "services: [db]")
	dir := t.TempDir()
	agent := lab.Agent(dir, "--name", "a", "--ticket-file", first.TicketFile(t, "g"),
		"--forward", "db="+db, "--expose", "app="+target).Start(t)
	first.AwaitMember(t, "a", "linked", linked)

	// The agent's ticket names neither of these servers.
	socket := lab.SocketPath(t)
	second, third := another(t, first, "--egress-socket", socket), another(t, first)
	second.AwaitMember(t, "a", "linked", linked)
	third.AwaitMember(t, "a", "linked", linked)
	first.Stop(t, syscall.SIGKILL)
	must.Equal(t, "members, by the dead server's admin.yaml", len(first.Members(t)), 1)
	fails(t, first.Admin("status"), 1, "cannot reach")
	agent.Stop(t, syscall.SIGTERM)
	agent = lab.Agent(dir, "--forward", "db="+db, "--expose", "app="+target).Start(t)
	agent.AwaitLog(t, "msg=ready")
	second.AwaitMember(t, "a", "linked", linked)
	third.AwaitMember(t, "a", "linked", linked)

	newAgent, newDir := joinCommand(t, second, "g", "b")
	e.Members[1].Stop(t, syscall.SIGKILL)
	fails(t, newAgent.With("--timeout", "8s"), 4, "cannot use its store")
	if _, err := os.Stat(filepath.Join(newDir, "pki")); err == nil {
		t.Error("a certificate was issued without quorum")
	}
	must.Equal(t, "a new stream without quorum", exchange(db, "hello"), "hello")
	must.Contain(t, throughEgress(socket, "a:"+port), "200 OK")

	e.Members[1].Start(t)
	newAgent.Run(t)
	// The agent is paused, so only the second server can end the link.
	agent.Signal(t, syscall.SIGSTOP)
	third.Admin("revoke", "a").Await(t, "revoked")
	second.AwaitMember(t, "a", "cut off", func(a api.Member) bool { return a.Link == nil })
	must.Contain(t, throughEgress(socket, "a:"+port), "502")
}

func TestAgentLeavesAServerThatHasLostItsStore(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	e := lab.StartEtcdCluster(t, 3, "http")
	cutOff := lab.StartMusters(t, 1, e.Members[0].URL)[0]
	other := lab.StartMuster(t, "--datastore", e.URLs(), "--token-file", cutOff.Flags[3])
	other.Apply(t, "g", lab.Token)
	ticket := other.TicketFile(t, "g", "--address", cutOff.Address, "--address", other.Address)
	e.Members[0].Stop(t, syscall.SIGKILL)
	lab.Agent(t.TempDir(), "--once", "--name", "a", "--ticket-file", ticket).Run(t)
}

func TestServerWhoseEtcdWasWipedTurnsNoAgentAwayAndEndsOnceItIsRestored(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	url := lab.StartEtcd(t)
	m := lab.StartMusters(t, 1, url)[0]
	m.Apply(t, "g", lab.Token)
	agent, file := lab.Agent(join(t, m, "g", "a"), "--once"), filepath.Join(t.TempDir(), "backup")
	m.Admin("backup", "--out", file).Run(t)
	lab.Cmd("etcdctl", "--endpoints", url, "del", "--prefix", "/").Run(t)
	fails(t, agent.With("--timeout", "1s"), 4, "cannot use its store")
	m.AwaitLog(t, "restore them from a backup")
	m.AwaitLog(t, "nothing is issued")

	lab.Cmd("muster", "restore", "--from", file, "--data-dir", m.DataDir).With(m.Flags...).Run(t)
	must.Equal(t, "exit status", m.Wait(t), 1)
	m.Restart(t)
	agent.Run(t)
}

func TestServerCannotChangeTheCAUnderTheOthersAndOtherFlagsAreNoticed(t *testing.T) {
	lab.Need(t, "etcd", "kubeadm")
	t.Parallel()
	c, m := lab.NewCluster(t), lab.StartMusters(t, 1, lab.StartEtcd(t))[0]
	second := lab.Cmd("muster", "server", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0").With(m.Flags...)
	fails(t, second.With(c.CAFlags()...), 2, "other servers do")
	another(t, m, "--kube-server-ca", c.CACert)
	must.Contain(t, m.Admin("status").Run(t), "name other CAs")
	bundle := m.Admin("ca", "export", "kubernetes")
	before := bundle.Run(t)
	lab.Cmd("muster", "server", "init", "--data-dir", t.TempDir()).With(m.Flags...).Run(t)
	must.Equal(t, "the bundle after an init", bundle.Run(t), before)
}

func TestServerWithTheWrongTokenOrFlagsIsRefusedAndWritesNothing(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	url := lab.StartEtcd(t)
	m := lab.StartMusters(t, 1, url)[0]
	fails(t, m.Command().With("--listen", "127.0.0.1:0"), 1, "in use by another muster server")
	m.Stop(t, syscall.SIGTERM)
	revision := func() string {
		return must.Get(must.Get(datastore.Config{URLs: []string{url}}.Dial()).Get(t.Context(), "/")).Header.String()
	}
	before, dir := revision(), filepath.Join(t.TempDir(), "data")
	server := lab.Cmd("muster", "server", "--listen", "127.0.0.1:0", "--data-dir", dir)
	wrongToken := tempFile(t, "not the token of this store")
	fails(t, server.With("--datastore", url, "--token-file", wrongToken), 2, "token is wrong")
	fails(t, server.With("--datastore", url, "--token-file", tempFile(t, "\n")), 2, "is empty")
	fails(t, server.With("--datastore", url), 2, "needs --token-file")
	withPostgres := server.With("--datastore", "postgres://user:hunter2@127.0.0.1/db", "--token-file", m.Flags[3])
	fails(t, withPostgres, 2, "URL 1 of --datastore")
	must.Equal(t, "etcd", revision(), before)
	if _, err := os.Stat(dir); err == nil {
		t.Error("the data directory was made")
	}

	fails(t, server.With("--data-dir", m.DataDir), 2, "--datastore is missing")
	withEmptyEtcd := server.With("--data-dir", m.DataDir, "--datastore", lab.StartEtcd(t), "--token-file", m.Flags[3])
	fails(t, withEmptyEtcd, 2, "none of its records")

	next := tempFile(t, "the next token of this store")
	rotate := lab.Cmd("muster", "server", "rotate-token", "--data-dir", m.DataDir,
		"--new-token-file", next, "-o", "json").With(m.Flags...)
	must.Contain(t, rotate.Run(t), `"changed": true`)
	must.Contain(t, rotate.Run(t), `"changed": false`)
	fails(t, m.Command(), 2, "token is wrong")
	m.Flags[3] = next
	m.Restart(t)
}

func TestServersUseEtcdOverTLS(t *testing.T) {
	lab.Need(t, "etcd", "kubeadm")
	t.Parallel()
	c := lab.NewCluster(t)
	url := lab.StartEtcdCluster(t, 1, "https", "--client-cert-auth", "--trusted-ca-file", c.PKI("etcd/ca.crt"),
		"--cert-file", c.PKI("etcd/server.crt"), "--key-file", c.PKI("etcd/server.key")).URLs()
	flags := []string{
		"--datastore-cert", c.PKI("apiserver-etcd-client.crt"), "--datastore-key", c.PKI("apiserver-etcd-client.key"),
	}
	m := lab.StartMusters(t, 1, url, append(flags, "--datastore-ca", c.PKI("etcd/ca.crt"))...)[0]
	m.Apply(t, "g", lab.Token)
	join(t, m, "g", "a")

	m.Stop(t, syscall.SIGTERM)
	waiting := m.Command().With("--datastore-ca", c.CACert).Start(t)
	waiting.AwaitLog(t, "certificate signed by unknown authority")
	must.Equal(t, "exit status at SIGTERM", waiting.Stop(t, syscall.SIGTERM), 0)
}

// BenchmarkRevocationAcrossServers times a revoke at one server until the other two have dropped the link.
func BenchmarkRevocationAcrossServers(b *testing.B) {
	lab.Need(b, "etcd")
	servers := lab.StartMusters(b, 3, lab.StartEtcdCluster(b, 3, "http").URLs())
	servers[0].Apply(b, "g", lab.Token)
	var admins []*client.Client
	for _, m := range servers {
		admins = append(admins, must.Get(client.Open(filepath.Join(m.DataDir, "admin.yaml"))))
	}
	worst, n := time.Duration(0), 0
	for b.Loop() {
		b.StopTimer()
		n++
		name := fmt.Sprint("n", n)
		agent := lab.Agent(b.TempDir(), "--name", name, "--ticket-file", servers[0].TicketFile(b, "g")).Start(b)
		for _, m := range servers {
			m.AwaitMember(b, name, "linked", linked)
		}
		agent.Signal(b, syscall.SIGSTOP)
		b.StartTimer()

		start := time.Now()
		must.Get(admins[0].Revoke(b.Context(), api.RemovalRequest{Name: name}))
		for _, admin := range admins[1:] {
			for must.Get(admin.Member(b.Context(), name)).Link != nil {
				if time.Since(start) > lab.Timeout {
					b.Fatal("the link stays")
				}
			}
		}
		worst = max(worst, time.Since(start))
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
