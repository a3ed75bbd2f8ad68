package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/test/lab"
)

// narrator prints the demo's steps, commands and output. It also implements [lab.T].
type narrator struct {
	cleanups []func()
	failed   bool
	// short holds pairs of a text and what is shown for it, such as a
	// temporary path and the one that a user would have.
	short [][2]string
}

func newNarrator() *narrator { return new(narrator) }

func (n *narrator) Helper()          {}
func (n *narrator) Failed() bool     { return n.failed }
func (n *narrator) Cleanup(f func()) { n.cleanups = append(n.cleanups, f) }

func (n *narrator) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (n *narrator) Fatalf(format string, args ...any) {
	n.failed = true
	n.Logf("\nThe demo failed: "+format, args...)
	n.close()
	os.Exit(1)
}

// TempDir returns a new directory, which is removed together with the sandbox.
func (n *narrator) TempDir() string {
	dir, err := os.MkdirTemp("", "demo-")
	if err != nil {
		n.Fatalf("%v", err)
	}
	return dir
}

func (n *narrator) close() {
	cleanups := n.cleanups
	n.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

func (n *narrator) shorten(long, short string) { n.short = append(n.short, [2]string{long, short}) }
func (n *narrator) hide(text string)           { n.shorten(text, "") }

func (n *narrator) shown(text string) string {
	for _, pair := range n.short {
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return text
}

// file saves a file that the narration calls by its name alone.
func (n *narrator) file(name, content string) string {
	path := lab.WriteFile(n, filepath.Join(n.TempDir(), name), content)
	n.shorten(path, name)
	return path
}

func (n *narrator) say(format string, args ...any) { fmt.Printf("\n# "+format+"\n", args...) }

func (n *narrator) print(text string) {
	for line := range strings.Lines(strings.TrimSpace(n.shown(text)) + "\n") {
		fmt.Print("    ", line)
	}
}

func (n *narrator) echo(c lab.Command) {
	prompt := "$"
	if c.Node != nil {
		prompt = c.Node.Name + "$"
	}
	fmt.Println(prompt, n.shown(strings.Join(c.Args, " ")))
}

// run shows a command and its output, which it returns.
func (n *narrator) run(c lab.Command) string {
	n.echo(c)
	output := c.Run(n)
	n.print(output)
	return output
}
