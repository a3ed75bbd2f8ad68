package eventlog

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-attestation/attest"
)

// MaxCmdlineBytes is the length of the longest command line that becomes a fact. Linux on x86-64 and arm64 ignores the
// rest of a longer one, so a rule could match an option that had no effect.
const MaxCmdlineBytes = 2047

// loadOptionsTag starts the data of the event in which Linux's EFI stub measures its command line. It is
// LOAD_OPTIONS_EVENT_TAG_ID, 0x8f3b22ed.
const loadOptionsTag = "\xed\x22\x3b\x8f"

// readCmdline returns the kernel's command line, or nil if the log does not prove one.
//
// The PCRs that were extended choose the source, because a hostile system cannot make a PCR empty again. It can fill an
// empty PCR 8 with events like GRUB's. A command line from GRUB always starts with BOOT_IMAGE=, so it then still does
// not equal a command line from another source.
func readCmdline(events replayed, reported string) (*string, error) {
	kernelEvents, kernelReplays := events[kernelPCR]

	cmdline, isProven := reported, false
	switch {
	case len(events[grubPCR]) > 0:
		commands, err := readGRUBStrings(events[grubPCR])
		if err != nil {
			return nil, err
		}
		cmdline, isProven = findGRUBCmdline(commands)

	case len(kernelEvents) > 0:
		// The stub measures the command line first. Any later event may come from the running system.
		isProven = isLoadOptions(kernelEvents[0])

	case kernelReplays && len(events[systemdPCR]) > 0:
		// The kernel is too old to measure anything. systemd-boot and systemd-stub may each measure the same line.
		differs := func(event attest.Event) bool { return !measuresUTF16(event, cmdline) }
		isProven = !slices.ContainsFunc(events[systemdPCR], differs)
	}

	contradicts := func(event attest.Event) bool { return isLoadOptions(event) && !measuresUTF16(event, cmdline) }
	if !isProven || slices.ContainsFunc(kernelEvents, contradicts) || !isWholeLine(cmdline) {
		return nil, nil
	}
	return &cmdline, nil
}

func isLoadOptions(event attest.Event) bool {
	return bytes.HasPrefix(event.Data, []byte(loadOptionsTag))
}

// measuresUTF16 reports whether an event measures text as UEFI load options. Not every loader adds a terminator.
func measuresUTF16(event attest.Event, text string) bool {
	return measures(event, encodeUTF16(text+"\x00")) || measures(event, encodeUTF16(text))
}

// isWholeLine reports whether the kernel uses all of a command line. The EFI stub stops at a line break or a zero.
func isWholeLine(cmdline string) bool {
	return len(cmdline) <= MaxCmdlineBytes && utf8.ValidString(cmdline) &&
		!strings.ContainsFunc(cmdline, unicode.IsControl)
}

var (
	// grubLabels start the data of GRUB's events. The digest covers only the text between the label and the final zero.
	grubLabels = []string{"grub_cmd: ", "kernel_cmdline: ", "module_cmdline: "}
	// linuxCommands load Linux. otherLoaders start a system without logging its command line in the same way.
	linuxCommands = []string{"linux", "linuxefi", "linux16"}
	otherLoaders  = []string{
		"chainloader", "multiboot", "multiboot2", "legacy_kernel", "xen_hypervisor", "kfreebsd", "knetbsd", "kopenbsd",
	}
)

// readGRUBStrings returns the text of each event. It returns nil if any event is not GRUB's, because that event could
// hide a command.
func readGRUBStrings(events []attest.Event) ([]string, error) {
	var texts []string
	for _, event := range events {
		for _, label := range grubLabels {
			text, hasLabel := strings.CutPrefix(strings.TrimSuffix(string(event.Data), "\x00"), label)
			switch {
			case !hasLabel:
			case measures(event, []byte(text)):
				texts = append(texts, text)
			case !measures(event, []byte(text+"\x00")) && !measures(event, event.Data):
				return nil, errEdited(event)
			}
		}
	}
	if len(texts) != len(events) {
		return nil, nil
	}
	return texts, nil
}

// findGRUBCmdline does not trust the label kernel_cmdline. It looks for the only command that loaded a system. GRUB
// measures the command line directly after that command, with quotes added to its arguments.
func findGRUBCmdline(texts []string) (cmdline string, ok bool) {
	unquote := strings.NewReplacer(`"`, "", `'`, "", `\`, "").Replace

	var found []string
	for i, text := range texts {
		command, arguments, _ := strings.Cut(text, " ")
		if slices.Contains(otherLoaders, command) {
			return "", false
		}
		if slices.Contains(linuxCommands, command) {
			if i+1 == len(texts) || unquote(texts[i+1]) != unquote(arguments) {
				return "", false
			}
			found = append(found, texts[i+1])
		}
	}
	if len(found) != 1 {
		return "", false
	}
	return "BOOT_IMAGE=" + found[0], true
}
