// Command schema generates the JSON Schema of the documents that `muster apply` reads. `make schema` runs it.
//
// The structure of the schema comes from the types of package api, by reflection. The descriptions and the allowed
// values come from that package's source code. So after a change to a comment in package api, run `make schema`.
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
	content, err := json.MarshalIndent(s.rootSchema(), "", "  ")
	return append(content, '\n'), err
}
