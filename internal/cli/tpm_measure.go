package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
)

const tpmEventLogUsage = "read the firmware's event log from this `file` (default: the kernel's log, if there is one)"

// bootLoaderPCR is where the firmware records each program before it runs, so no other system can imitate its value.
const bootLoaderPCR = 4

// defaultRulePCRs cover the code that runs in a boot, the keys of Secure Boot, the initrd and the command line.
var defaultRulePCRs = []int{0, 2, 4, 7, 8, 9, 12}

// tpmMeasurement is the result of `muster tpm measure`. `muster try` reads it.
type tpmMeasurement struct {
	Claims json.RawMessage `json:"claims"`
	// When is a rule that accepts this boot.
	When string `json:"when"`
}

func newTPMMeasure() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "measure",
		Short: "Print what this machine booted, and a rule that accepts it",
		Long: `The command prints the claims that this machine has under a tpm grant with
"quote: true". Paste the last line into the spec of that grant. Run the command
as root, on a machine that you trust. It needs no server.`,
		Example: `# Print the PCRs, and a rule for the grant.
muster tpm measure

# Save the claims, to test a grant with muster try.
muster tpm measure -o json > claims.json`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	var sources evidence.Sources
	device := cmd.Flags().String("tpm", string(tpm.Default), "the TPM's device or socket `file`")
	cmd.Flags().StringVar(&sources.TPMEventLog, "tpm-event-log", "", tpmEventLogUsage)
	pcrs := cmd.Flags().IntSlice("pcrs", defaultRulePCRs, "check the PCRs with these `numbers` in the rule")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if slices.ContainsFunc(*pcrs, func(index int) bool { return index < 0 || index >= tpm.PCRCount }) {
			return usageError("--pcrs takes numbers from 0 to %d, as in 4,7,9", tpm.PCRCount-1)
		}
		measured, err := tpm.Device(*device).Measure(cmd.Context(), sources)
		if err != nil {
			return err
		}

		isExtended := func(index int) bool { return strings.Trim(measured.PCRs[strconv.Itoa(index)], "0") != "" }
		if !slices.ContainsFunc(*pcrs, isExtended) {
			p.note("warning: nothing was measured into the rule's PCRs, so the rule accepts any system on this " +
				"machine; enable measured boot in the firmware")
		} else if !slices.Contains(*pcrs, bootLoaderPCR) {
			p.note("warning: the rule leaves out PCR 4, so another system on this machine may be able to match it; " +
				"add 4 to --pcrs")
		}
		result := tpmMeasurement{Claims: measured.Claims.JSON(), When: bootRule(measured.BootClaims, *pcrs)}
		return show(p, result, func(p *page) { describeMeasurement(p, measured.BootClaims, result.When) })
	}
	return cmd
}

// bootRule returns a condition that is also a plain YAML string.
func bootRule(claims tpm.BootClaims, pcrs []int) string {
	var clauses []string
	for _, index := range slices.Compact(slices.Sorted(slices.Values(pcrs))) {
		key := strconv.Itoa(index)
		clauses = append(clauses, fmt.Sprintf("claims.pcrs[%q] == %q", key, claims.PCRs[key]))
	}
	if isOn := claims.Boot.SecureBoot; isOn != nil && *isOn {
		clauses = append(clauses, "claims.boot.secureBoot")
	}
	return strings.Join(clauses, " && ")
}

func describeMeasurement(p *page, claims tpm.BootClaims, when string) {
	const unproven = "(no claim: the event log does not prove it)"

	p.row("CLAIM", "VALUE")
	for index := range tpm.PCRCount {
		key := strconv.Itoa(index)
		p.row(fmt.Sprintf("pcrs[%q]", key), claims.PCRs[key])
	}

	secureBoot, cmdline := unproven, unproven
	if claims.Boot.SecureBoot != nil {
		secureBoot = strconv.FormatBool(*claims.Boot.SecureBoot)
	}
	if claims.Boot.Cmdline != nil {
		cmdline = *claims.Boot.Cmdline
	}
	p.row("boot.secureBoot", secureBoot)
	p.row("boot.cmdline", cmdline)

	p.blank()
	p.line("when: %s", when)
}
