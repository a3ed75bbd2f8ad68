// Package booted tests muster's package on a booted Debian machine, with a real systemd, containerd and kubelet.
//
// Package guest runs the machine in qemu. A boot is slow, so most tests have several steps that share one. The steps
// are subtests that depend on each other, and a test stops at the first step that fails.
//
// This file has the helpers that most tests use, and each other file covers one topic.
package booted

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

const agentState = "/var/lib/muster/agent"

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// step runs a subtest, and ends the test if the subtest fails.
func step(t *testing.T, name string, run func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

// node is a guest together with the cluster that it joins.
type node struct {
	*guest.Guest
	cluster *guest.Cluster
}

// bootNode boots a guest for the cluster. If the test fails, the state of the cluster's pods is added to its log.
func bootNode(t *testing.T, c *guest.Cluster) node {
	t.Helper()
	n := node{Guest: guest.Boot(t, "worker"), cluster: c}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Kubectl("get", "nodes,pods,events", "--all-namespaces").Try().Stdout)
		}
	})
	return n
}

// applyGrant applies a grant for tokens, with more lines in its spec.
func (n node) applyGrant(t *testing.T, spec ...string) {
	t.Helper()
	n.cluster.Muster.Apply(t, "nodes", append(spec, lab.Token, "networks: ["+guest.Network+"]")...)
}

// newTicket calls applyGrant, and returns a ticket for that grant.
func (n node) newTicket(t *testing.T, spec ...string) string {
	t.Helper()
	n.applyGrant(t, spec...)
	return n.cluster.Muster.Admin("ticket", "nodes").Run(t)
}

// join runs `muster agent install` with a ticket from newTicket.
func (n node) join(t *testing.T, spec ...string) {
	t.Helper()
	n.WriteFile(t, "ticket", n.newTicket(t, spec...))
	n.Run(t, "muster agent install --ticket-file ticket")
}

// awaitReady waits until the kubelet is working now. A Node stays Ready for minutes after its kubelet has stopped, so
// awaitReady also waits for the kubelet to renew its lease.
func (n node) awaitReady(t *testing.T) {
	t.Helper()
	lease := n.cluster.Kubectl("-n", "kube-node-lease", "get", "lease", n.Name, "-o", "jsonpath={.spec.renewTime}")
	before := lease.Try().Stdout
	guest.Await(t, "the kubelet to renew its lease", func() error {
		result := lease.Try()
		if result.Err == nil && result.Stdout == before {
			return fmt.Errorf("the last renewal was at %s", before)
		}
		return result.Err
	})
	n.cluster.AwaitReady(t, n.Name)
}

// awaitLink waits until the agent is connected to the server.
func (n node) awaitLink(t *testing.T) {
	t.Helper()
	n.cluster.Muster.AwaitMember(t, n.Name, "linked", func(m api.Member) bool { return m.Link != nil })
}

// property returns one property of a systemd unit, such as ActiveState.
func (n node) property(t *testing.T, unit, name string) string {
	t.Helper()
	return n.Run(t, "systemctl show --value --property "+name+" "+unit)
}

// mustFail runs a script in the guest, and checks that it fails with each of says in its standard error.
func (n node) mustFail(t *testing.T, script string, says ...string) {
	t.Helper()
	result := n.Try(script)
	if result.Status <= 0 {
		t.Fatalf("%s: exit status %d, want a failure\n%s%s", script, result.Status, result.Stdout, result.Stderr)
	}
	must.Contain(t, result.Stderr, says...)
}

// awaitOutput runs a command in the lab until it succeeds with want in its output. It waits as long as a guest needs.
func awaitOutput(t *testing.T, command lab.Command, want string) {
	t.Helper()
	guest.Await(t, fmt.Sprintf("%q from %s", want, strings.Join(command.Args, " ")), func() error {
		result := command.Try()
		if result.Err == nil && !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("it printed %q", result.Stdout)
		}
		return result.Err
	})
}
