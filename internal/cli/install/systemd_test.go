package install

import (
	"os"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestSystemctlIsNotCalledWhereSystemdIsNotRunning(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	must.Do(os.Remove(m.Path("/run/systemd/system")))

	must.Get(m.installAgent(m.agent()))
	err := m.RestartNode(t.Context(), api.OutputKubelet)

	must.Fail(t, err, "", "systemd is not running")
	m.expectCalls()
}

func TestKubeletThatWasTurnedOffIsNotRestarted(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("is-enabled --quiet kubelet", "is-active --quiet kubelet")

	must.Do(m.RestartNode(t.Context(), api.OutputKubelet))

	m.expectCalls("is-enabled --quiet kubelet", "is-active --quiet kubelet")
}

func TestServiceThatFailsToStartIsReportedWithItsJournal(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("restart muster-agent.service")

	_, err := m.installAgent(m.agent())

	must.Fail(t, err, "", "journalctl -u muster-agent.service")
	m.expectCalls("daemon-reload", "restart muster-agent.service")
}
