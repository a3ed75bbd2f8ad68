package booted

import (
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

// deliverCertificate is a typical --on-change command. It hands a file to a service that runs as another user.
const deliverCertificate = `#!/bin/sh -e
install -o nobody -m 0400 "$MUSTER_STATE_DIR/pki/ca.crt" /etc/delivered.crt
systemctl restart systemd-resolved
setpriv --reuid nobody cp /etc/delivered.crt /tmp/delivered.crt
`

func TestSandboxAllowsWhatTheFlagsNeedAndAFailedInstallIsRolledBack(t *testing.T) {
	guest.Need(t)
	c, g := guest.StartCluster(t), guest.Boot(t, "worker")
	g.Install(t, guest.Package(t))
	c.Muster.Apply(t, "nodes", lab.Token, "networks: ["+guest.Network+"]")
	g.WriteFile(t, "ticket", c.Muster.Admin("ticket", "nodes").Run(t))

	t.Run("ServerUsesALowPortAndAnotherUsersFile", func(t *testing.T) {
		g.WriteFile(t, "/home/alice/token", "a token that is long enough for a server")
		g.Run(t, "chown -R nobody /home/alice && chmod 700 /home/alice")
		g.Run(t, "muster server install --listen 127.0.0.1:443 --token-file /home/alice/token "+
			"--egress-socket /run/egress/sock")
		g.Run(t, "muster status && test -S /run/egress/sock")
	})
	t.Run("ServerThatDoesNotStartGetsItsOldUnitBack", func(t *testing.T) {
		unit := g.Run(t, "systemctl cat muster-server")
		// The running server holds this port, so no check can tell in advance that two flags name it.
		result := g.Try("muster server install --metrics-listen 127.0.0.1:443")
		must.Contain(t, result.Stderr, "services are as they were")
		must.Equal(t, "unit", g.Run(t, "systemctl cat muster-server"), unit)
		g.Run(t, "muster status")

		must.Contain(t, g.Run(t, "muster server uninstall 2>&1"), "egress socket", "was kept")
		g.Run(t, "test -e /var/lib/muster/server/muster.db && ! systemctl is-active muster-server")
	})

	t.Run("KubeletInACrashLoopFailsTheInstall", func(t *testing.T) {
		g.WriteFile(t, "/etc/systemd/system/kubelet.service.d/fast.conf", "[Service]\nRestartSec=0\n")
		g.WriteFile(t, "/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--no-such-flag\n")
		result := g.Try("muster agent install --ticket-file ticket")
		g.Run(t, "rm /etc/default/kubelet /etc/systemd/system/kubelet.service.d/fast.conf")

		must.Contain(t, result.Stderr, "does not stay up", "no-such-flag",
			"services are as they were", "member key is kept")
		must.Equal(t, "what is left", g.Run(t, "find /etc/systemd/system -name '*muster*'"), "")
		g.Run(t, "! systemctl is-active muster-agent")
	})
	t.Run("OnChangeCommandRunsInTheService", func(t *testing.T) {
		g.WriteFile(t, "/root/deliver", deliverCertificate)
		g.Run(t, "chmod 700 /root/deliver && muster agent install --on-change /root/deliver")

		// The agent repairs a missing file when it starts, and that counts as a change.
		g.Run(t, "rm -f /etc/delivered.crt /tmp/delivered.crt /var/lib/muster/agent/node.env")
		g.Run(t, "systemctl restart muster-agent")
		g.Await(t, "stat -c %U /tmp/delivered.crt", "nobody")
	})
}
