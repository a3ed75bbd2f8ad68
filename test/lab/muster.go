package lab

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab/issuer"
)

// Muster is a server that runs from the built binary.
type Muster struct {
	*Process
	DataDir string
	Address string
	// Node is the machine of the server and its administrator. If it is nil, that is the control plane's machine.
	Node *Node
	// Flags are the flags for the next start.
	Flags []string
	// Env has more environment variables for the server, and for `muster server install`.
	Env []string
	// InstallFlags are passed only to `muster server install`, by [Muster.Install].
	InstallFlags []string
	// Root is the directory into which the last [Muster.Install] wrote its files.
	Root string
}

// StartMuster starts a server on a new data directory, where nodes can reach it.
func StartMuster(t T, flags ...string) *Muster {
	t.Helper()
	m := NewMuster(t, flags...)
	m.Restart(t)
	return m
}

// NewMuster returns a server that has yet to be started.
func NewMuster(t T, flags ...string) *Muster {
	host := "127.0.0.1"
	if Isolated() {
		host = MusterIP
	}
	address := net.JoinHostPort(host, FreePort(t))
	return &Muster{DataDir: filepath.Join(t.TempDir(), "data"), Address: address, Flags: flags}
}

// StartMusters starts several servers at once, on one etcd.
func StartMusters(t T, n int, datastore string, flags ...string) []*Muster {
	t.Helper()
	token := WriteFile(t, filepath.Join(t.TempDir(), "token"), rand.Text())
	servers := make([]*Muster, n)
	for i := range servers {
		servers[i] = NewMuster(t, append([]string{"--datastore", datastore, "--token-file", token}, flags...)...)
		servers[i].Process = servers[i].Command().Start(t)
	}
	for _, m := range servers {
		m.AwaitLog(t, "msg=serving")
	}
	return servers
}

// Status returns the result of `muster status`.
func (m *Muster) Status(t T) (status api.Status) {
	t.Helper()
	check(t, json.Unmarshal([]byte(m.Admin("status", "-o", "json").Run(t)), &status))
	return status
}

// Command returns the server's command.
func (m *Muster) Command() Command {
	args := []string{"muster", "server", "--data-dir", m.DataDir, "--listen", m.Address}
	return Command{Args: args, Env: m.Env, Node: m.Node}.With(m.Flags...)
}

// Restart stops the server if it runs, and starts it.
func (m *Muster) Restart(t T) {
	t.Helper()
	if m.Process != nil {
		m.Stop(t, syscall.SIGTERM)
	}
	m.Process = m.Command().Start(t)
	m.AwaitLog(t, "msg=serving")
}

// Admin returns an administrator's command.
func (m *Muster) Admin(args ...string) Command {
	return Command{
		Args: append([]string{"muster"}, args...),
		Env:  []string{"MUSTER_ADMIN=" + filepath.Join(m.DataDir, "admin.yaml")},
		Node: m.Node,
	}
}

// Grant returns the document of a grant, given the lines of its spec.
func Grant(name string, spec ...string) string {
	return fmt.Sprintf("apiVersion: muster/v1\nkind: Grant\nmetadata:\n  name: %s\nspec:\n  %s\n",
		name, strings.ReplaceAll(strings.Join(spec, "\n"), "\n", "\n  "))
}

// Token is the line of a grant that takes a token.
const Token = "evidence: {token: {}}"

// OIDC returns the lines of a grant that trust an issuer.
func OIDC(i *issuer.Issuer) string {
	return fmt.Sprintf("evidence:\n  oidc:\n    issuer: %s\n    audience: %s\n    caBundle: %q",
		i.URL, issuer.Audience, i.CABundle)
}

// Apply applies a [Grant].
func (m *Muster) Apply(t T, name string, spec ...string) {
	t.Helper()
	m.Admin("apply", "-f", "-").Input(Grant(name, spec...)).Run(t)
}

