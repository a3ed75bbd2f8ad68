package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/test/lab"
)

// stage narrates, and is the demo's [lab.T].
type stage struct {
	cleanups []func()
	failed   bool
	// short holds pairs of a text and what is shown for it, such as a
	// temporary path and the one that a user would have.
	short [][2]string
}

func newStage() *stage { return new(stage) }

func (s *stage) Helper()          {}
func (s *stage) Failed() bool     { return s.failed }
func (s *stage) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *stage) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *stage) Fatalf(format string, args ...any) {
	s.failed = true
	s.Logf("\nThe demo failed: "+format, args...)
	s.close()
	os.Exit(1)
}

// TempDir's directories go with the sandbox.
func (s *stage) TempDir() string {
	dir, err := os.MkdirTemp("", "demo-")
	if err != nil {
		s.Fatalf("%v", err)
	}
	return dir
}

func (s *stage) close() {
	cleanups := s.cleanups
	s.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

func (s *stage) shorten(long, short string) { s.short = append(s.short, [2]string{long, short}) }
func (s *stage) hide(text string)           { s.shorten(text, "") }

func (s *stage) shown(text string) string {
	for _, pair := range s.short {
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return text
}

// file saves a file that the narration calls by its name alone.
func (s *stage) file(name, content string) string {
	path := lab.WriteFile(s, filepath.Join(s.TempDir(), name), content)
	s.shorten(path, name)
	return path
}

func (s *stage) say(format string, args ...any) { fmt.Printf("\n# "+format+"\n", args...) }

func (s *stage) print(text string) {
	for line := range strings.Lines(strings.TrimSpace(s.shown(text)) + "\n") {
		fmt.Print("    ", line)
	}
}

func (s *stage) echo(c lab.Command) {
	prompt := "$"
	if c.Node != nil {
		prompt = c.Node.Name + "$"
	}
	fmt.Println(prompt, s.shown(strings.Join(c.Args, " ")))
}

// run shows a command and its output, which it returns.
func (s *stage) run(c lab.Command) string {
	s.echo(c)
	output := c.Run(s)
	s.print(output)
	return output
}
