// Package version says which build of muster this is.
package version

import (
	"cmp"
	"runtime/debug"
	"strings"
	"sync"
)

// String returns the module's version, as the Go toolchain recorded it.
var String = sync.OnceValue(func() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	return cmp.Or(strings.Trim(info.Main.Version, "()"), "devel")
})
