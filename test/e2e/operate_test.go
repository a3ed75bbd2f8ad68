package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// diagnoses waits until exactly the wanted checks fail, each with a fix.
func diagnoses(t *testing.T, doctor lab.Command, want ...string) {
	t.Helper()
	lab.Await(t, fmt.Sprint("the diagnosis ", want), func() error {
		result := doctor.With("-o", "json").Try()
		var list api.List[api.Check]
		if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
			return errors.Join(err, result.Err)
		}
		var failed []string
		for _, check := range list.Items {
			if check.Verdict == api.VerdictFail && check.Fix != "" {
				failed = append(failed, check.Name)
			}
		}
		if !slices.Equal(slices.Compact(failed), want) || result.Status != min(len(want), 1) {
			return fmt.Errorf("status %d: %s", result.Status, result.Stdout)
		}
		return nil
	})
}

func serverDoctor(t *testing.T, m *lab.Muster) lab.Command {
	return m.Admin("doctor", "--state-dir", t.TempDir())
}

func TestDoctorFindsEachFaultOfANode(t *testing.T) {
	t.Parallel()
	m, other, id := lab.StartMuster(t), lab.StartMuster(t), startIssuer(t)
	m.Apply(t, "g", lab.Token)
	m.Apply(t, "brief", lab.Token, "ttl: 5s")
	m.Apply(t, "jwt", lab.OIDC(id), "when: 'true'")
	on := func(dir string, flags ...string) lab.Command {
		command := lab.Cmd("muster", "doctor", "--state-dir", dir).With(flags...)
		command.Env = []string{"MUSTER_DATA_DIR=" + t.TempDir()}
		return command
	}
	dir, unreachable := join(t, m, "g", "a"), "127.0.0.1:"+lab.FreePort(t)
	diagnoses(t, on(dir))
	diagnoses(t, on(dir, "--server", unreachable), "address")
	diagnoses(t, on(dir, "--server", other.Address), "pin")
	proxied := on(dir, "--server", "muster.invalid:7443")
	proxied.Env = append(proxied.Env, "HTTPS_PROXY=http://"+unreachable)
	diagnoses(t, proxied, "proxy")
	ticket := m.TicketFile(t, "jwt")
	diagnoses(t, on(t.TempDir(), "--ticket-file", ticket, "--jwt-command", "false"), "evidence")
	diagnoses(t, on(t.TempDir(), "--ticket-file", ticket, "--jwt-file", tempFile(t, id.JWT(nil))))
	fails(t, on(t.TempDir()), 2, "neither")

	m.Admin("revoke", "a").Run(t)
	must.Do(os.Chmod(filepath.Join(dir, "state.json"), 0o644)) //nolint:gosec // that is the fault
	diagnoses(t, on(dir), "file modes", "member")
	diagnoses(t, on(join(t, m, "brief", "b")), "expiry")
	diagnoses(t, serverDoctor(t, m), "renewals")
}

func TestDoctorFindsEachFaultOfAServerAndItsCluster(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, append([]string{"vault"}, lab.ControlPlane...)...)
	t.Parallel()
	c, vault, socket := lab.NewCluster(t), lab.StartVault(t), lab.SocketPath(t)
	m := c.StartEnforced(t, append(vault.Flags(t, "-policy", "secrets"), "--egress-socket", socket)...)
	doctor := serverDoctor(t, m)
	diagnoses(t, doctor)
	must.Contain(t, doctor.Run(t), "NodeRestriction", "asks about revocation")
	must.Equal(t, "what it leaves behind", c.Kubectl("get", "nodes,csr", "-o", "name").Run(t), "")
	wrongCA := lab.StartMuster(t, "--kubeconfig", c.Kubeconfig,
		"--kube-ca-cert", c.PKI("etcd/ca.crt"), "--kube-ca-key", c.PKI("etcd/ca.key"))
	diagnoses(t, serverDoctor(t, wrongCA), "CA")

	m.Apply(t, "spokes", lab.Token, "role: cluster")
	vault.Seal(t)
	must.Do(os.Remove(socket))
	c.APIServerFlags, c.Admission = nil, "NamespaceLifecycle"
	c.StartAPIServer(t)
	diagnoses(t, doctor, "egress socket", "Vault", "RBAC", "NodeRestriction", "webhook")
	c.StopAPIServer(t)
	diagnoses(t, doctor, "egress socket", "Vault", "API server")
}

