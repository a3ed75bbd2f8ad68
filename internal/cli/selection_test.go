package cli

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestSelectionSkipsLockedMembersAndNeverRevokesByADenial(t *testing.T) {
	approval, denial := &decision{}, &decision{isDenial: true}
	locked := api.Member{State: api.StateLocked}
	returning := api.Member{State: api.StatePending, Reason: "it was offline for too long"}

	must.Contain(t, approval.whyByName(locked), "locked")
	must.Contain(t, denial.whyByName(returning), "would revoke it")
	must.Equal(t, "why an approval skips a returning member", approval.whyByName(returning), "")
}

func TestTableRepeatsItsHeadingsOnlyForAPerson(t *testing.T) {
	wanted := map[bool]string{
		false: "A  B\nx  -\nlonger  \\x1b\ny       z\n",
		true:  "A  B\nx  -\nA       B\nlonger  \\x1b\ny       z\n",
	}
	for atTerminal, want := range wanted {
		var out strings.Builder
		table := &growingTable{headings: []string{"A", "B"}, mayRepeatHeadings: atTerminal}
		for _, row := range [][]string{{"x", ""}, {"longer", "\x1b"}, {"y", "z"}} {
			must.Do(table.write(&out, [][]string{row}))
			must.Do(table.write(&out, nil))
		}
		must.Equal(t, "the table", out.String(), want)
	}
}
