package install

import (
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestLastFatalMessageIsTheReasonWhyTheKubeletExited(t *testing.T) {
	const (
		routine = `E0101 12:00:00.000000 1 kubelet.go:1] "Error updating node status" err="timeout"` + "\n"
		invalid = `E0101 12:00:01.0 1 run.go:72] "command failed" err="invalid \"maxPods\", path: &TypeMeta{Kind:}"`
		exited  = "\nkubelet.service: Main process exited, code=exited, status=1/FAILURE\n"
	)
	for log, want := range map[string]string{
		routine:                    "",
		routine + invalid + exited: `invalid "maxPods"`,
		invalid + exited + "Error: unknown flag: --old" + exited: "unknown flag: --old",
	} {
		must.Equal(t, "the message", lastFatalMessage(log), want)
	}
}