func fetch(address, path string) (status int, body string) {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func awaitPage(t *testing.T, address, path string, status int, says string) {
	t.Helper()
	lab.Await(t, says+" at "+path, func() error {
		if got, body := fetch(address, path); got != status || !strings.Contains(body, says) {
			return fmt.Errorf("status %d: %.2000s", got, body)
		}
		return nil
	})
}

func TestMetricsAndHealthShowWhatIsNotRenewedAndAStoreThatIsAway(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	e, server, agent := lab.StartEtcdCluster(t, 1, "http"), "127.0.0.1:"+lab.FreePort(t), "127.0.0.1:"+lab.FreePort(t)
	m := lab.StartMusters(t, 1, e.URLs(),
		"--audit-dir", t.TempDir(), "--backup-dir", t.TempDir(),
		"--metrics-listen", server, "--webhook-listen", freeAddress(t), "--relay", freeAddress(t))[0]
	m.Apply(t, "g", lab.Token, "ttl: 5s", "approval: manual")
	factory, site := lab.NewFactory(t), lab.StartCRLServer(t)
	site.Publish(factory.RootCRL(t, 1))
	m.Apply(t, "devices", fetchedCRLs(factory.Root, site.URL))
	process := lab.Agent(t.TempDir(), "--name", "only-node",
		"--ticket-file", m.TicketFile(t, "g"), "--metrics-listen", agent).Start(t)
	awaitPage(t, agent, "/readyz", 503, "pending approval")
	awaitPage(t, server, "/metrics", 200, `muster_members{state="pending"} 1`)
	m.Admin("approve", "only-node").Run(t)
	awaitPage(t, agent, "/readyz", 200, "ok")
	awaitPage(t, server, "/metrics", 200, "muster_links 1")
	awaitPage(t, server, "/metrics", 200, `muster_crl_fetch_up{grant="devices",index="0"} 1`)
	_, ofServer := fetch(server, "/metrics")
	_, ofAgent := fetch(agent, "/metrics")
	if strings.Contains(ofServer+ofAgent, "only-node") {
		t.Error("a metric names a member")
	}
	// Other tests check the metrics of Vault and of an outside key.
	mustServeWhatIsQueried(t, ofServer+ofAgent+"muster_vault_up 1\nmuster_signer_up 1\n")

	process.Signal(t, syscall.SIGSTOP)
	awaitPage(t, server, "/metrics", 200, "muster_members_overdue 1")
	e.Members[0].Stop(t, syscall.SIGKILL)
	process.Signal(t, syscall.SIGCONT)
	awaitPage(t, agent, "/readyz", 503, "has expired")
	awaitPage(t, server, "/readyz", 503, "store")
	awaitPage(t, server, "/healthz", 200, "ok")
	diagnoses(t, serverDoctor(t, m), "store")
}

func TestAdministratorsActsAreFollowedInTheLogAndTheList(t *testing.T) {
	t.Parallel()
	m, file := lab.StartMuster(t), filepath.Join(t.TempDir(), "approver.yaml")
	m.Apply(t, "g", lab.Token, "approval: manual")
	m.Admin("admin", "add", "on-call", "--role", "approver", "--out", file).Run(t)
	viewer := tempFile(t, m.Admin("admin", "add", "dashboard", "--role", "viewer").Run(t))
	head := tempFile(t, m.Admin("audit", "head").Run(t))
	log := m.Admin("audit", "log", "--follow", "--member", "a", "--admin", viewer).Start(t)
	watch := m.Admin("get", "members", "--watch", "--grant", "g", "--state", "pending").Start(t)

	agent, _ := joinCommand(t, m, "g", "a")
	waiting := agent.Start(t)
	watch.AwaitLog(t, "\na ") // This is the member's row. The note about an empty list also says "pending".
	must.Contain(t, m.Admin("__complete", "approve", "").Run(t), "a\n")
	fails(t, m.Admin("approve", "a", "--admin", viewer), 3, "has role viewer")
	m.Admin("approve", "a", "--admin", file).Run(t)
	must.Equal(t, "the agent's exit status", waiting.Wait(t), 0)
	watch.AwaitLog(t, "member/a is no longer listed")
	log.AwaitLog(t, "issue")
	must.Contain(t, log.Log(), "admin/on-call")
	must.Equal(t, "exit status at an interrupt", log.Stop(t, syscall.SIGINT), 0)

	m.Admin("admin", "remove", "on-call").Run(t)
	fails(t, m.Admin("get", "members", "--admin", file), 3, "not an administrator's")
	must.Contain(t, m.Admin("audit", "log", "--action", "remove-admin", "--since", "1d").Run(t), "admin/on-call")
	must.Contain(t, m.Admin("audit", "verify", "--head", head).Run(t), "are intact")
	fails(t, m.Admin("audit", "verify", "--head", tempFile(t, "")), 2, "empty")
	fails(t, m.Admin("get", "members", "--state", "gone"), 2, "is not one of")
	must.Contain(t, m.Admin("version").Run(t), "muster ")
}

func TestRemovingAnAdministratorEndsTheirOpenConnections(t *testing.T) {
	t.Parallel()
	m, local := lab.StartMuster(t), "127.0.0.1:"+lab.FreePort(t)
	m.Apply(t, "g", lab.Token)
	lab.Agent(t.TempDir(), "--name", "a", "--ticket-file", m.TicketFile(t, "g"), "--expose", "app="+echo(t)).Start(t)
	m.AwaitMember(t, "a", "linked", linked)
	file := tempFile(t, m.Admin("admin", "add", "leaver", "--role", "admin").Run(t))
	m.Admin("forward", "a/app", "--listen", local, "--admin", file).Start(t).AwaitLog(t, "Forwarding")

	open := must.Get(net.Dial("tcp", local))
	defer open.Close()
	must.Do(open.SetDeadline(time.Now().Add(lab.Timeout)))
	// This is more than any buffer holds, so the stream is open once it is written.
	must.Get(io.WriteString(open, strings.Repeat("0123456789", 1<<20)))
	m.Admin("admin", "remove", "leaver").Run(t)
	if _, err := open.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}

func TestDoctorBlamesTheAddressOfItsOwnServerWhileOthersRun(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 2, lab.StartEtcd(t))
	lab.Await(t, "admin.yaml to name both", func() error {
		if !strings.Contains(lab.ReadFile(t, servers[0].DataDir+"/admin.yaml"), servers[1].Address) {
			return errors.New("it names one")
		}
		return nil
	})
	servers[0].Stop(t, syscall.SIGKILL)
	diagnoses(t, serverDoctor(t, servers[0]), "address")
}
