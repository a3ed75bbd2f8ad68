package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/lab/skip"
	"github.com/muster-k8s/muster/test/must"
)

// reportOf returns what gotest prints for the events of one package.
func reportOf(events ...event) string {
	var stream, out bytes.Buffer
	for _, e := range events {
		e.Package = modulePrefix + "p"
		must.Do(json.NewEncoder(&stream).Encode(e))
	}
	r := newReport(&out)
	must.Do(r.read(&stream))
	r.summarize()
	return out.String()
}

func TestSummaryNamesOnlyTheTestsThatLackSomething(t *testing.T) {
	printed := reportOf(
		event{Action: "output", Test: "TestLacks/sub", Output: "    a_test.go:1: " + skip.Missing + "root, etcd\n"},
		event{Action: "output", Test: "TestSlow", Output: "    a_test.go:2: " + skip.FullOnly + "\n"},
		event{Action: "output", Test: "TestOther", Output: "    a_test.go:3: this case does not apply\n"},
		event{Action: "skip", Test: "TestLacks/sub"},
		event{Action: "skip", Test: "TestSlow"},
		event{Action: "skip", Test: "TestOther"},
	)
	must.Contain(t, printed, "p TestLacks/sub needs root, etcd\n", "only in `make test-full`: 1\n")
	must.Equal(t, "tests that are named", strings.Count(printed, "p Test"), 1)
}

func TestOutputIsShownForFailedAndUnfinishedTestsOnly(t *testing.T) {
	printed := reportOf(
		event{Action: "build-output", Output: "a compiler error\n"},
		event{Action: "output", Test: "TestPasses", Output: "noise\n"},
		event{Action: "output", Test: "TestFails", Output: "got 1, want 2\n"},
		event{Action: "output", Test: "TestHangs", Output: "panic: test timed out\n"},
		event{Action: "pass", Test: "TestPasses"},
		event{Action: "fail", Test: "TestFails"},
		event{Action: "fail"},
	)
	must.Contain(t, printed, "a compiler error", "got 1, want 2", "FAILED:\n  p TestFails\n")
	must.Contain(t, printed, "UNFINISHED: TestHangs\npanic: test timed out")
	must.Equal(t, "the output of a passing test is shown", strings.Contains(printed, "noise"), false)
}
