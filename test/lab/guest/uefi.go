package guest

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
)

// Debian's package ovmf has the firmware, and a template for the firmware's variables. Secure Boot is off.
const (
	firmwareCode      = "/usr/share/OVMF/OVMF_CODE_4M.fd"
	firmwareVariables = "/usr/share/OVMF/OVMF_VARS_4M.fd"
)

// UEFIGuest is a guest whose firmware measures each boot into a TPM, which is /dev/tpmrm0 in the guest. The firmware
// starts the kernel directly, without a boot loader. The disk, the TPM and the firmware's variables keep their content
// while the guest is powered off.
type UEFIGuest struct {
	*Guest

	disk, variables, tpmState string
	swtpm                     *lab.Process
}

// NeedUEFI is like [Need], for a test that calls [BootUEFI].
func NeedUEFI(t testing.TB) {
	t.Helper()
	Need(t)
	lab.Need(t, "qemu-img", "swtpm")
	if _, err := os.Stat(firmwareCode); err != nil {
		lab.Need(t, "the firmware that `make guest` installs")
	}
}

// BootUEFI is like [Boot], for a guest with OVMF and a new TPM. It does not prepare the guest to run pods.
func BootUEFI(t lab.T, name string) *UEFIGuest {
	t.Helper()
	dir := t.TempDir()
	g := &UEFIGuest{
		Guest:     newGuest(t, name),
		disk:      filepath.Join(dir, "disk.qcow2"),
		variables: lab.WriteFile(t, filepath.Join(dir, "variables.fd"), lab.ReadFile(t, firmwareVariables)),
		tpmState:  t.TempDir(),
	}
	// The new file holds only the guest's changes to the shared disk.
	lab.Cmd("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(g.image, "disk"), g.disk).Run(t)

	g.start(t, nil)
	return g
}

// PowerCycle powers the guest off, and boots it again with more arguments on the kernel's command line. Without such
// arguments, the guest boots as it did the first time. The guest runs until t ends, so do not pass a subtest.
func (g *UEFIGuest) PowerCycle(t lab.T, moreKernelArgs ...string) {
	t.Helper()
	// The delay lets the command finish before the SSH server stops.
	g.Run(t, "systemd-run --on-active=1s --timer-property=AccuracySec=1ms systemctl poweroff")
	g.disconnect()
	Await(t, "the guest to power off", func() error {
		if !g.qemu.Ended() || !g.swtpm.Ended() {
			return errors.New("qemu or swtpm is still running")
		}
		return nil
	})

	g.start(t, moreKernelArgs)
}

func (g *UEFIGuest) start(t lab.T, moreKernelArgs []string) {
	t.Helper()
	// swtpm exits when qemu does.
	socket := lab.SocketPath(t)
	g.swtpm = lab.Cmd("swtpm", "socket", "--tpm2", "--terminate", "--tpmstate", "dir="+g.tpmState,
		"--ctrl", "type=unixio,path="+socket).Start(t)
	g.swtpm.Await(t, "the TPM", func() error {
		_, err := os.Stat(socket)
		return err
	})

	// On a busy machine, two emulated processors spend most of their time waiting for each other.
	g.powerOn(t, moreKernelArgs, "-machine", "q35", "-smp", "1",
		"-drive", "if=pflash,format=raw,readonly=on,file="+firmwareCode,
		"-drive", "if=pflash,format=raw,file="+optionValue(g.variables),
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file="+optionValue(g.disk),
		"-chardev", "socket,id=swtpm,path="+optionValue(socket),
		"-tpmdev", "emulator,id=tpm,chardev=swtpm", "-device", "tpm-tis,tpmdev=tpm",
	)
}
