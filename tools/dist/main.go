// Command dist turns muster binaries into a release. `make dist` runs it from the root of the repository.
//
// It writes a .deb and an .rpm for each binary, one multi-architecture OCI image, and a file with the checksums of
// everything in the output directory. The image is written directly, so no container runtime is needed. The same
// binaries always give the same bytes.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

// run writes the release, and prints the image's name.
func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: dist DIRECTORY BINARY [BINARY]")
	}
	dir := args[0]
	binaries, err := readBinaries(args[1:])
	if err != nil {
		return err
	}

	for _, b := range binaries {
		if err := writePackages(dir, b); err != nil {
			return err
		}
	}
	name, err := writeImage(filepath.Join(dir, "muster-image.tar"), binaries)
	if err != nil {
		return err
	}
	fmt.Println(name)
	return writeChecksums(dir)
}
