package main

import (
	"debug/buildinfo"
	"fmt"
	"strings"
	"time"
)

// binary is one build of muster. Its version and architecture are read from the file itself, so a package cannot claim
// a version or an architecture that its program does not have.
type binary struct {
	path, arch string
	// version is a semantic version without the leading "v".
	version string
	// time is the time of the commit. Every file in the release gets this time, so that builds are reproducible.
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

	// The default version and time apply to a build outside a git repository.
	b := binary{
		path:    path,
		arch:    settings["GOARCH"],
		version: "0.0.0-devel",
		time:    time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if version, ok := strings.CutPrefix(info.Main.Version, "v"); ok {
		b.version = version
	}
	if committed, err := time.Parse(time.RFC3339, settings["vcs.time"]); err == nil {
		b.time = committed
	}
	return b, nil
}
