package install

import (
	"os"
	"testing"
	"testing/synctest"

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

	m.expectCalls()
}

func TestServiceThatFailsToStartIsReportedWithItsJournal(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("restart muster-agent.service")

	_, err := m.installAgent(m.agent())

	must.Fail(t, err, "", "journalctl -u muster-agent.service")
	m.expectCalls("restart muster-agent.service", "stop muster-agent.service")
}

func TestKubeletInACrashLoopDoesNotCountAsRestarted(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	synctest.Test(t, func(t *testing.T) {
		must.Do(m.RestartNode(t.Context(), api.OutputKubelet))

		m.write("/run/crash-loop", "") // The service is active whenever it is asked, but each time as a new process.
		must.Fail(t, m.RestartNode(t.Context(), api.OutputKubelet), "", "keeps restarting")
	})
}
