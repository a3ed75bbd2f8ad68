// Package eventlog checks a firmware's event log against the PCRs of a quote, and reads facts about the boot from it.
//
// The log comes from the machine, which may be hostile. A replay proves only the order of the digests in each PCR. It
// does not prove an event's type or data, or the order of events in different PCRs. The running system can also extend
// any PCR, and add an event to match. So a fact depends only on digests and on their position in their PCR, and a log
// that can be read in two ways gives no fact.
package eventlog

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/google/go-attestation/attest"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// MaxBytes is the size limit of a log. In base64, such a log fits into one request with the rest of a proof.
const MaxBytes = 512 << 10

// These PCRs have a role here. The TCG's PC Client Platform Firmware Profile assigns 0 to 7, and the UAPI Group's Linux
// TPM PCR Registry lists the others.
const (
	exitPCR       = 5
	secureBootPCR = 7
	grubPCR       = 8
	kernelPCR     = 9
	systemdPCR    = 12

	pcrCount = 24
)

// typeNoAction is the type of an event that extends no PCR.
const typeNoAction attest.EventType = 3

// Facts are what a log proves. A fact that it does not prove is nil, so that a rule which reads the fact fails.
type Facts struct {
	SecureBoot *bool `json:"secureBoot,omitempty"`
	// Cmdline is the kernel's command line, in the form that /proc/cmdline has.
	Cmdline *string `json:"cmdline,omitempty"`
}

// replayed holds the events of each PCR that the log explains completely. Any other PCR has no entry.
type replayed map[int][]attest.Event

// Verify returns the facts in a log, or the reason to refuse the log. An empty log has no facts.
//
// pcrs must be the verified values of the whole SHA-256 bank. cmdline is the command line that the machine reports,
// which counts only if the log has its digest.
func Verify(log []byte, pcrs []attest.PCR, cmdline string) (Facts, error) {
	if len(log) == 0 {
		return Facts{}, nil
	}
	parsed, err := parse(log)
	if err != nil {
		return Facts{}, err
	}
	events, err := replay(parsed, pcrs)
	if err != nil {
		return Facts{}, err
	}

	var facts Facts
	facts.SecureBoot, err = readSecureBoot(events[secureBootPCR])
	if err != nil {
		return Facts{}, err
	}
	facts.Cmdline, err = readCmdline(events, cmdline)
	if err != nil {
		return Facts{}, err
	}
	return facts, nil
}

func parse(log []byte) (*attest.EventLog, error) {
	// The parser's work is the number of digests times the number of algorithms that the header lists.
	const headerSizeOffset, maxHeaderBytes = 28, 1 << 10

	if len(log) > MaxBytes {
		return nil, fmt.Errorf("the event log is too large: the limit is %s", display.Size(MaxBytes))
	}
	if len(log) >= headerSizeOffset+4 && binary.LittleEndian.Uint32(log[headerSizeOffset:]) > maxHeaderBytes {
		return nil, errors.New("the event log is cut or malformed: it does not start with a valid header")
	}
	parsed, err := attest.ParseEventLog(log)
	if err != nil {
		return nil, fmt.Errorf("the event log is cut or malformed: %.200s", err.Error())
	}
	if !slices.Contains(parsed.Algs, attest.HashSHA256) {
		return nil, errors.New("the event log has no SHA-256 digests")
	}
	return parsed, nil
}

// replay checks the log against every PCR.
//
// A PCR that the running system extends does not replay, and looks like a PCR whose last events were cut. Such a PCR is
// therefore excused only if the log has the firmware's last event. An excused PCR gives no facts.
func replay(log *attest.EventLog, pcrs []attest.PCR) (replayed, error) {
	var counts [pcrCount]int
	for _, event := range log.Events(attest.HashSHA256) {
		if event.Type == typeNoAction {
			continue
		}
		if event.Index < 0 || event.Index >= pcrCount {
			return nil, errors.New("the event log is cut or malformed: it has an event for a PCR that does not exist")
		}
		counts[event.Index]++
	}

	events := replayed{}
	for _, pcr := range pcrs {
		// Verify accepts any value for a PCR without events, and adds events that it thinks the firmware forgot.
		verified, err := log.Verify([]attest.PCR{pcr})
		isExplained := len(verified) > 0 || bytes.Equal(pcr.Digest, make([]byte, sha256.Size))
		if err == nil && isExplained && len(verified) == counts[pcr.Index] {
			events[pcr.Index] = verified
		}
	}

	isComplete := slices.ContainsFunc(events[exitPCR], func(event attest.Event) bool {
		return measures(event, []byte("Exit Boot Services Returned with Success"))
	})
	for index, count := range counts {
		_, replays := events[index]
		switch {
		case replays:
		case count == 0 && (index == kernelPCR || !isExtendedAfterBoot(index)):
			return nil, fmt.Errorf("the event log was cut or edited: it has no events for PCR %d, which was extended",
				index)
		case count > 0 && (!isComplete || !isExtendedAfterBoot(index)):
			return nil, fmt.Errorf("the event log was cut or edited: it does not replay to the quoted value of PCR %d",
				index)
		}
	}
	return events, nil
}

// isExtendedAfterBoot reports whether a running system may extend a PCR. IMA extends 10, and systemd extends 9, 11 and
// 15. The PCRs above 15 are for applications and for a dynamic launch.
func isExtendedAfterBoot(index int) bool {
	return slices.Contains([]int{9, 10, 11}, index) || index >= 15
}

// measures reports whether an event's digest is the digest of data.
func measures(event attest.Event, data []byte) bool {
	digest := sha256.Sum256(data)
	return bytes.Equal(event.Digest, digest[:])
}

func errEdited(event attest.Event) error {
	return fmt.Errorf("the event log was edited: the data of an event in PCR %d does not match its digest", event.Index)
}

// encodeUTF16 returns text as UEFI encodes it, without a terminator.
func encodeUTF16(text string) []byte {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = binary.LittleEndian.AppendUint16(encoded, unit)
	}
	return encoded
}
