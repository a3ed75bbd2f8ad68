// Package gcpace paces the garbage collector for a server, whose heap is tiny
// with a few members and large with many. Go's default, which lets the heap
// double, collects every few joins in the first case, and wastes hundreds of
// megabytes in the second.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// headroom is how much garbage may gather between collections.
	headroom = 48 << 20
	// leastPercent keeps the share of time that collecting takes from growing with the heap.
	leastPercent = 20
	// The runtime scales its smallest heap, of 4 MiB, by the percentage too.
	leastLive  = 4 << 20
	quietAfter = 5 * time.Second
)

// Start sets the pace after each collection, unless GOGC does.
func Start() {
	if os.Getenv("GOGC") == "" {
		adjust(struct{}{})
		go giveBack()
	}
}

// giveBack returns what a burst has left to the system, once the burst is over.
// The runtime by itself would take many minutes.
func giveBack() {
	allocated, wasBusy := uint64(0), false
	for range time.Tick(quietAfter) {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		busy := sample[0].Value.Uint64()-allocated > headroom/2
		if wasBusy && !busy {
			runtime.GC() // pools and stacks shrink only at the second collection
			debug.FreeOSMemory()
		}
		allocated, wasBusy = sample[0].Value.Uint64(), busy
	}
}

func adjust(struct{}) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), leastLive)
	debug.SetGCPercent(max(int(100*headroom/float64(live)), leastPercent))
	runtime.AddCleanup(new(*byte), adjust, struct{}{}) // it is garbage at once
}
