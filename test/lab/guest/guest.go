// Package guest boots a Debian machine in qemu, for the tests that need a real systemd.
//
// The guest is a machine on which `kubeadm join` could run next. It has systemd-resolved, containerd, a pod network, a
// kubelet with the units of Kubernetes' packages, and kubeadm. scripts/guest.sh builds its disk, and adds the files in
// testdata/root. Each [Boot] starts from that disk and never writes to it, so several test runs can share it.
// [BootUEFI] starts the same machine with firmware that measures the boot into a TPM.
//
// The guest's only network is a tap device in the sandbox of package lab, so the test binary must call [lab.Main]. The
// guest reaches the programs in the sandbox, such as those of [StartCluster], and nothing else. Commands run over SSH.
package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-k8s/muster/test/lab"
)

// These addresses are also in testdata/root/etc/systemd/network/eth0.network.
const (
	// IP is the guest's address.
	IP = "10.0.0.2"
	// GatewayIP is the sandbox's address on the guest's network. It is also the guest's name server.
	GatewayIP = "10.0.0.1"
	// Network is the guest's network. It lies within the network that examples/token.yaml names.
	Network = "10.0.0.0/24"
)

// Timeout bounds every command and every wait. It is longer than [lab.Timeout], because the guest is emulated.
const Timeout = 8 * time.Minute

const tapDevice = "guest0"

// Without tsc=reliable, the kernel reads the time from an emulated device, which makes Go programs very slow.
const kernelArgs = "console=ttyS0 quiet mitigations=off no_timer_check tsc=reliable net.ifnames=0"

// running is locked while a guest runs. An emulated guest keeps two processors busy, so only one runs at a time.
var running sync.Mutex

// Guest is a running machine.
type Guest struct {
	// Name is the host name.
	Name string

	image string
	qemu  *lab.Process
	ssh   *ssh.Client
}

// Need skips the test in `make test`, and on a machine that cannot run a guest. Call it first.
func Need(t testing.TB) {
	t.Helper()
	lab.FullOnly(t)
	lab.Need(t, append([]string{lab.Root, "qemu-system-x86_64", "kube-scheduler", "busybox"}, lab.ControlPlane...)...)
	if _, err := os.Stat(imageDir(t)); err != nil {
		lab.Need(t, "the image that `make guest` builds")
	}
}

// Boot starts a new guest with the given host name, and waits until it has booted. The guest is powered off when the
// test ends. If the test has failed, the end of the guest's journal is added to the test's log.
func Boot(t lab.T, name string) *Guest {
	t.Helper()
	g := newGuest(t, name)
	// With snapshot=on, qemu keeps all changes to the disk in a temporary file.
	g.powerOn(t, nil, "-drive", "if=virtio,format=raw,snapshot=on,file="+optionValue(filepath.Join(g.image, "disk")))

	g.WriteFile(t, "/run/image.tar", lab.ImageArchive(t))
	g.Run(t, "ctr -n k8s.io images import /run/image.tar")
	// The kubelet is enabled only now. Without a configuration it would restart in a loop, and slow the guest down.
	g.Run(t, "systemctl enable --no-reload kubelet")
	return g
}

// newGuest waits until no other guest runs, and creates the network of a guest that is still powered off.
func newGuest(t lab.T, name string) *Guest {
	t.Helper()
	running.Lock()
	t.Cleanup(running.Unlock)
	createTapDevice(t)
	return &Guest{Name: name, image: imageDir(t)}
}

// powerOn starts qemu with the flags for the guest's disk and other hardware, and waits until the guest has booted.
func (g *Guest) powerOn(t lab.T, moreKernelArgs []string, hardware ...string) {
	t.Helper()
	defer logDuration(t, "the boot", time.Now())
	commandLine := append([]string{kernelArgs, "systemd.hostname=" + g.Name}, moreKernelArgs...)
	qemu := lab.Cmd("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-accel", "tcg,thread=multi", "-cpu", "qemu64", "-smp", "2", "-m", "2048",
		"-kernel", filepath.Join(g.image, "kernel"), "-initrd", filepath.Join(g.image, "initrd"),
		"-append", strings.Join(commandLine, " "),
		"-netdev", "tap,id=lab,script=no,downscript=no,ifname="+tapDevice, "-device", "virtio-net-pci,netdev=lab",
		"-device", "virtio-rng-pci",
	).With(hardware...).Start(t)
	t.Cleanup(func() {
		if t.Failed() && !qemu.Ended() {
			g.logJournal(t)
		}
		g.disconnect()
	})

	g.qemu = qemu
	g.awaitBoot(t, "")
}

// optionValue escapes a value in one of qemu's comma-separated lists of options.
func optionValue(text string) string { return strings.ReplaceAll(text, ",", ",,") }

// Reboot restarts the guest, and waits until it has booted. It fails the test if a unit blocks the boot.
func (g *Guest) Reboot(t lab.T) {
	t.Helper()
	defer logDuration(t, "the reboot", time.Now())
	previous := g.Run(t, "cat "+bootIDFile)
	// The delay lets the command finish before the SSH server stops.
	g.Run(t, "systemd-run --on-active=1s --timer-property=AccuracySec=1ms systemctl reboot")
	g.awaitBoot(t, previous)
}

// bootIDFile has a new random value after each boot.
const bootIDFile = "/proc/sys/kernel/random/boot_id"

// awaitBoot waits until the guest has reached multi-user.target, in a boot other than the previous one.
func (g *Guest) awaitBoot(t lab.T, previousBootID string) {
	t.Helper()
	Await(t, "the guest to boot", func() error {
		if g.qemu.Ended() {
			t.Fatalf("qemu exited")
		}
		if err := g.connect(); err != nil {
			return err
		}
		result := g.exec("cat "+bootIDFile, "", connectTimeout)
		if result.Err == nil && strings.TrimSpace(result.Stdout) == previousBootID {
			return errors.New("the guest has not shut down yet")
		}
		return result.Err
	})
	g.Await(t, "systemctl is-active multi-user.target || { systemctl list-jobs >&2; false; }", "active")
}

func (g *Guest) logJournal(t lab.T) {
	const script = `systemctl --failed --no-legend
		for unit in muster-server muster-relay muster-agent kubelet; do
			journalctl --quiet --lines 40 --unit $unit | cut -c 1-400
		done`
	result := g.exec(script, "", time.Minute)
	t.Logf("the guest's failed units, and the end of its journal:\n%s%s", result.Stdout, result.Stderr)
}

// logDuration reports how long a slow step took, for `go test -v`.
func logDuration(t lab.T, what string, began time.Time) {
	t.Helper()
	t.Logf("%s took %s", what, time.Since(began).Round(time.Second))
}

func createTapDevice(t lab.T) {
	t.Helper()
	const commands = "tuntap add %[1]s mode tap\naddr add %[2]s/24 dev %[1]s\nlink set %[1]s up\n"
	lab.Cmd("ip", "-batch", "-").Input(fmt.Sprintf(commands, tapDevice, GatewayIP)).Run(t)
	t.Cleanup(func() { lab.Cmd("ip", "link", "delete", tapDevice).Run(t) })
}

func imageDir(t lab.T) string {
	t.Helper()
	return lab.Cmd(filepath.Join(repositoryRoot(t), "scripts", "guest.sh"), "--path").Run(t)
}

func repositoryRoot(t lab.T) string {
	t.Helper()
	return filepath.Dir(lab.Cmd("go", "env", "GOMOD").Run(t))
}
