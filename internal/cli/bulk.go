package cli

import (
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/bulk"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// This file has what the commands share that act on a selection of members.

// memberResult is what came of the request about one member.
type memberResult = bulk.Result[api.Member]

// outcomesOf returns the outcomes of the requests that succeeded.
func outcomesOf(results []memberResult) []api.Outcome {
	outcomes := []api.Outcome{}
	for _, result := range results {
		if result.Err == nil {
			outcomes = append(outcomes, *result.Outcome)
		}
	}
	return outcomes
}

// failuresOf returns one error for each distinct failure, which names the members that it concerns. what completes the
// phrase "failed to".
func failuresOf(results []memberResult, what string) error {
	var distinct []error
	namesByMessage := map[string][]string{}
	for _, result := range results {
		if result.Err == nil {
			continue
		}
		message := result.Err.Error()
		if namesByMessage[message] == nil {
			distinct = append(distinct, result.Err)
		}
		namesByMessage[message] = append(namesByMessage[message], result.Item.Name)
	}

	for i, err := range distinct {
		distinct[i] = fmt.Errorf("failed to %s %s: %w", what, display.ShortList(namesByMessage[err.Error()]), err)
	}
	return errors.Join(distinct...)
}

// summarize says how many members were changed, and names those that failed. pastTense is as in "revoked".
func (in invocation) summarize(results []memberResult, pastTense string) {
	var changed, unchanged int
	var failed []string
	for _, result := range results {
		switch {
		case result.Err != nil:
			failed = append(failed, result.Item.Name)
		case result.Outcome.Changed:
			changed++
		default:
			unchanged++
		}
	}

	summary := display.Count(changed, "member") + " " + pastTense
	if unchanged > 0 {
		summary += fmt.Sprintf(", %d unchanged", unchanged)
	}
	if len(failed) > 0 {
		summary += fmt.Sprintf(", %d failed: %s", len(failed), display.ShortList(failed))
	}
	in.note("%s.", summary)
}

// presentSelection writes a table of the members that a command is about to act on. The table is not the command's
// result, so it goes to standard error.
func (in invocation) presentSelection(selected []api.Member, columns []string, row func(api.Member) []string) error {
	table := &page{w: tabwriter.NewWriter(in.cmd.ErrOrStderr(), 0, 0, 2, ' ', 0)}
	table.row(columns...)
	for _, member := range selected {
		table.row(row(member)...)
	}
	return table.w.Flush()
}

// confirm asks the user whether to go on, and fails if standard input is not a terminal. action completes the phrase
// "Do you want to".
func (in invocation) confirm(action string) error {
	if !isTerminalInput(in.cmd.InOrStdin()) {
		return usageError("nothing was changed, because a confirmation is needed to %s", action).
			WithHint("check the list above, and add --yes")
	}

	in.note("Do you want to %s? [y/N]", action)
	if !readConfirmation(in.cmd.InOrStdin()) {
		return errors.New("nothing was changed, because the answer was not yes")
	}
	return nil
}
