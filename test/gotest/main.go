// Command gotest runs `go test` with the given arguments, and names the tests that did not run.
//
// Without -v, `go test` hides skipped tests, so a machine that lacks root or a program would seem to pass everything.
// With -v, the skips are lost among thousands of lines. This command reads the output of `go test -json`, which
// includes cached results. It prints one line for each package, the output of each failure, and a summary.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// raceOptions is the default for GORACE. The race detector normally clears its records of a large allocation by mapping
// new pages, and each page then causes a fault. Every test server allocates 19 MiB for Argon2, so it is much faster to
// overwrite the records, up to 32 MiB. The option does not change which races are detected.
const raceOptions = "clear_shadow_mmap_threshold=33554432"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "gotest:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	cmd := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	cmd.Env = append(os.Environ(), "GORACE="+cmp.Or(os.Getenv("GORACE"), raceOptions))
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	r := newReport(os.Stdout)
	readErr := r.read(events)
	r.summarize()
	return errors.Join(readErr, cmd.Wait())
}
