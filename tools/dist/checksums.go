package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

const checksumFile = "SHA256SUMS"

// writeChecksums writes the checksum of every file in dir, in the format that `sha256sum --check` reads.
func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		if entry.Name() == checksumFile {
			continue
		}
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), entry.Name())
	}
	return writePublicFile(filepath.Join(dir, checksumFile), sums)
}

func writePublicFile(path string, content []byte) error {
	return os.WriteFile(path, content, 0o644) //nolint:gosec // a release is for everyone to read
}
