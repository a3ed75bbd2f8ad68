package booted

import (
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

// This is how a machine image uses muster. Nobody runs `muster agent install`.
func TestPackageAndATicketFileMakeANode(t *testing.T) {
	guest.Need(t)
	c := guest.StartCluster(t)
	n := bootNode(t, c)

	step(t, "PackageStartsNothing", func(t *testing.T) {
		n.Install(t, guest.Package(t))
		for _, unit := range []string{"muster-agent", "muster-server"} {
			must.Equal(t, "state of "+unit, n.property(t, unit, "ActiveState"), "inactive")
			must.Equal(t, "start of "+unit+" at boot", n.property(t, unit, "UnitFileState"), "disabled")
		}
	})

	step(t, "BootDoesNotWaitForApproval", func(t *testing.T) {
		n.WriteFile(t, "/etc/muster/ticket", n.newTicket(t, "approval: manual"))
		n.Run(t, "systemctl enable muster-agent")
		n.Reboot(t) // This returns only when the boot is complete.

		c.Muster.AwaitMember(t, n.Name, "pending", func(m api.Member) bool { return m.State == api.StatePending })
		n.Await(t, "systemctl show --value --property StatusText muster-agent", "approv")
		n.Await(t, "systemctl is-system-running", "running")
	})

	step(t, "ApprovedNodeRunsAPod", func(t *testing.T) {
		c.Muster.Admin("approve", n.Name).Run(t)
		n.awaitReady(t)
		must.Contain(t, n.kubeletCommandLine(t), musterKubeconfigFlag)

		web := n.startPod(t, "web", "Default")
		awaitOutput(t, web.exec("cat", "/etc/resolv.conf"), "nameserver "+guest.GatewayIP)
	})
	t.Run("UnitIsHardened", func(t *testing.T) { n.checkRunsHardened(t, "muster-agent") })
}
