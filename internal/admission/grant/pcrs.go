package grant

// This file has the warnings and the explanations for rules that read what a machine booted.

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/muster-k8s/muster/internal/evidence/rule"
)

const (
	pcrsClaim = "pcrs"
	bootClaim = "boot"
)

var (
	pcrIndexPattern = regexp.MustCompile(`^(1?[0-9]|2[0-3])$`)
	pcrValuePattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
	bootFacts       = []string{"cmdline", "secureBoot"}
)

// needsQuoteFor reports whether a claim is one that the grant would have if it asked for a quote.
func needsQuoteFor(g *Grant, claim string) bool {
	tpm := g.Spec.Evidence.TPM
	return tpm != nil && !tpm.Quote && (claim == pcrsClaim || claim == bootClaim)
}

// warnOfBootRules adds a warning for each part of `when` that does not check the boot as its author expects.
func warnOfBootRules(g *Grant, r *Report) {
	if tpm := g.Spec.Evidence.TPM; tpm == nil || !tpm.Quote {
		return
	}
	if !g.whenReads(pcrsClaim) && !g.whenReads(bootClaim) {
		r.Warn("spec.evidence.tpm.quote", "`when` reads neither claims.pcrs nor claims.boot, so every boot is "+
			"accepted: add the rule that `muster tpm measure` prints")
		return
	}

	for _, path := range g.when.Paths() {
		index, isPCR := pcrIndex(path)
		switch {
		case isPCR && !pcrIndexPattern.MatchString(index):
			r.Warn("spec.when", `there is no PCR %.20q: the keys of claims.pcrs are "0" to "23"`, index)
		case isPCR && index == "10":
			r.Warn("spec.when", "PCR 10 changes while Linux runs, and muster does not notice those changes: "+
				"leave it out")
		case len(path) > 1 && path[0] == bootClaim && !slices.Contains(bootFacts, path[1]):
			r.Warn("spec.when", "claims.boot has no fact %.70q; it can have cmdline and secureBoot", path[1])
		}
	}
	for _, comparison := range g.when.Comparisons() {
		if index, isPCR := pcrIndex(comparison.Path); isPCR && !pcrValuePattern.MatchString(comparison.Value) {
			r.Warn("spec.when", "PCR %.20s never equals %.70q: a value is 64 hex digits in lower case, without 0x",
				index, comparison.Value)
		}
	}
}

// pcrIndex returns the key of claims.pcrs that a path reads.
func pcrIndex(path []string) (index string, isPCR bool) {
	if len(path) != 2 || path[0] != pcrsClaim {
		return "", false
	}
	return path[1], true
}

// PCRMismatch is a PCR that has none of the values that a rule names for it.
type PCRMismatch struct {
	PCR   string   `json:"pcr"`
	Wants []string `json:"wants"`
	// Has is empty if the claims do not have the PCR.
	Has string `json:"has"`
}

// pcrMismatches explains the clauses of a condition that do not hold, in the order in which they name the PCRs.
func pcrMismatches(clauses []rule.Clause, claims rule.Claims) []PCRMismatch {
	var machine struct {
		PCRs map[string]string `json:"pcrs"`
	}
	_ = json.Unmarshal(claims.JSON(), &machine) // a claim of the wrong type counts as missing

	var all []PCRMismatch
	for _, clause := range clauses {
		condition, err := rule.Compile[bool](clause.Expression)
		if clause.Holds || err != nil {
			continue
		}
		for _, comparison := range condition.Comparisons() {
			index, isPCR := pcrIndex(comparison.Path)
			if !isPCR || comparison.Excludes {
				continue
			}
			i := slices.IndexFunc(all, func(m PCRMismatch) bool { return m.PCR == index })
			if i < 0 {
				i = len(all)
				all = append(all, PCRMismatch{PCR: index, Has: machine.PCRs[index]})
			}
			if !slices.Contains(all[i].Wants, comparison.Value) {
				all[i].Wants = append(all[i].Wants, comparison.Value)
			}
		}
	}
	return slices.DeleteFunc(all, func(m PCRMismatch) bool { return slices.Contains(m.Wants, m.Has) })
}
