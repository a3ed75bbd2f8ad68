package bench

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// target is a server with the grant that every join here uses.
type target struct {
	*lab.Muster
	id     *issuer.Issuer
	pin    api.Pin
	joined int
}

func startIssuer(t testing.TB) *issuer.Issuer {
	id := issuer.Start()
	t.Cleanup(id.Close)
	return id
}

// newTarget applies the grant to a running server.
func newTarget(t testing.TB, m *lab.Muster) *target {
	g := &target{Muster: m, id: startIssuer(t), pin: m.Status(t).Pin}
	m.Apply(t, "g", lab.OIDC(g.id), `when: claims.pool == "workers"`,
		"memberName: claims.sub", "secrets: {generate: [key]}")
	return g
}

// prepare has each join make the three requests of an agent: for the challenge, with the evidence, and the sync.
func (g *target) prepare(t testing.TB, n int) joins {
	first := g.joined
	g.joined += n
	return prepare(t, n, func(i int) func() error {
		m := newMachine(g.id, fmt.Sprint("node-", first+i))
		config := must.Get(transport.ClientConfig(g.pin, must.Get(pki.NewKey())))
		ask := toJSON(api.JoinRequest{Grant: "g", Name: m.name})
		prove := toJSON(api.JoinRequest{Grant: "g", Name: m.name, Evidence: rostertest.JWT(m.jwt)})
		sync := toJSON(api.SyncRequest{Counter: 1, Nonce: rand.Text(), CSRs: m.csrs, Version: "bench"})
		return func() error {
			s := dial(g.Address, config)
			s.call(http.MethodPost, api.PathJoin, ask, `"challenge"`, 1)
			s.call(http.MethodPost, api.PathJoin, prove, `"active"`, 1)
			answer := s.call(http.MethodPost, api.PathSync, sync, `"chain"`, 2)
			if s.err == nil && !strings.Contains(string(answer), `"values"`) {
				s.err = fmt.Errorf("no secret in %s", answer)
			}
			return s.close()
		}
	})
}

func (g *target) burst(t testing.TB, n int) joinRate {
	return g.prepare(t, n).burst(t, "", g.Process)
}

// compareWithOrdinary compares a server's rate of joins with that of an ordinary, empty server.
// It alternates between the two.
func (r *run) compareWithOrdinary(t testing.TB, how string, g *target) {
	const rounds = 4
	ordinary := newTarget(t, lab.StartMuster(t))
	var ours, usual joinRate
	for range rounds {
		usual.add(ordinary.burst(t, r.joins/rounds))
		ours.add(g.burst(t, r.joins/rounds))
	}
	r.note("joins "+how, "%.0f a second, which is %.0f%% of an ordinary server's %.0f",
		ours.perSecond(), 100*ours.perSecond()/usual.perSecond(), usual.perSecond())
}

func (r *run) withStored(t testing.TB) {
	g := newTarget(t, lab.StartMuster(t))
	for g.joined < r.stored {
		g.burst(t, min(r.stored-g.joined, 10_000))
	}

	g.Stop(t, syscall.SIGTERM)
	began := time.Now()
	g.Restart(t)
	g.burst(t, 1)
	r.note(fmt.Sprintf("from a start with %d members to the first join", r.stored),
		"%.2f s", time.Since(began).Seconds())

	lab.Await(t, "the server to have read its members", func() error {
		before := cpuOf(g.Process)
		time.Sleep(200 * time.Millisecond)
		if cpuOf(g.Process)-before > 50*time.Millisecond {
			return errors.New("the server is still busy")
		}
		return nil
	})
	r.note("and until it has read them all", "%.1f s", time.Since(began).Seconds())

	r.compareWithOrdinary(t, fmt.Sprintf("with %d members stored", r.stored), g)
	r.note(fmt.Sprintf("%d members stored: the store, and the server's anonymous memory", r.stored), "%d MiB, %.0f MiB",
		must.Get(os.Stat(filepath.Join(g.DataDir, "muster.db"))).Size()>>20, mebibytes(g.Process, "RssAnon"))
}

// slowDisk uses strace to delay each fsync. With --seccomp-bpf, strace does not slow down other system calls.
func (r *run) slowDisk(t testing.TB) {
	m := lab.NewMuster(t)
	// With -D the server is this process's child, and so the one that is measured.
	strace := lab.Cmd("strace", "-D", "-f", "-qq", "--seccomp-bpf", "-o", os.DevNull, "-e", "signal=none",
		"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_exit=10ms")
	m.Process = strace.With(m.Command().Args...).Start(t)
	m.AwaitLog(t, "msg=serving")
	r.compareWithOrdinary(t, "on a disk whose sync takes 10 ms", newTarget(t, m))
}

func (r *run) onEtcd(t testing.TB) {
	r.compareWithOrdinary(t, "on etcd", newTarget(t, lab.StartMusters(t, 1, lab.StartEtcd(t))[0]))
}

func (r *run) webhook(t testing.TB) {
	g := newTarget(t, lab.StartMuster(t, "--webhook-listen", "127.0.0.1:"+lab.FreePort(t)))
	setup := kube.Setup(t.TempDir())
	g.Admin("kube", "setup", "--out", string(setup)).Run(t)
	g.burst(t, 1)
	probe := startRole(t, "probe", setup.Path(kube.WebhookKubeconfig), g.Members(t)[0].Certificates[0].Fingerprint)
	joins := g.prepare(t, r.joins)
	probe.Signal(t, syscall.SIGUSR1)
	rate := joins.burst(t, "")
	probe.Stop(t, syscall.SIGTERM)
	_, result, _ := strings.Cut(probe.Log(), "ready\n")
	must.Contain(t, result, "p99")
	r.note("a webhook decision during a burst of joins", "%s, at %.0f joins a second",
		strings.TrimSpace(result), rate.perSecond())
}

// probeWebhook calls the webhook as an API server does, 200 times a second, from SIGUSR1 until SIGTERM. It runs in its
// own process, because otherwise it would also measure the load generator's scheduling delays.
func probeWebhook(args []string) {
	config := must.Get(kubeconfig.Parse(must.Get(os.ReadFile(args[0]))))
	client := must.Get(rest.HTTPClientFor(config))
	review := fmt.Sprintf(`{"spec": {"user": "system:node:node-0", `+
		`"extra": {"authentication.kubernetes.io/credential-id": ["X509SHA256=%s"]}}}`, args[1])
	ask := func() time.Duration {
		began := time.Now()
		//nolint:gosec // The address is that of the server which this benchmark started.
		response := must.Get(client.Post(config.Host, "application/json", strings.NewReader(review)))
		defer response.Body.Close()
		answer, _ := bufio.NewReader(response.Body).ReadString('\n')
		if !strings.Contains(answer, `{"allowed":false}`) {
			panic(answer)
		}
		return time.Since(began)
	}
	ask()

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM)
	fmt.Println("ready")
	<-signals

	// Each request is sent on schedule, so that one slow response does not hide the delay of later requests.
	answers, asked := make(chan time.Duration, 1<<20), 0
	for ticks := time.Tick(5 * time.Millisecond); len(signals) == 0 || asked == 0; asked++ {
		<-ticks
		go func() { answers <- ask() }()
	}

	times := make([]time.Duration, asked)
	for i := range times {
		times[i] = <-answers
	}
	slices.Sort(times)
	fmt.Printf("median %.1f ms, p99 %.1f ms\n", milliseconds(times[asked/2]), milliseconds(times[asked*99/100]))
}
