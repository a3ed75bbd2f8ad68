// Package booted tests muster's package on a booted Debian machine, with a real systemd, containerd and kubelet.
//
// Package guest runs the machine in qemu. A boot is slow, so most tests have several steps that share one. The steps
// are subtests that depend on each other, and a test stops at the first step that fails.
package booted

import (
	"os"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
