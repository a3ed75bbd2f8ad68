package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/test/lab/skip"
)

const (
	modulePrefix = "github.com/muster-k8s/muster/"

	// The summary lists at most slowCount tests that took slowSeconds or longer.
	slowCount   = 10
	slowSeconds = 10
)

// event is one line of `go test -json`. `go doc test2json` describes the fields.
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

// name identifies the event's test in the summary.
func (e event) name() string { return strings.TrimPrefix(e.Package, modulePrefix) + " " + e.Test }

// report prints results as they arrive, and collects the summary.
type report struct {
	out io.Writer
	// running holds the output of each unfinished test, by package and then by test.
	running map[string]map[string][]string

	failed, missing, fullOnly []string
	slow                      []event
}

func newReport(out io.Writer) *report {
	return &report{out: out, running: map[string]map[string][]string{}}
}

func (r *report) read(events io.Reader) error {
	lines := bufio.NewReader(events)
	for {
		line, err := lines.ReadBytes('\n')
		var e event
		if json.Unmarshal(line, &e) == nil {
			r.add(e)
		} else {
			fmt.Fprintf(r.out, "%s", line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (r *report) add(e event) {
	if e.Test == "" {
		r.addToPackage(e)
	} else {
		r.addToTest(e)
	}
}

func (r *report) addToPackage(e event) {
	switch e.Action {
	case "output", "build-output":
		if e.Output != "PASS\n" && !strings.HasSuffix(e.Output, "[no test files]\n") {
			fmt.Fprint(r.out, e.Output)
		}
	case "fail":
		// After a panic or a timeout, the explanation is in the output of a test that never finished.
		for _, test := range slices.Sorted(maps.Keys(r.running[e.Package])) {
			fmt.Fprintf(r.out, "--- UNFINISHED: %s\n%s", test, strings.Join(r.running[e.Package][test], ""))
		}
	}
}

func (r *report) addToTest(e event) {
	if r.running[e.Package] == nil {
		r.running[e.Package] = map[string][]string{}
	}
	tests := r.running[e.Package]

	switch e.Action {
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			tests[e.Test] = append(tests[e.Test], e.Output)
		}
		return
	case "fail":
		r.failed = append(r.failed, e.name())
		fmt.Fprint(r.out, strings.Join(tests[e.Test], ""))
	case "skip":
		r.addSkip(e, strings.Join(tests[e.Test], ""))
	case "pass":
		if e.Elapsed >= slowSeconds && !strings.Contains(e.Test, "/") {
			r.slow = append(r.slow, e)
		}
	default:
		return
	}
	delete(tests, e.Test)
}

// addSkip records why a test was skipped. It ignores a plain t.Skip, which marks a case that never applies.
func (r *report) addSkip(e event, output string) {
	if _, rest, found := strings.Cut(output, skip.Missing); found {
		needs, _, _ := strings.Cut(rest, "\n")
		r.missing = append(r.missing, e.name()+" needs "+needs)
	} else if strings.Contains(output, skip.FullOnly) {
		r.fullOnly = append(r.fullOnly, e.name())
	}
}

func (r *report) summarize() {
	slices.SortFunc(r.slow, func(a, b event) int { return cmp.Compare(b.Elapsed, a.Elapsed) })
	var slowest []string
	for _, e := range r.slow[:min(len(r.slow), slowCount)] {
		slowest = append(slowest, fmt.Sprintf("%4.0f s  %s", e.Elapsed, e.name()))
	}
	r.list("The slowest tests:", slowest)

	if len(r.fullOnly) > 0 {
		fmt.Fprintf(r.out, "\nTests that run only in `make test-full`: %d\n", len(r.fullOnly))
	}
	slices.Sort(r.missing)
	r.list("SKIPPED, because this machine lacks something (`make tools` installs what it can):", r.missing)
	slices.Sort(r.failed)
	r.list("FAILED:", r.failed)
}

func (r *report) list(heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(r.out, "\n%s\n  %s\n", heading, strings.Join(lines, "\n  "))
	}
}
