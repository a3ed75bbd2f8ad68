package main

import (
	"debug/buildinfo"
	"fmt"
	"strings"
	"time"
)

// binary is a build of muster. All is read from the file, so a package cannot
// claim another version or architecture than its program has.
type binary struct {
	path, arch string
	// version is semantic, without the "v".
	version string
	// time is the commit's. Every file gets it, so that a build can be repeated bit for bit.
	time time.Time
}

func readBinaries(paths []string) (binaries []binary, err error) {
	for _, path := range paths {
		b, err := readBinary(path)
		if err != nil {
			return nil, err
		}
		if len(binaries) > 0 && b.version != binaries[0].version {
			return nil, fmt.Errorf("%s is version %s, but %s is %s", path, b.version, paths[0], binaries[0].version)
		}
		binaries = append(binaries, b)
	}
	return binaries, nil
}

func readBinary(path string) (binary, error) {
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return binary{}, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["GOOS"] != "linux" || settings["CGO_ENABLED"] != "0" {
		return binary{}, fmt.Errorf("%s is not a static Linux program: build it with GOOS=linux CGO_ENABLED=0", path)
	}
	// These stay for a build from a tree without git.
	b := binary{path: path, arch: settings["GOARCH"], version: "0.0.0-devel", time: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
	if version, ok := strings.CutPrefix(info.Main.Version, "v"); ok {
		b.version = version
	}
	if committed, err := time.Parse(time.RFC3339, settings["vcs.time"]); err == nil {
		b.time = committed
	}
	return b, nil
}
