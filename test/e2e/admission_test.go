package e2e

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	kubeconfigs "github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// These tests check some admission rules against a real cluster. Package roster checks all of them against a stand-in.

func clusterCA(c *lab.Cluster) pki.Keypair {
	return must.Get(pki.KeypairFrom(must.Get(pki.ReadCerts(c.CACert)), must.Get(pki.ReadKey(c.CAKey)), time.Now()))
}

// nodeKubeconfig writes a kubeconfig with a node certificate that muster did not issue, and returns its path.
func nodeKubeconfig(t *testing.T, c *lab.Cluster, ca pki.Keypair, name string) string {
	key := must.Get(pki.NewKey())
	profile := api.Profile{
		CommonName: api.NodeUserPrefix + name, Groups: []string{api.NodeGroup},
		Usages: []api.Usage{api.UsageClient}, TTL: api.Duration(time.Hour),
	}
	config := kubeconfigs.Config{
		Server: c.URL, CAs: lab.ReadFile(t, c.CACert),
		Cert: pki.EncodeCerts(must.Get(ca.Sign(profile, key.Public(), time.Now()))), Key: must.Get(pki.EncodeKey(key)),
	}
	return tempFile(t, string(must.Get(config.Encode())))
}

func adoptCommand(t *testing.T, m *lab.Muster, kubeconfig string) lab.Command {
	return lab.Agent(t.TempDir(), "--once", "--ticket-file", m.TicketFile(t, "adopt"),
		"--kubelet-kubeconfig", kubeconfig)
}

func registerNode(t *testing.T, c *lab.Cluster, name string) {
	t.Helper()
	c.Kubectl("create", "-f", "-").Input(nodeObject(name, "")).Run(t)
}

func TestOnlyCAsThatTheClusterTrustsForClientsAdopt(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, front := lab.SharedCluster(t), must.Get(pki.NewCA("front", time.Now()))
	frontFile := tempFile(t, pki.EncodeCerts(front.Cert()))
	bothFile := tempFile(t, lab.ReadFile(t, frontFile)+lab.ReadFile(t, c.CACert))
	check := func(setUp string, m *lab.Muster) {
		t.Log("the server has", setUp)
		m.Apply(t, "adopt", "evidence: {kubelet: {}}")
		fails(t, adoptCommand(t, m, nodeKubeconfig(t, c, front, "old-1")), 3, "not genuine")
		m.AwaitLog(t, "the cluster does not accept client certificates from this CA")
		adoptCommand(t, m, nodeKubeconfig(t, c, clusterCA(c), "old-2")).Run(t)
	}

	check("a generated CA", lab.StartMuster(t, "--kube-server", c.URL, "--kube-server-ca", bothFile))
	check("the cluster's CA, and no kubeconfig",
		lab.StartMuster(t, append(c.CAFlags(), "--kube-server-ca", frontFile)...))
	m := c.StartMuster(t, "--kube-server-ca", frontFile)
	check("the CSR API", m)
	must.Equal(t, "it could read the cluster's client CAs", strings.Contains(m.Log(), "cannot read which CAs"), false)

	// An earlier version did not give the server the right to read the client CAs.
	c.Kubectl("-n", "kube-system", "patch", "role", "muster-server", "--type", "json", "-p",
		`[{"op": "remove", "path": "/rules/1"}]`).Run(t)
	lab.Await(t, "the server to lose that right", func() error {
		fails(t, adoptCommand(t, m, nodeKubeconfig(t, c, front, "old-1")), 3, "not genuine")
		return errUnless(strings.Contains(m.Log(), "cannot read which CAs"))
	})
	adoptCommand(t, m, nodeKubeconfig(t, c, clusterCA(c), "old-3")).Run(t)
}

