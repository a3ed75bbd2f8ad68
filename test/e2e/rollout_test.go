package e2e

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// installedNode is a node with a real kubelet, which `muster agent install` has set up.
type installedNode struct {
	*lab.Node
	root string
}

func newInstallableNode(t *testing.T, name string) installedNode {
	node := lab.StartNode(t, name)
	enableForwarding(t, node, "1")
	node.StartRuntime(t)
	return installedNode{Node: node, root: node.MakeRoot(t)}
}

func (n installedNode) install(ticketFile string, flags ...string) lab.Command {
	return agentCommand(n.Node, n.root, "install", "--ticket-file", ticketFile).With(flags...)
}

func (n installedNode) kubeletConfig(t *testing.T) string {
	return lab.ReadFile(t, filepath.Join(n.StateDir(), "kubelet.yaml"))
}

func (n installedNode) doctor() lab.Command {
	return n.Cmd("muster", "doctor", "--root", n.root, "--state-dir", n.StateDir())
}

// setKubeletConfig adds lines to the cluster's KubeletConfiguration. The test must have a cluster of its own.
func setKubeletConfig(t *testing.T, c *lab.Cluster, lines string) {
	patch := must.Get(json.Marshal(map[string]map[string]string{"data": {"kubelet": lab.KubeletConfig + lines}}))
	c.Kubectl("-n", "kube-system", "patch", "configmap", "kubelet-config", "-p", string(patch)).Run(t)
}

func awaitRollout(t *testing.T, m *lab.Muster, what string, wanted func(api.Rollout) bool) (rollout api.Rollout) {
	t.Helper()
	lab.AwaitWithin(t, 3*lab.Timeout, "the rollout to be "+what, func() error {
		printed := m.Admin("rollout", "status", "-o", "json").Run(t)
		rollout = api.Rollout{}
		must.Do(json.Unmarshal([]byte(printed), &rollout))
		if !wanted(rollout) {
			return errors.New(printed)
		}
		return nil
	})
	return rollout
}

func TestBadFeatureGateReachesOneNodeIsRolledBackAndIsReported(t *testing.T) {
	lab.Need(t, append(lab.Nodes, "curl")...)
	t.Parallel()
	metrics := "127.0.0.1:" + lab.FreePort(t)
	c := lab.StartCluster(t)
	m := c.StartMuster(t, "--metrics-listen", metrics)
	m.Apply(t, "g", lab.Token)
	nodes := []installedNode{newInstallableNode(t, "rollout-1"), newInstallableNode(t, "rollout-2")}
	ticket := m.TicketFile(t, "g", "--uses", "2")
	var installs sync.WaitGroup
	for _, node := range nodes {
		installs.Go(func() { node.install(ticket).Run(t) })
	}
	installs.Wait()
	unmanaged := join(t, m, "g", "unmanaged")
	awaitRollout(t, m, "complete", func(r api.Rollout) bool { return r.Updated == 2 })

	const badGate = "NoSuchGate"
	setKubeletConfig(t, c, "featureGates: {"+badGate+": true}\n")
	stopped := awaitRollout(t, m, "stopped", func(r api.Rollout) bool { return r.State == api.RolloutStopped })
	for _, node := range nodes {
		tried := strings.Contains(lab.ReadFile(t, filepath.Join(node.root, "run/kubelet.service.log")), badGate)
		must.Equal(t, node.Name+" tried the change", tried, node.Name == stopped.FailedMember)
		must.Equal(t, node.Name+" has the change", strings.Contains(node.kubeletConfig(t), badGate), false)
	}
	must.Contain(t, lab.Agent(unmanaged, "--once").Run(t), "up to date")

	failed := nodes[slices.IndexFunc(nodes, func(n installedNode) bool { return n.Name == stopped.FailedMember })]
	m.Admin("get", "members", "--unhealthy").Await(t, "rolled back")
	must.Equal(t, "lines of unhealthy members", strings.Count(m.Admin("get", "members", "--unhealthy").Run(t), "\n"), 1)
	must.Contain(t, m.Admin("status").Run(t), "the rollout is stopped", failed.Name)
	must.Contain(t, m.Admin("doctor").Try().Stdout, "is stopped, because the change failed on member "+failed.Name)
	must.Contain(t, lab.Cmd("curl", "-s", metrics+"/metrics").Run(t),
		"muster_rollout_stopped 1", "muster_members_unhealthy 1")
	must.Contain(t, m.Admin("audit", "log").Run(t), "stop-rollout")
	lab.Await(t, "the kubelet to be healthy again", func() error {
		if checks := failed.doctor().Try().Stdout; !strings.Contains(checks, "the kubelet passes its health check") {
			return errors.New(checks)
		}
		return nil
	})
	must.Contain(t, failed.doctor().Try().Stdout, "the new configuration was rolled back")

	// The correction waits for the end of a pause, and then reaches every node.
	m.Admin("rollout", "pause").Run(t)
	setKubeletConfig(t, c, "maxPods: 42\n")
	for _, node := range nodes {
		agentCommand(node.Node, node.root, "status").Await(t, "the rollout is paused")
	}
	m.Admin("rollout", "resume").Run(t)
	awaitRollout(t, m, "complete", func(r api.Rollout) bool { return r.State == api.RolloutComplete && r.Updated == 2 })
	for _, node := range nodes {
		c.Kubectl("get", "node", node.Name, "-o", "jsonpath={.status.capacity.pods}").Await(t, "42")
		must.Contain(t, node.doctor().Run(t), "the container runtime is ready", "Node "+node.Name+" is Ready")
	}
	must.Contain(t, lab.Agent(unmanaged, "--once").Run(t), "updated kubelet.yaml")
	must.Equal(t, "unhealthy members", m.Admin("get", "members", "--unhealthy").Run(t), "")
}

