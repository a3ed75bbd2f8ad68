// Command schema writes the JSON Schema of the documents that `muster apply`
// reads, from the types and comments of package api. `make schema` runs it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "schema:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: schema API_DIRECTORY FILE")
	}
	content, err := generate(args[0])
	if err != nil {
		return err
	}
	return os.WriteFile(args[1], content, 0o644) //nolint:gosec // a file of the repository
}

func generate(apiDir string) ([]byte, error) {
	s, err := readSource(apiDir)
	if err != nil {
		return nil, err
	}
	content, err := json.MarshalIndent(s.documents(), "", "  ")
	return append(content, '\n'), err
}
