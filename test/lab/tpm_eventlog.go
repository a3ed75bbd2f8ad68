package lab

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"unicode/utf16"
)

// Event is one measurement of a boot.
type Event struct {
	PCR  uint8
	Type uint32
	// Measured is what the digest covers, and Data is what the log shows.
	Measured, Data string
}

// EventLog is a firmware's event log.
type EventLog []Event

// The types of event, from the TCG's PC Client Platform Firmware Profile.
const (
	eventSeparator   = 4
	eventTag         = 6
	eventIPL         = 0xd
	eventVariable    = 0x80000001
	eventApplication = 0x80000003
	eventAction      = 0x80000007
)

// UEFIBoot returns the log of a boot by UEFI firmware, with the given events of a boot loader and a kernel.
func UEFIBoot(secureBoot bool, loader ...Event) EventLog {
	log := EventLog{SecureBootEvent(secureBoot)}
	for pcr := range uint8(8) {
		log = append(log, Event{pcr, eventSeparator, "\x00\x00\x00\x00", "\x00\x00\x00\x00"})
	}
	log = append(log, Event{4, eventApplication, "a boot loader", "its path"})
	log = append(log, loader...)
	for _, action := range []string{"Exit Boot Services Invocation", "Exit Boot Services Returned with Success"} {
		log = append(log, Event{5, eventAction, action, action})
	}
	return log
}

// SecureBootEvent returns the firmware's measurement of the variable SecureBoot.
func SecureBootEvent(isOn bool) Event {
	const vendor = "\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c"
	const lengths = "\x0a\x00\x00\x00\x00\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00"

	value := "\x00"
	if isOn {
		value = "\x01"
	}
	variable := vendor + lengths + toUTF16("SecureBoot") + value
	return Event{7, eventVariable, variable, variable}
}

// EFIStubEvent returns the event in which Linux measures its own command line.
func EFIStubEvent(cmdline string) Event {
	const tag = "\xed\x22\x3b\x8f" + "\x1a\x00\x00\x00" + "LOADED_IMAGE::LoadOptions\x00"
	return Event{9, eventTag, toUTF16(cmdline + "\x00"), tag}
}

// SystemdStubEvent returns the event in which systemd-stub measures a command line.
func SystemdStubEvent(cmdline string) Event {
	return Event{12, eventIPL, toUTF16(cmdline + "\x00"), toUTF16(cmdline + "\x00")}
}

// GRUBEvent returns an event in which GRUB measures a string. The label is grub_cmd or kernel_cmdline.
func GRUBEvent(label, text string) Event {
	return Event{8, eventIPL, text, label + ": " + text + "\x00"}
}

func toUTF16(text string) string {
	encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text))) // The type has a fixed size.
	return string(encoded)
}

// Bytes returns the log in the TCG's crypto-agile format, with SHA-256 digests.
func (l EventLog) Bytes() []byte {
	const (
		noAction = "\x00\x00\x00\x00\x03\x00\x00\x00"
		// oneSHA256 is a count of 1, and the ID of SHA-256.
		oneSHA256 = "\x01\x00\x00\x00\x0b\x00"
		specID    = "Spec ID Event03\x00" + "\x00\x00\x00\x00" + "\x00\x02\x00\x02" + oneSHA256 + "\x20\x00" + "\x00"
	)
	sized := func(data string) []byte {
		return append(binary.LittleEndian.AppendUint32(nil, uint32(len(data))), data...) //nolint:gosec // It is short.
	}

	log := slices.Concat([]byte(noAction), make([]byte, 20), sized(specID))
	for _, event := range l {
		digest := sha256.Sum256([]byte(event.Measured))
		log = binary.LittleEndian.AppendUint32(log, uint32(event.PCR))
		log = binary.LittleEndian.AppendUint32(log, event.Type)
		log = slices.Concat(log, []byte(oneSHA256), digest[:], sized(event.Data))
	}
	return log
}

// Measure extends the PCRs with each event of a log.
func (tpm TPM) Measure(t T, log EventLog) {
	t.Helper()
	for _, event := range log {
		tpm.Extend(t, event.PCR, event.Measured)
	}
}
