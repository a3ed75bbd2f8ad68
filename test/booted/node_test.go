package booted

import (
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
)

func TestInstalledNodeBecomesReady(t *testing.T) {
	guest.Need(t)
	c, g := guest.StartCluster(t), guest.Boot(t, "worker")
	g.Install(t, guest.Package(t))

	c.Muster.Apply(t, "nodes", lab.Token, "networks: ["+guest.Network+"]")
	g.WriteFile(t, "ticket", c.Muster.Admin("ticket", "nodes").Run(t))
	g.Run(t, "muster agent install --ticket-file ticket")
	c.AwaitReady(t, g.Name)

	g.Reboot(t)
	g.Await(t, "systemctl is-active muster-agent && systemctl is-active kubelet", "active")
}
