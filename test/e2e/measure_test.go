package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func TestMeasuredRuleAdmitsOnlyThatBoot(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	t.Parallel()
	m, chip := lab.StartMuster(t), lab.StartBlankTPM(t)
	measure := lab.Cmd("muster", "tpm", "measure", "--tpm", chip.Socket)
	must.Contain(t, measure.Try().Stderr, "nothing was measured")
	fails(t, measure.With("--pcrs", "24"), 2, "from 0 to 23")

	log := lab.UEFIBoot(true, lab.GRUBEvent("grub_cmd", "linux /k ro"), lab.GRUBEvent("kernel_cmdline", "/k ro"))
	chip.Measure(t, log)
	logFile, cutFile := tempFile(t, string(log.Bytes())), tempFile(t, string(log[:len(log)-1].Bytes()))
	fails(t, measure.With("--tpm-event-log", cutFile), 2, "was cut or edited")
	printed := measure.With("--tpm-event-log", logFile).Run(t)
	must.Contain(t, printed, chip.PCR(t, 7), "BOOT_IMAGE=/k ro", "&& claims.boot.secureBoot")
	must.Contain(t, measure.With("--pcrs", "7,9").Try().Stderr, "leaves out PCR 4")
	mustLack(t, measure.Try().Stderr, "warning")

	hash := lab.Cmd("muster", "tpm", "identify", "--tpm", chip.Socket).Run(t)
	lastLine := printed[strings.LastIndex(printed, "\n")+1:]
	m.Apply(t, "g", fmt.Sprintf("evidence: {tpm: {ekHashes: [%q], quote: true}}", hash), lastLine)
	try := func(format string, flags ...string) lab.Command {
		return m.Admin("try", "g", "--claims", tempFile(t, measure.With("-o", format).With(flags...).Run(t)))
	}
	try("json", "--tpm-event-log", logFile).Run(t)
	try("yaml", "--tpm-event-log", logFile).Run(t)

	ticket := m.TicketFile(t, "g")
	doctor := lab.Cmd("muster", "doctor", "--root", t.TempDir(), "--ticket-file", ticket, "--tpm", chip.Socket)
	must.Contain(t, doctor.With("--tpm-event-log", logFile).Try().Stdout, "has tpm evidence to show")
	must.Contain(t, doctor.With("--tpm-event-log", cutFile).Try().Stdout, "was cut or edited")

	agent := onceWith(t, ticket, "--tpm", chip.Socket, "--name", "metal")
	fails(t, agent.With("--tpm-event-log", cutFile), 3, "was cut or edited", "--tpm-event-log")
	fails(t, agent.With("--tpm-event-log", tempFile(t, strings.Repeat("x", 2<<20))), 3, "the limit is 512 KiB")
	must.Contain(t, m.Admin("audit", "log").Run(t), "was cut or edited", "the limit is 512 KiB")

	// The service runs in a sandbox with a private /tmp, unless a flag names a file there.
	root := imageRoot(t)
	lab.Cmd("muster", "agent", "install", "--root", root, "--name", "metal",
		"--ticket-file", ticket, "--tpm", chip.Socket, "--tpm-event-log", logFile).Run(t)
	must.Contain(t, execStart(t, root, "agent"), "--tpm-event-log="+logFile)
	mustLack(t, lab.ReadFile(t, filepath.Join(root, "etc/systemd/system/muster-agent.service")), "PrivateTmp")

	wanted := chip.PCR(t, 9)
	chip.Extend(t, 9, "another initrd")
	result := try("json").Try()
	must.Equal(t, "exit status", result.Status, 3)
	must.Contain(t, result.Stdout, "PCR 9 differs", "The rule wants:   "+wanted, "The machine has:  "+chip.PCR(t, 9))
}
