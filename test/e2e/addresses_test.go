package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// addBridge gives a node a bridge with an address.
func addBridge(t *testing.T, node *lab.Node, name, ip string) {
	const commands = "link add %s type bridge\naddr add %s/24 dev %[1]s\nlink set %[1]s up\n"
	node.Cmd("ip", "-batch", "-").Input(fmt.Sprintf(commands, name, ip)).Run(t)
}

// startServerOn starts a server on all addresses of a node, with the token grant g. It returns a command for the
// server's administrator, and the path of admin.yaml.
func startServerOn(t *testing.T, node *lab.Node) (admin lab.Command, adminFile string) {
	dataDir := t.TempDir()
	node.Cmd("muster", "server", "--data-dir", dataDir).Start(t).AwaitLog(t, "msg=serving")

	adminFile = filepath.Join(dataDir, "admin.yaml")
	admin = node.Cmd("muster", "--admin", adminFile)
	const grant = "{apiVersion: muster/v1, kind: Grant, metadata: {name: g}, " +
		"spec: {evidence: {token: {}}, networks: [10.0.0.0/8]}}"
	admin.With("apply", "-f", "-").Input(grant).Run(t)
	return admin, adminFile
}

func advertisedBy(t *testing.T, admin lab.Command) string {
	return strings.Join(must.Get(api.ParseTicket(admin.With("ticket", "g").Run(t))).Addresses, " ")
}

func TestPodNetworksAreNotAdvertisedButStayReserved(t *testing.T) {
	lab.Need(t, lab.Root, "nsenter", "nft")
	t.Parallel()
	server := lab.StartNode(t, "server")
	for i, name := range []string{
		"cni0", "docker0", "br-0123456789ab", "flannel.1", "vxlan.calico", "cilium_host", "kube-ipvs0", "veth1a2b",
	} {
		addBridge(t, server, name, fmt.Sprintf("10.244.%d.1", i))
	}
	addBridge(t, server, "br0", "10.0.0.1")
	addBridge(t, server, "vmbr0", "10.0.1.1")

	admin, adminFile := startServerOn(t, server)

	must.Equal(t, "addresses in a ticket", advertisedBy(t, admin), "10.0.0.1:7443 10.0.1.1:7443 "+server.IP+":7443")
	must.Equal(t, "admin.yaml has a pod network", strings.Contains(lab.ReadFile(t, adminFile), "10.244."), false)

	// The agent does not report its own pod bridge. It does report br1, which has the address of the server's cni0.
	node := lab.StartBehindNAT(t, "a", server)
	addBridge(t, node, "cni0", "10.245.0.1")
	addBridge(t, node, "br0", "10.0.2.1")
	addBridge(t, node, "br1", "10.244.0.1")
	ticket := tempFile(t, admin.With("ticket", "g", "--address", server.IP+":7443").Run(t))
	result := node.Agent("--once", "--ticket-file", ticket).Try()

	must.Do(result.Err)
	must.Contain(t, result.Stderr, "10.244.0.1: it is a name or address of the muster server")
	must.Equal(t, "certified", fmt.Sprint(certificate(node.StateDir(), "kubelet-server").IPAddresses), "[10.0.2.1]")
}

func TestVethInterfaceThatConnectsTheMachineIsAdvertised(t *testing.T) {
	lab.Need(t, lab.Root, "nsenter")
	t.Parallel()
	const rename = "link set eth0 down\nlink set eth0 name veth0\nlink set veth0 up\n"

	alone := lab.StartNode(t, "alone")
	alone.Cmd("ip", "-batch", "-").Input(rename).Run(t)
	addBridge(t, alone, "cni0", "10.244.0.1")
	admin, _ := startServerOn(t, alone)
	must.Equal(t, "without another address", advertisedBy(t, admin), alone.IP+":7443")

	routed := lab.StartNode(t, "routed")
	routed.Cmd("ip", "-batch", "-").Input(rename + "route add default dev veth0\n").Run(t)
	addBridge(t, routed, "br0", "10.0.0.1")
	admin, _ = startServerOn(t, routed)
	must.Equal(t, "with the default route", advertisedBy(t, admin), "10.0.0.1:7443 "+routed.IP+":7443")
}
