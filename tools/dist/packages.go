package main

import (
	"fmt"
	"os"
	"os/exec"
)

// writePackages builds the .deb and the .rpm with nfpm. nfpm has its own module file, which keeps its many dependencies
// out of muster's go.mod.
func writePackages(dir string, b binary) error {
	for _, format := range []string{"deb", "rpm"} {
		nfpm := exec.Command("go", "tool", "-modfile=tools/dist/nfpm.mod", "nfpm", "package",
			"--config", "deploy/package/nfpm.yaml", "--packager", format, "--target", dir)
		nfpm.Env = append(os.Environ(),
			"BINARY="+b.path,
			"ARCH="+b.arch,
			"VERSION="+b.version,
			fmt.Sprint("SOURCE_DATE_EPOCH=", b.time.Unix()),
		)
		if out, err := nfpm.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot make the .%s for %s: %w\n%s", format, b.arch, err, out)
		}
	}
	return nil
}
