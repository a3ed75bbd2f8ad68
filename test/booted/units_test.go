package booted

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

// exposureLimit is on the scale of `systemd-analyze security`, where a unit without any sandbox gets 9.6.
const exposureLimit = 4.0

var (
	exposureLine = regexp.MustCompile(`Overall exposure level for \S+: ([\d.]+)`)
	pinPattern   = regexp.MustCompile(`sha256:[0-9a-f]{64}`)
)

// checkInstalledUnits needs a guest on which the server and the agent are installed. It adds a relay, makes the server
// use that relay, and checks all three services.
func (n node) checkInstalledUnits(t *testing.T) {
	pin := pinPattern.FindString(n.Run(t, "muster status"))
	n.Run(t, "muster relay install --listen 127.0.0.1:7445 --metrics-listen 127.0.0.1:7446 --allow-server "+pin)
	n.Run(t, "muster server install --relay 127.0.0.1:7445")
	n.Await(t, "busybox wget -q -O - http://127.0.0.1:7446/metrics | grep ^muster_relay_servers", "} 1")

	for _, unit := range []string{"muster-server", "muster-agent", "muster-relay"} {
		n.checkRunsHardened(t, unit)
	}
}

// checkRunsHardened checks that a service has run without a crash, in a sandbox that systemd rates as tight.
func (n node) checkRunsHardened(t *testing.T, unit string) {
	t.Helper()
	must.Equal(t, "state of "+unit, n.property(t, unit, "SubState"), "running")
	must.Equal(t, "restarts of "+unit, n.property(t, unit, "NRestarts"), "0")

	report := n.Run(t, "systemd-analyze security "+unit)
	match := exposureLine.FindStringSubmatch(report)
	if match == nil {
		t.Fatalf("systemd-analyze gave %s no exposure level:\n%s", unit, report)
	}
	t.Log(match[0])
	if exposure := must.Get(strconv.ParseFloat(match[1], 64)); exposure >= exposureLimit {
		t.Errorf("the exposure of %s is %.1f, want less than %.1f:\n%s", unit, exposure, exposureLimit, report)
	}
}
