package auditcopy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// maxEvents limits how many links that are newer than the backup are kept in memory.
const maxEvents = 5_000_000

// Event is an audit entry together with its place in a chain.
type Event struct {
	audit.Entry
	// Server names the chain, and Hash identifies the link.
	Server, Hash string
}

// Excerpt is the part of an audit log that a backup does not contain.
type Excerpt struct {
	// Events are in the order of their chain. Different chains are merged by time.
	Events []Event
	// Ends has the hashes of the events that no other event follows. See [RecordReplayed].
	Ends []string
	// Gaps describes each place at which entries after the backup are missing.
	Gaps []string
	// Warnings say why the input may be incomplete, although it has no gap.
	Warnings []string
	// ReplayedBefore has the hashes of the links that were left out, because an earlier restore has replayed them.
	ReplayedBefore map[string]bool
}

// Since reads directories that a [Copier] has written, and files with the output of `muster audit log -o json`. It
// refuses an input that is damaged, belongs to another store, or ends before the backup.
func Since(baseline *Baseline, paths []string) (*Excerpt, error) {
	c := &collector{baseline: baseline, links: map[string]line{}, reached: map[string]uint64{}}
	for _, path := range paths {
		if err := c.read(path); err != nil {
			return nil, err
		}
	}

	c.dropReplayed()
	if err := c.checkReach(); err != nil {
		return nil, err
	}
	links := slices.SortedFunc(maps.Values(c.links), func(a, b line) int {
		return cmp.Or(cmp.Compare(a.Server, b.Server), cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.Hash, b.Hash))
	})
	c.findGaps(links)
	c.findEnds(links)
	return &c.Excerpt, c.orderEvents(links)
}

// collector is one run of [Since].
type collector struct {
	Excerpt
	baseline *Baseline
	// links has the links and markers that the backup does not contain, by hash.
	links map[string]line
	// reached has the highest sequence number that the input has for each chain.
	reached map[string]uint64
}

func (c *collector) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func (c *collector) add(l line) error {
	c.reached[l.Server] = max(c.reached[l.Server], l.Sequence)
	if c.baseline.contains(l.Server, l.Head) {
		return nil
	}

	if _, seen := c.links[l.Hash]; !seen || !l.isMarker() {
		c.links[l.Hash] = l
	}
	if len(c.links) > maxEvents {
		return api.Errorf(api.CodeInvalid, "the audit log has more than %d entries after the backup", maxEvents).
			WithHint("use a newer backup")
	}
	return nil
}

// dropReplayed removes the links that the backup reflects because an earlier restore has replayed them.
func (c *collector) dropReplayed() {
	c.ReplayedBefore = map[string]bool{}
	for hash := range c.baseline.replayed {
		for hash != "" && !c.ReplayedBefore[hash] {
			c.ReplayedBefore[hash] = true
			previous := c.links[hash].Previous
			delete(c.links, hash)
			hash = previous
		}
	}
}

// checkReach compares the end of each chain in the input with the head of that chain in the backup.
func (c *collector) checkReach() error {
	var absent, short []string
	for _, server := range slices.Sorted(maps.Keys(c.baseline.chains)) {
		head := c.baseline.chains[server].head.Sequence
		reached, isPresent := c.reached[server]
		switch {
		case reached >= head:
		case isPresent:
			short = append(short, server)
		case server != audit.ActorOffline:
			absent = append(absent, server)
		}
	}

	if len(short) > 0 && len(c.links) == 0 {
		server := short[0]
		return api.Errorf(api.CodeInvalid,
			"the audit log ends before the backup: it has entries up to %d of server %s, and the backup has %d",
			c.reached[server], server, c.baseline.chain(server).head.Sequence).
			WithHint("use a newer copy of the log; if there is none, leave out --replay")
	}
	if incomplete := slices.Concat(short, absent); len(incomplete) > 0 {
		c.warn("the audit log does not reach the backup's last entry of these servers, "+
			"so whatever they did after the backup is unknown: %s", display.ShortList(incomplete))
	}
	return nil
}

// findGaps looks for the links that follow neither a link of the backup nor a link of the input.
func (c *collector) findGaps(links []line) {
	for _, l := range links {
		missing := audit.Head{Sequence: l.Sequence - 1, Hash: l.Previous}
		if l.isMarker() {
			missing = l.Head
		} else if _, found := c.links[l.Previous]; found {
			continue
		}
		if !c.baseline.contains(l.Server, missing) && !c.ReplayedBefore[missing.Hash] {
			c.Gaps = append(c.Gaps, fmt.Sprintf("entry %d of server %s", missing.Sequence, l.Server))
		}
	}
}

func (c *collector) findEnds(links []line) {
	followed := map[string]bool{}
	for _, l := range links {
		followed[l.Previous] = true
	}
	for _, l := range links {
		if !followed[l.Hash] {
			c.Ends = append(c.Ends, l.Hash)
		}
	}
}

// orderEvents takes links that are sorted by chain and sequence number. An entry counts as no older than the entry
// before it, so a clock that was set back does not change the order within a chain.
func (c *collector) orderEvents(links []line) error {
	times := map[string]time.Time{}
	for _, l := range links {
		if l.isMarker() {
			continue
		}
		event := Event{Server: l.Server, Hash: l.Hash}
		if err := json.Unmarshal(l.Entry, &event.Entry); err != nil || strings.TrimSpace(string(event.Action)) == "" {
			return api.Errorf(api.CodeInvalid, "entry %d of server %.70q is not an audit entry", l.Sequence, l.Server)
		}

		times[l.Hash] = event.Time
		if earlier := times[l.Previous]; earlier.After(event.Time) {
			times[l.Hash] = earlier
		}
		c.Events = append(c.Events, event)
	}

	slices.SortStableFunc(c.Events, func(a, b Event) int { return times[a.Hash].Compare(times[b.Hash]) })
	return nil
}
