package eventlog_test

import (
	"crypto"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-attestation/attest"

	"github.com/muster-k8s/muster/internal/evidence/tpm/eventlog"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

type events = lab.EventLog

var (
	initrd = lab.Event{PCR: 9, Type: 6, Measured: "an initrd", Data: "Linux initrd"}
	direct = lab.UEFIBoot(true, lab.EFIStubEvent("ro"), initrd)
)

func grub(cmdline string) events {
	return events{lab.GRUBEvent("grub_cmd", "linux "+cmdline), lab.GRUBEvent("kernel_cmdline", cmdline)}
}

// pcrsAfter returns the values that a TPM has after the events.
func pcrsAfter(log events) []attest.PCR {
	var pcrs []attest.PCR
	for index := range 24 {
		pcrs = append(pcrs, attest.PCR{Index: index, Digest: make([]byte, sha256.Size), DigestAlg: crypto.SHA256})
	}
	for _, event := range log {
		digest := sha256.Sum256([]byte(event.Measured))
		value := sha256.Sum256(slices.Concat(pcrs[event.PCR].Digest, digest[:]))
		pcrs[event.PCR].Digest = value[:]
	}
	return pcrs
}

func withData(event lab.Event, data string) lab.Event {
	event.Data = data
	return event
}

func TestLogGivesOnlyTheFactsThatItProves(t *testing.T) {
	const on, onAndRO = `{"secureBoot":true}`, `{"secureBoot":true,"cmdline":"ro"}`
	boot := func(loader ...events) events { return lab.UEFIBoot(true, slices.Concat(loader...)...) }
	stub, systemd := lab.EFIStubEvent, lab.SystemdStubEvent
	unlogged := func(pcrs ...uint8) (late events) {
		for _, pcr := range pcrs {
			late = append(late, lab.Event{PCR: pcr, Measured: "later"})
		}
		return late
	}
	off, long := lab.UEFIBoot(false), strings.Repeat(" ", eventlog.MaxCmdlineBytes)+"ro"
	debugger := lab.Event{PCR: 7, Measured: "UEFI Debug Mode", Data: "hidden"}
	onlyValue := lab.Event{PCR: 7, Measured: "\x00", Data: off[0].Data}

	for name, c := range map[string]struct {
		log, later     events
		reported, want string
	}{
		"the EFI stub":                {direct, nil, "ro", onAndRO},
		"another reported line":       {direct, nil, "rw", on},
		"Secure Boot off":             {off, nil, "ro", `{"secureBoot":false}`},
		"extended by the system":      {direct, unlogged(10, 11, 15, 16, 23), "ro", onAndRO},
		"PCR 9 extended later":        {direct, unlogged(9), "ro", on},
		"a second line":               {boot(events{stub("rw"), stub("ro")}), nil, "ro", on},
		"a first line in disguise":    {boot(events{withData(stub("rw"), "initrd"), stub("ro")}), nil, "ro", on},
		"text after a line break":     {boot(events{stub("rw\nro")}), nil, "rw\nro", on},
		"text that the kernel cuts":   {boot(events{stub(long)}), nil, long, on},
		"systemd-stub":                {boot(events{systemd("ro"), systemd("ro")}), nil, "ro", onAndRO},
		"systemd-stub and an add-on":  {boot(events{systemd("ro"), systemd("rw")}), nil, "ro", on},
		"PCR 12 in place of PCR 9":    {boot(events{withData(stub("rw"), ""), systemd("ro")}), nil, "ro", on},
		"PCR 12, with PCR 9 spoiled":  {boot(events{stub("rw"), systemd("ro")}), unlogged(9), "ro", on},
		"GRUB, loading twice":         {boot(grub("/k rw"), grub("/k ro")), nil, "", on},
		"GRUB, against the EFI stub":  {boot(events{stub("rw")}, grub("/k ro")), nil, "", on},
		"GRUB, with only a label":     {boot(grub("/k ro")[1:]), nil, "", on},
		"GRUB, with a failed command": {boot(grub("/k rw")[:1], grub("/k ro")[1:]), nil, "", on},
		"GRUB, with a hidden command": {boot(events{withData(grub("/k rw")[0], "")}, grub("/k ro")), nil, "", on},
		"GRUB, and a chain loader": {
			boot(events{lab.GRUBEvent("grub_cmd", "chainloader /k rw")}, grub("/k ro")), nil, "", on,
		},
		"GRUB and the EFI stub": {
			boot(grub("/k ro"), events{initrd, stub("BOOT_IMAGE=/k ro")}), nil, "",
			`{"secureBoot":true,"cmdline":"BOOT_IMAGE=/k ro"}`,
		},
		"no SecureBoot":                  {off[1:], nil, "", `{}`},
		"SecureBoot twice":               {slices.Concat(direct[:1], off), nil, "", `{}`},
		"SecureBoot after the separator": {slices.Concat(off[1:], direct[:1]), nil, "", `{}`},
		"a debugger":                     {slices.Concat(events{debugger}, boot()), nil, "", `{}`},
		"only the variable's value":      {slices.Concat(events{onlyValue}, off[1:]), nil, "", `{}`},
	} {
		facts, err := eventlog.Verify(c.log.Bytes(), pcrsAfter(slices.Concat(c.log, c.later)), c.reported)
		must.Equal(t, name+": error", err, nil)
		must.Equal(t, name, string(must.Get(json.Marshal(facts))), c.want)
	}
}

func TestLogThatIsCutAnywhereIsRefused(t *testing.T) {
	// The second log does not have the firmware's last events.
	for _, log := range []events{direct, direct[:len(direct)-2]} {
		whole, pcrs := log.Bytes(), pcrsAfter(log)
		for size := 1; size < len(whole); size++ {
			_, err := eventlog.Verify(whole[:size], pcrs, "ro")
			must.Fail(t, err, "", "cut")
		}
	}
}

func TestEditedLogIsRefused(t *testing.T) {
	log := lab.UEFIBoot(false, append(grub("/k rw"), initrd, lab.SystemdStubEvent("rw"))...)
	check := func(edited events, reason string) {
		t.Helper()
		_, err := eventlog.Verify(edited.Bytes(), pcrsAfter(log), "")
		must.Fail(t, err, "", reason)
	}
	replace := func(old, with lab.Event) events {
		i := slices.Index(log, old)
		return slices.Replace(slices.Clone(log), i, i+1, with)
	}

	on, cmdline := lab.SecureBootEvent(true), grub("/k rw")[1]
	check(replace(log[0], on), "does not replay to the quoted value of PCR 7")
	check(replace(log[0], withData(log[0], on.Data)), "an event in PCR 7 does not match its digest")
	check(replace(log[0], withData(log[0], "")), "an event in PCR 7 does not match its digest")
	check(replace(cmdline, grub("/k ro")[1]), "does not replay to the quoted value of PCR 8")
	check(replace(cmdline, withData(cmdline, grub("/k ro")[1].Data)), "an event in PCR 8 does not match its digest")
	check(append(slices.Clone(log), lab.Event{PCR: 24}), "a PCR that does not exist")
	for _, pcr := range []uint8{0, 7, 8, 9, 12} {
		check(slices.DeleteFunc(slices.Clone(log), func(e lab.Event) bool { return e.PCR == pcr }), "no events for PCR")
	}
}

func TestLogMayBeAsLargeAsTheLimit(t *testing.T) {
	log := lab.UEFIBoot(true, initrd)
	padded := withData(initrd, initrd.Data+strings.Repeat(" ", eventlog.MaxBytes-len(log.Bytes())))
	must.Get(eventlog.Verify(lab.UEFIBoot(true, padded).Bytes(), pcrsAfter(log), ""))

	padded.Data += " "
	_, err := eventlog.Verify(lab.UEFIBoot(true, padded).Bytes(), pcrsAfter(log), "")
	must.Fail(t, err, "", "the limit is 512 KiB")
}

// Whatever log comes with the PCRs of a boot, it must not give a fact that is false for that boot.
func FuzzEventLog(f *testing.F) {
	boots := map[string]events{
		"rw":               lab.UEFIBoot(false, lab.EFIStubEvent("rw"), initrd, lab.EFIStubEvent("ro")),
		"BOOT_IMAGE=/k rw": lab.UEFIBoot(false, append(grub("/k rw"), lab.GRUBEvent("kernel_cmdline", "/k ro"))...),
	}
	for _, log := range boots {
		f.Add(log.Bytes(), "ro")
	}
	f.Fuzz(func(t *testing.T, log []byte, reported string) {
		for cmdline, boot := range boots {
			facts, _ := eventlog.Verify(log, pcrsAfter(boot), reported)
			if facts.SecureBoot != nil && *facts.SecureBoot || facts.Cmdline != nil && *facts.Cmdline != cmdline {
				t.Fatalf("the log gives the false facts %s", must.Get(json.Marshal(facts)))
			}
		}
	})
}