// TicketFile makes a ticket, and returns the file that it is saved in.
func (m *Muster) TicketFile(t T, grant string, flags ...string) string {
	t.Helper()
	return WriteFile(t, filepath.Join(t.TempDir(), "ticket"), m.Admin("ticket", grant).With(flags...).Run(t)+"\n")
}

// Members returns all members.
func (m *Muster) Members(t T) []api.Member {
	t.Helper()
	var list api.List[api.Member]
	check(t, json.Unmarshal([]byte(m.Admin("get", "members", "-o", "json").Run(t)), &list))
	return list.Items
}

// Agent returns the command of an agent with the given state directory.
func Agent(stateDir string, flags ...string) Command {
	return Cmd("muster", "agent", "--state-dir", stateDir).With(flags...)
}

// Agent returns the command of the node's agent.
func (n *Node) Agent(flags ...string) Command { return n.Cmd(Agent(n.StateDir(), flags...).Args...) }

// StartMuster installs and starts a server for the running cluster. The flags are added to the server's own.
func (c *Cluster) StartMuster(t T, flags ...string) *Muster {
	t.Helper()
	m := NewMuster(t, flags...)
	m.Install(t, c)
	return m
}

// Install runs `muster server install`, and restarts the server with the kubeconfig that the command wrote. So the
// lab's servers have no more rights than real servers.
func (m *Muster) Install(t T, c *Cluster) {
	t.Helper()
	if i := slices.Index(m.Flags, "--kubeconfig"); i >= 0 {
		m.Flags = slices.Delete(m.Flags, i, i+2)
	}
	m.Root = t.TempDir()
	serverFlags := m.Command().Args[2:]
	install := Cmd("muster", "server", "install", "--root", m.Root, "--kubeconfig", c.Kubeconfig)
	install.Env = m.Env
	install.With(serverFlags...).With(m.InstallFlags...).Run(t)

	m.Flags = append(m.Flags, "--kubeconfig", filepath.Join(m.DataDir, "kubeconfig"))
	m.Restart(t)
}

// StartEnforced starts a server whose webhook the API server asks. The flags are added to the server's own.
// It also starts the cluster, unless that is a [SharedCluster], which is already running.
func (c *Cluster) StartEnforced(t T, flags ...string) *Muster {
	t.Helper()
	m := StartMuster(t, append(flags, "--kubeconfig", c.Kubeconfig, "--webhook-listen", "127.0.0.1:"+FreePort(t))...)
	if c.shared {
		c.attachWebhook(t, m)
	} else {
		c.APIServerFlags = append(c.APIServerFlags, m.kubeSetup(t, c.PKI("muster"))...)
		c.StartAPIServer(t)
		c.StartController(t)
	}
	m.Install(t, c)
	return m
}

// kubeSetup runs `muster kube setup`, and returns the flags that it prints for the API server.
func (m *Muster) kubeSetup(t T, dir string) []string {
	t.Helper()
	var setup struct{ Flags []string }
	check(t, json.Unmarshal([]byte(m.Admin("kube", "setup", "--out", dir, "-o", "json").Run(t)), &setup))
	return setup.Flags
}

// CAFlags returns the flags that make a server sign with the cluster's CA.
func (c *Cluster) CAFlags() []string {
	return []string{"--kube-ca-cert", c.CACert, "--kube-ca-key", c.CAKey}
}

// AwaitMember waits until wanted returns true for a member. The text what describes that state in a failure.
func (m *Muster) AwaitMember(t T, name, what string, wanted func(api.Member) bool) (member api.Member) {
	t.Helper()
	Await(t, "member "+name+" to be "+what, func() error {
		result := m.Admin("get", "member", name, "-o", "json").Try()
		member = api.Member{}
		if result.Err != nil || json.Unmarshal([]byte(result.Stdout), &member) != nil || !wanted(member) {
			return fmt.Errorf("`muster get member` printed %s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
	return member
}