func TestStoppedKubeletIsReportedByTheAgentAndByDoctor(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	c, node := lab.SharedCluster(t), newInstallableNode(t, "stopping")
	m := c.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	node.install(m.TicketFile(t, "g")).Run(t)

	node.Cmd(filepath.Join(node.root, "usr/bin/systemctl"), "stop", "kubelet").Run(t)
	fails(t, node.doctor(), 1, "failed")
	must.Contain(t, node.doctor().Try().Stdout, "the service kubelet is not running")
	m.Admin("get", "members", "--unhealthy").Await(t, "the service kubelet is not running")

	node.Cmd(filepath.Join(node.root, "usr/bin/systemctl"), "start", "kubelet").Run(t)
	m.AwaitMember(t, node.Name, "healthy", func(member api.Member) bool { return len(member.Problems) == 0 })
}

func TestKubeletServesAValidCertificateByIPAddressAfterTheFirstHasExpired(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	c, node := lab.SharedCluster(t), newInstallableNode(t, "serving")
	m := c.StartMuster(t, c.CAFlags()...)
	m.Apply(t, "g", lab.Token, "networks: ["+lab.NodeNetwork+"]",
		"certificates: [kubelet, {name: kubelet-server, ttl: 60s}]")
	node.install(m.TicketFile(t, "g")).Run(t)

	// A client that dials an IP address sends no server name.
	servedUntil := func() (time.Time, error) {
		config := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // The test reads only the expiry.
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: lab.Timeout}, "tcp", node.IP+":10250", config)
		if err != nil {
			return time.Time{}, err
		}
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].NotAfter, nil
	}
	first := certificate(node.StateDir(), api.ProfileKubeletServer).NotAfter

	lab.AwaitWithin(t, time.Until(first)+lab.Timeout, "a valid certificate after the first has expired", func() error {
		notAfter, err := servedUntil()
		if now := time.Now(); err == nil && (now.Before(first) || now.After(notAfter)) {
			return fmt.Errorf("the first certificate lasts until %s, and the served one until %s", first, notAfter)
		}
		return err
	})
}

func TestCreatedNodeHasTheSettingsOfGrantInvitationAndKubelet(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t)
	m.Apply(t, "g", lab.Token, `node: {labels: {pool: '"a"', rack: '"none"'}}`,
		"kubelet: {maxPods: 60, podPidsLimit: 9, registerWithTaints: [{key: pool, effect: NoSchedule}]}")
	invitation := func(rack string) lab.Command {
		return m.Admin("apply", "-o", "json", "-f", "-").Input(`{apiVersion: muster/v1, kind: Invitation, ` +
			`metadata: {name: racked}, spec: {grant: g, ` +
			`node: {labels: {rack: '"` + rack + `"'}, taints: ["own:NoExecute"]}}}`)
	}
	fails(t, invitation("not valid"), 2, "spec.node.labels.rack")
	var applied api.ApplyResponse
	must.Do(json.Unmarshal([]byte(invitation("r12").Run(t)), &applied))

	root, dir := t.TempDir(), t.TempDir()
	lab.WriteFile(t, filepath.Join(root, "etc/default/kubelet"),
		"KUBELET_EXTRA_ARGS=--cloud-provider=external --node-labels=disk=ssd,pool=b,node-role.kubernetes.io/admin=\n")
	agent := lab.Agent(dir, "--once", "--root", root, "--ticket-file", tempFile(t, applied.Items[0].Ticket))
	fails(t, agent.With("--kubelet-patch", tempFile(t, "tlsCertFile: /other\n")), 2, "line 1", "credentials")
	agent.With("--kubelet-patch", tempFile(t, "maxPods: 30\n")).Run(t)
	must.Contain(t, lab.ReadFile(t, filepath.Join(dir, "kubelet.yaml")), "maxPods: 30", "podPidsLimit: 9")

	labels := c.Kubectl("get", "node", "racked", "-o", "jsonpath={.metadata.labels}")
	must.Equal(t, "labels", labels.Run(t), `{"disk":"ssd","pool":"a","rack":"r12"}`)
	must.Contain(t, c.Kubectl("get", "node", "racked", "-o", "jsonpath={.spec.taints[*].key}").Run(t),
		"node.cloudprovider.kubernetes.io/uninitialized", "pool", "own")

	// The document keeps its effect after the machine has joined.
	must.Contain(t, invitation("r13").Run(t), `"changed": true`)
	must.Contain(t, invitation("r13").Run(t), `"changed": false`)
	agent.Run(t)
	must.Equal(t, "labels after a change", labels.Run(t), `{"disk":"ssd","pool":"a","rack":"r13"}`)

	apply := m.Admin("apply", "-f", "-")
	fails(t, apply.Input(lab.Grant("g", lab.Token, "kubelet: {maxPod: 1}")), 2, "spec.kubelet.maxPod", `"maxPods"`)
	fails(t, apply.Input(lab.Grant("g", lab.Token, "kubelet: {rotateCertificates: true}")), 2, "credentials")
}
