package cli

import (
	"errors"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/bulk"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// decideSelection approves or denies the pending members that --grant and -l select. Each request names the key that
// was listed, so it cannot affect a key that has arrived since.
func (d *decision) decideSelection(in invocation) error {
	selected, err := d.selection.requireMembers(in)
	if err != nil {
		return err
	}

	var waiting []api.Member
	skipped := 0
	for _, member := range selected {
		if why := d.whyByName(member); why != "" {
			skipped++
			in.note("warning: skipping member %s, because %s: check it with `muster describe member %[1]s`, "+
				"and %[3]s it by name", member.Name, why, d.verb)
		} else if member.State == api.StatePending {
			waiting = append(waiting, member)
		}
	}
	if len(waiting) == 0 {
		if skipped == 0 {
			in.note("No member that matches %s is waiting for approval.", &d.selection)
		}
		return in.reportOutcomes([]api.Outcome{}, d.pastTense)
	}

	columns := []string{"NAME", "GRANT", "FINGERPRINT", "JOINED WITH", "WAITS BECAUSE"}
	if err := in.presentSelection(waiting, columns, decisionRow); err != nil {
		return err
	}
	if d.dryRun {
		var outcomes []api.Outcome
		for _, m := range waiting {
			outcomes = append(outcomes, api.Outcome{Name: m.Name, Changed: true, Fingerprints: []string{m.Fingerprint}})
		}
		return in.reportOutcomes(outcomes, d.pastTense+dryRunSuffix(true))
	}
	if len(waiting) > 1 && !d.yes && (d.isDenial || isTerminalInput(in.cmd.InOrStdin())) {
		if err := in.confirm(d.verb + " " + display.Count(len(waiting), "member")); err != nil {
			return err
		}
	}

	results := bulk.Run(waiting, func(member api.Member) (*api.Outcome, error) {
		return d.send(in.client, in.ctx, api.DecisionRequest{Name: member.Name, Fingerprint: string(member.Key)})
	})
	reportErr := in.reportOutcomes(outcomesOf(results), d.pastTense)
	in.summarize(results, d.pastTense)
	return errors.Join(failuresOf(results, d.verb), reportErr)
}

// whyByName returns why a member needs a decision of its own, or "".
func (d *decision) whyByName(m api.Member) string {
	why := bulk.WhyByName(m)
	if why == "" && d.isDenial && bulk.IsReturning(m) {
		return "it has been active, and a denial would revoke it"
	}
	return why
}

func decisionRow(m api.Member) []string {
	joinedWith := m.Subject
	if m.Evidence == api.EvidenceToken {
		ticket, _, _ := strings.Cut(m.Subject, "/") // The rest of the subject is the key.
		joinedWith = "ticket " + ticket
	}

	because := "it is new"
	if bulk.IsReturning(m) {
		because = m.Reason
	}
	return []string{m.Name, m.Grant, m.Fingerprint, joinedWith, because}
}