func TestNoPathGivesAMemberTheNodeOfAnotherMachine(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t, c.CAFlags()...)

	m.Apply(t, "manual", lab.Token, "approval: manual")
	pending, _ := joinCommand(t, m, "manual", "db-1")
	agent := pending.Start(t)
	agent.AwaitLog(t, "pending approval")
	registerNode(t, c, "db-1")
	fails(t, m.Admin("approve", "db-1"), 3, "Node db-1")
	c.Kubectl("delete", "node", "db-1").Run(t)
	m.Admin("approve", "db-1").Run(t)
	must.Equal(t, "exit status", agent.Wait(t), 0)

	m.Apply(t, "g", lab.Token)
	oldDisk := lab.Agent(t.TempDir(), "--once", "--name", "a", "--ticket-file", m.TicketFile(t, "g", "--uses", "5"))
	oldDisk.Run(t)
	registerNode(t, c, "a")
	m.Admin("revoke", "a", "--delete-node").Run(t)
	m.Admin("forget", "a").Run(t)
	m.Admin("release", "a").Run(t)
	registerNode(t, c, "a")
	fails(t, oldDisk, 3, "Node a")

	dir := join(t, m, "g", "b")
	machine := lock(t, m, "b", dir)
	registerNode(t, c, "b")
	fails(t, m.Admin("approve", "b"), 3, "Node b was registered after", "--accept-node")
	m.Admin("approve", "b", "--accept-node").Run(t)
	must.Equal(t, "exit status", machine.Wait(t), 0)
}

func TestWebhookAndEgressTellNodesFromOtherMembers(t *testing.T) {
	lab.Need(t, append([]string{lab.Root}, lab.ControlPlane...)...)
	t.Parallel()
	c, socket := lab.SharedCluster(t), lab.SocketPath(t)
	m := c.StartEnforced(t, c.CAFlags()...)
	m.Flags, m.InstallFlags = append(m.Flags, "--egress-socket", socket), []string{"--hub"}
	m.Install(t, c)

	// A worker's certificate stays refused once a control-plane machine has its name.
	m.Apply(t, "g", lab.Token)
	m.Apply(t, "control", lab.Token, "role: controlplane", "approval: auto")
	worker := holderOf(c, join(t, m, "g", "a"), "kubelet")
	worker.works(t)
	m.Admin("forget", "a").Run(t)
	successor, _ := joinCommand(t, m, "control", "a")
	successor.With("--controlplane-dir", filepath.Join(t.TempDir(), "pki")).Run(t)
	c.KubectlAs(nodeKubeconfig(t, c, clusterCA(c), "a"), "get", "--raw", "/api/v1/services").Await(t, "ServiceList")
	worker.awaitRefusal(t, "did not issue")

	// This listener stands in for the kubelets of two nodes that are not members.
	listener := must.Get(net.Listen("tcp", lab.MusterIP+":0"))
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	for _, name := range []string{"paris", "adopted"} {
		c.Kubectl("create", "-f", "-").Input(nodeObject(name, lab.MusterIP)).Run(t)
	}
	m.Apply(t, "spokes", lab.Token, "role: cluster", "approval: auto", "services: [apiserver]")
	c.Kubectl("create", "namespace", "spoke").Run(t)
	spoke := lab.Cmd("muster", "cluster", "agent", "--kubeconfig", c.Kubeconfig,
		"--namespace", "spoke", "--name", "paris")
	spoke.With("--once", "--ticket-file", m.TicketFile(t, "spokes"),
		"--forward", "apiserver=127.0.0.1:"+lab.FreePort(t)).Run(t)
	m.Apply(t, "adopt", "evidence: {kubelet: {}}", "approval: manual", "services: [apiserver]")
	adoptCommand(t, m, nodeKubeconfig(t, c, clusterCA(c), "adopted")).Start(t).AwaitLog(t, "pending approval")

	for _, name := range []string{"paris", "adopted"} {
		c.KubectlAs(nodeKubeconfig(t, c, clusterCA(c), name), "get", "--raw", "/api/v1/nodes/"+name).Run(t)
		must.Contain(t, throughEgress(socket, name+":"+port), "200 OK")
	}
}

func TestReplacedControlPlaneMachineKeepsItsNode(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, id := lab.SharedCluster(t), startIssuer(t)
	m := c.StartMuster(t, c.CAFlags()...)
	m.Apply(t, "g", lab.OIDC(id), "when: true", "memberName: claims.host", "role: controlplane",
		"approval: auto", "replace: auto")
	install := func(subject string) {
		jwt := tempFile(t, id.JWT(issuer.Claims{"sub": subject, "host": "cp"}))
		lab.Agent(t.TempDir(), "--once", "--ticket-file", m.TicketFile(t, "g"),
			"--jwt-file", jwt, "--controlplane-dir", t.TempDir()).Run(t)
	}
	install("old")
	registerNode(t, c, "cp")
	uid := c.Kubectl("get", "node", "cp", "-o", "jsonpath={.metadata.uid}")
	before := uid.Run(t)
	install("new")
	must.Equal(t, "the Node's UID", uid.Run(t), before)
}
