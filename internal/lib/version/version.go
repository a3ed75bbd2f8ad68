// Package version reports the version of the running program. The Go toolchain derives the version from git and records
// it in the binary, so no build flag has to set it.
package version

import (
	"cmp"
	"runtime/debug"
	"strings"
	"sync"
)

// String returns the version of the muster module, or "devel" if the build did not record a version.
var String = sync.OnceValue(func() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	return cmp.Or(strings.Trim(info.Main.Version, "()"), "devel")
})
