// Package gctuning tunes Go's garbage collector for a server, whose heap is tiny with a few members and large with
// many.
//
// By default, Go starts a collection when the heap has doubled. That suits neither case. With a tiny heap, the
// collector runs every few joins and wastes CPU. With a large heap, it lets hundreds of megabytes of garbage pile up.
// This package instead allows a fixed amount of garbage between collections. Go has no setting for that, so the package
// recomputes the equivalent of GOGC after each collection. GOMEMLIMIT is no substitute, because it needs a total that
// is known in advance.
//
// The package also returns unused memory to the operating system soon after a burst of work has ended.
package gctuning

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/muster-k8s/muster/internal/lib/periodic"
)

const (
	// headroom is how many bytes may be allocated between two collections.
	headroom = 48 << 20
	// minPercent is the lowest value of GOGC that is used. A collection takes longer as the heap grows, so with a fixed
	// headroom the collector's share of the CPU would grow without limit.
	minPercent = 20
	// minLiveBytes is the runtime's minimum heap size. The runtime multiplies that minimum by GOGC too, so computing
	// GOGC from a smaller heap would allow far more garbage than headroom.
	minLiveBytes = 4 << 20

	// The process counts as busy if it allocates more than busyBytes in one sampleInterval.
	sampleInterval = 5 * time.Second
	busyBytes      = headroom / 2
)

// Start tunes the collector for the rest of the process's lifetime. It does nothing if the environment sets GOGC.
func Start() {
	if os.Getenv("GOGC") != "" {
		return
	}
	setGCPercent()
	go releaseMemoryAfterBursts()
}

// setGCPercent sets GOGC so that the next collection starts after about headroom bytes of allocations. It also arranges
// to be called again after that collection.
func setGCPercent() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	heapBytes := samples[0].Value.Uint64()
	stackBytes := samples[1].Value.Uint64()

	// GOGC is a percentage of the live heap and the goroutines' stacks together.
	liveBytes := max(heapBytes+stackBytes, minLiveBytes)
	percent := int(100 * headroom / float64(liveBytes))
	debug.SetGCPercent(max(percent, minPercent))

	// The runtime has no hook for the end of a collection. This object is unreachable at once, so the next collection
	// runs its cleanup. The object is a pointer because tiny objects without pointers can share one allocation, which
	// would delay the cleanup.
	runtime.AddCleanup(new(*byte), func(struct{}) { setGCPercent() }, struct{}{})
}

// releaseMemoryAfterBursts returns unused memory to the operating system each time that the process stops being busy.
// The runtime would take many minutes to do that by itself. This function never returns.
func releaseMemoryAfterBursts() {
	var previousBytes uint64
	wasBusy := false

	check := func(context.Context) error {
		allocated := allocatedBytes()
		busy := allocated-previousBytes > busyBytes
		if wasBusy && !busy {
			// Pools and stacks shrink only at the second collection. FreeOSMemory runs that second collection.
			runtime.GC()
			debug.FreeOSMemory()
		}

		previousBytes = allocated
		wasBusy = busy
		return nil
	}
	periodic.Job{Interval: sampleInterval, FirstDelay: sampleInterval, Do: check}.Run(context.Background())
}

// allocatedBytes returns how much the process has allocated on the heap since it started.
func allocatedBytes() uint64 {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}
