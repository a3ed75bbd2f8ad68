package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/store/etcd"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/lab/disk"
	"github.com/muster-k8s/muster/test/lab/kvproxy"
)

var allFaults = flag.Bool("all-faults", false, "have TestEveryWriteCanFail fail each system call of a write, and kill the caller at each")

// trialsAtOnce is more than there are cores, since a program pauses for a second or two before it tries again.
const trialsAtOnce = 12

// point is one place at which a step can fail: the nth such call, from 1.
type point struct {
	// In etcd, Op is a [storetest.Fault].
	disk.Call
	nth int
}

const inEtcd = "etcd"

// fault is what goes wrong in one trial. With the zero value, nothing does.
type fault struct {
	point
	verdict disk.Verdict
}

func (f fault) String() string {
	how := map[disk.Verdict]string{disk.Fail: "fail", disk.Kill: "kill at"}[f.verdict]
	return fmt.Sprint(how, " ", f.Op, " ", f.nth, " of ", strings.ReplaceAll(f.Path, "/", ":"))
}

// kind is the heading under which it is counted.
func (f fault) kind() string {
	what, how := "file", storetest.Lost
	if f.Path == inEtcd || f.Op == disk.SyncData {
		what = "store"
	}
	if f.Op == disk.SyncDir || f.Op == disk.SyncData && f.nth%2 == 0 || f.Op == disk.Op(storetest.KeptButReported) {
		how = storetest.KeptButReported
	}
	if f.verdict == disk.Kill {
		return "kills within a " + what + " write"
	}
	return fmt.Sprint(what, " writes ", how)
}

// faultsAt returns those to try at a point. The short list loses each write,
// reports it lost once it is in place, and leaves one temporary file behind in each directory.
func faultsAt(p point, earlier []point) []fault {
	renamesBeside := func(e point) bool { return e.Op == disk.Rename && filepath.Dir(e.Path) == filepath.Dir(p.Path) }
	fail, kill := fault{p, disk.Fail}, fault{p, disk.Kill}
	switch {
	case p.Path == inEtcd:
		return []fault{fail}
	case *allFaults, p.Op == disk.Remove:
		return []fault{fail, kill}
	case p.Op == disk.Rename && !slices.ContainsFunc(earlier, renamesBeside):
		return []fault{kill}
	case p.Op == disk.Rename, p.Op == disk.SyncFile:
		return nil
	}
	return []fault{fail}
}

// injector lists the points that a step passes, and strikes at one.
type injector struct {
	fault fault

	mu     sync.Mutex
	armed  bool
	passed []point
	struck bool
}

// changing finds the parts of a name that differ from run to run.
var changing = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d{6}Z|-[0-9a-f]{8}\b|\d{3,}`)

func (in *injector) arm(armed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.armed = armed
}

func (in *injector) hasStruck() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.struck
}

// next needs in.mu, as does strikes.
func (in *injector) next(call disk.Call) point {
	p := point{call, 1}
	for slices.Contains(in.passed, p) {
		p.nth++
	}
	return p
}

func (in *injector) strikes(p point) bool {
	due := p == in.fault.point && !in.struck
	in.struck = in.struck || due
	return due
}

func (in *injector) atDisk(call disk.Call) disk.Verdict {
	in.mu.Lock()
	defer in.mu.Unlock()
	call.Path = changing.ReplaceAllString(call.Path, "")
	switch name := filepath.Base(call.Path); {
	case !in.armed:
		return disk.Pass
	case name == ".waiting" || name == ".link": // notes for `agent status`, which come and go with the timing
		return disk.Pass
	case call.Op == disk.SyncFile && name == "muster.db": // bbolt grows it now and then
		return disk.Pass
	case call.Op == disk.Write && len(in.passed) > 0 && in.passed[len(in.passed)-1].Call == call: // a stream comes in any number of pieces
		return disk.Pass
	}
	p := in.next(call)
	if in.passed = append(in.passed, p); in.strikes(p) {
		return in.fault.verdict
	}
	return disk.Pass
}

// chores are the records that a server writes on a timer.
var chores = []string{replicas.Prefix, "meta/uptime", "audit-heads/"}

// atEtcd counts only the transactions that etcd takes, and that do more than chores.
func (in *injector) atEtcd(w kvproxy.Write) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	isWork := func(key string) bool {
		return !slices.ContainsFunc(chores, func(chore string) bool { return strings.HasPrefix(key, etcd.Prefix+chore) })
	}
	if !in.armed || !slices.ContainsFunc(w.Keys, isWork) {
		return kvproxy.Open(w)
	}
	lost := in.next(disk.Call{Op: disk.Op(storetest.Lost), Path: inEtcd})
	kept := in.next(disk.Call{Op: disk.Op(storetest.KeptButReported), Path: inEtcd})
	if in.strikes(lost) {
		return kvproxy.ErrLost
	} else if !w.Apply() {
		return nil
	}
	if in.passed = append(in.passed, lost, kept); in.strikes(kept) {
		return kvproxy.ErrLost
	}
	return nil
}

// checkSynced checks that each file is on the disk before it has its name, and each name afterwards.
func checkSynced(t *testing.T, passed []point) {
	for i, p := range passed {
		temporary := filepath.Join(filepath.Dir(p.Path), "."+filepath.Base(p.Path)+".tmp")
		if p.Op == disk.Rename && !slices.Contains(passed[:i], point{disk.Call{Op: disk.SyncFile, Path: temporary}, p.nth}) {
			t.Errorf("%s got its name before its content was synced", p.Path)
		}
		syncsDir := func(later point) bool { return later.Call == disk.Call{Op: disk.SyncDir, Path: filepath.Dir(p.Path)} }
		if (p.Op == disk.Rename || p.Op == disk.Mkdir) && !slices.ContainsFunc(passed[i:], syncsDir) {
			t.Errorf("the directory of %s was not synced", p.Path)
		}
	}
}

// matrix runs each step once to learn its writes, and then once for each fault.
type matrix struct {
	slots chan struct{}
	// etcds are those that no trial uses now.
	etcds chan string

	mu     sync.Mutex
	counts map[string]int
}

func (m *matrix) run(t *testing.T, s step, onEtcd bool) {
	try := func(t *testing.T, f fault) (*injector, string) {
		m.slots <- struct{}{}
		t.Cleanup(func() { <-m.slots })
		tr := newTrial(t, f, m.etcds, onEtcd)
		return tr.injector, tr.play(s)
	}
	var clean *injector
	var want string
	if !t.Run("clean", func(t *testing.T) { clean, want = try(t, fault{}) }) || clean == nil {
		return
	}
	checkSynced(t, clean.passed)

	var trials sync.WaitGroup
	tried := 0
	for i, p := range clean.passed {
		if onEtcd && p.Path != inEtcd {
			continue // the files are the same with either store
		}
		for _, f := range faultsAt(p, clean.passed[:i]) {
			tried++
			trials.Go(func() {
				t.Run(f.String(), func(t *testing.T) {
					in, got := try(t, f)
					if got != want {
						t.Errorf("it ends with\n%s\nand without the fault, with\n%s", got, want)
					}
					if in.struck {
						m.count(f)
					} else if f.Op != disk.SyncData { // the clean run may have met a commit that the server makes on a timer
						t.Errorf("the fault did not strike; the step passed %v", in.passed)
					}
				})
			})
		}
	}
	if trials.Wait(); tried == 0 {
		t.Error("the step wrote nothing")
	}
}

func (m *matrix) count(f fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts[f.kind()]++
}
