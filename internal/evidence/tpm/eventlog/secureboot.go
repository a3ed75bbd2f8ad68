package eventlog

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/google/go-attestation/attest"
)

// globalVariableGUID is EFI_GLOBAL_VARIABLE, 8be4df61-93ca-11d2-aa0d-00e098032b8c, in UEFI's byte order.
const globalVariableGUID = "\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c"

// secureBootValues are the values of the variable SecureBoot. Firmware without Secure Boot measures an empty value.
var secureBootValues = map[string]bool{"\x01": true, "\x00": false, "": false}

// secureBootVariable returns the UEFI_VARIABLE_DATA structure that the firmware measures for a value of SecureBoot.
func secureBootVariable(value string) []byte {
	const name = "SecureBoot"

	data := binary.LittleEndian.AppendUint64([]byte(globalVariableGUID), uint64(len(name)))
	data = binary.LittleEndian.AppendUint64(data, uint64(len(value)))
	return slices.Concat(data, encodeUTF16(name), []byte(value))
}

// readSecureBoot returns the value of SecureBoot, if the firmware measured it before the separator, and nothing
// measured it again. Only the firmware runs before the separator.
//
// go-attestation's ParseSecurebootState is not used. It goes by the events' types, fails on any key in the firmware
// that Go cannot parse, and reports "off" for a log that does not have the variable.
func readSecureBoot(events []attest.Event) (*bool, error) {
	var found []bool
	isTrusted, isFirmware := true, true
	for _, event := range events {
		isFirmware = isFirmware && !isSeparator(event)
		if measures(event, []byte("UEFI Debug Mode")) {
			isTrusted = false // A debugger can change what the firmware enforces.
		}

		for value, isOn := range secureBootValues {
			variable := secureBootVariable(value)
			isMeasured, isClaimed := measures(event, variable), bytes.Equal(event.Data, variable)
			// Some firmware measures only the value. The digest then does not say which variable it was.
			if isMeasured != isClaimed && !measures(event, []byte(value)) {
				return nil, errEdited(event)
			}
			if isMeasured {
				found = append(found, isOn)
				isTrusted = isTrusted && isFirmware
			}
		}
	}

	if !isTrusted || len(found) != 1 {
		return nil, nil
	}
	return &found[0], nil
}

// isSeparator reports whether an event has the digest of a separator. The value 1 reports an error of the firmware.
func isSeparator(event attest.Event) bool {
	return slices.ContainsFunc([]uint32{0, 1, 0xffffffff}, func(value uint32) bool {
		return measures(event, binary.LittleEndian.AppendUint32(nil, value))
	})
}
