package roster_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// This test runs random histories in which all features interact: every role and
// output, administrators' actions, grant changes, restores, copied disks and Node
// events. It does not predict the roster's answers. It keeps its own record of
// what has happened, and checks after each step that no promise is broken.
//
// promises_steps_test.go has the steps, and promises_checks_test.go the checks.

var (
	firstHistory = flag.Uint64("first-history", 0, "the seed of the first random history")
	histories    = flag.Uint64("histories", 0,
		"how many random histories to run; the default is 12 with -short, and else 150")
)

const stepsPerHistory = 120

// There are few names and subjects, so that machines often compete for the same one.
var (
	worldNames    = []string{"a", "b"}
	worldSubjects = []string{"x", "y", "z"}
)

// grantSettings are the fields of a grant that a history changes.
type grantSettings struct {
	name   string
	role   api.Role
	output api.Output
	// takesToken is set for the grant whose machines choose their names.
	takesToken bool

	excluded       string
	manual         bool
	replace        api.Replace
	maxMembers     int // negative is no limit
	maxOffline     time.Duration
	reattest       bool
	forgetWithNode bool
}

// memberFacts is what the test knows of one member, by its ID.
type memberFacts struct {
	grant       string
	lastContact time.Time
	// offlineAtBackup is how long the member had been offline when the restored backup was made.
	offlineAtBackup time.Duration
	// allowance is the longest maxOffline that has applied since lastContact. Zero is no limit.
	allowance time.Duration
	// needsApproval is set once the member has synced after maxOffline had passed.
	needsApproval bool
}

// credential is a certificate or a bootstrap token that was handed out.
type credential struct {
	name, member string
	key          api.KeyID
	certificate  *api.Issued
	token        string
	// suspect is set once its member was locked or revoked.
	suspect bool
}

// record is the part of the test's knowledge that a restore resets.
type record struct {
	grants  map[string]grantSettings
	members map[string]memberFacts
	// guarded has the names that a node has had, and that were not released since.
	guarded     map[string]bool
	credentials []credential
}

func (r record) clone() record {
	return record{maps.Clone(r.grants), maps.Clone(r.members), maps.Clone(r.guarded), slices.Clone(r.credentials)}
}

// world is the state of one running history.
type world struct {
	fleet
	*rand.Rand
	record
	cluster *cluster
	// inUse are the grants that this history's machines join under.
	inUse    []string
	machines []*worldMachine
	// ticket is a token of many uses.
	ticket  string
	restore func()

	// syncs counts, for each key, the syncs that have succeeded since the last restore.
	syncs map[api.KeyID]int
	// copied has the keys that have been on two disks.
	copied map[api.KeyID]bool
	// foreignNodes and controlPlaneNodes have the UIDs of the Nodes that such machines have registered.
	foreignNodes, controlPlaneNodes map[string]bool

	// before has the members, by name, as the present step found them, and nodesBefore the Nodes' UIDs.
	before      map[string]api.Member
	nodesBefore map[string]string
	// intent is what the present step is allowed to change.
	intent intent
	log    []string
	seen   func(event string)

	// The steps are grouped by who takes them. Each group, and the checker, refers back to this world.
	machine     machineSteps
	admin       adminSteps
	environment environmentSteps
	checker     checker
}

func TestPromisesHoldInRandomHistories(t *testing.T) {
	count := cmp.Or(*histories, lab.ByTier[uint64](12, 150))
	var mu sync.Mutex
	events := map[string]int{}
	t.Run("histories", func(t *testing.T) {
		for seed := *firstHistory; seed < *firstHistory+count; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				newWorld(t, seed, func(event string) {
					mu.Lock()
					defer mu.Unlock()
					events[event]++
				}).run()
			})
		}
	})

	// A history in which nothing is admitted or handed out keeps every promise.
	t.Log(events)
	for _, event := range []string{
		"certificate", "secret", "token", "bundle", "service", "lock", "unlock", "replacement", "suspension", "restore",
		"member of node", "member of k3s", "member of controlplane", "member of cluster", "member of token",
	} {
		if events[event] == 0 && *histories == 0 {
			t.Errorf("no history had a %s", event)
		}
	}
}

func newWorld(t *testing.T, seed uint64, seen func(string)) *world {
	w := &world{
		fleet: newFleet(t), Rand: seededRand(seed), seen: seen,
		record: record{grants: map[string]grantSettings{}, members: map[string]memberFacts{},
			guarded: map[string]bool{}},
		syncs: map[api.KeyID]int{}, copied: map[api.KeyID]bool{},
		foreignNodes: map[string]bool{}, controlPlaneNodes: map[string]bool{},
	}
	w.machine, w.admin, w.environment = machineSteps{w}, adminSteps{w}, environmentSteps{w}
	w.checker = checker{w}
	w.cluster = withCluster(w.Fixture)
	w.cluster.deleting = w.checker.checkNodeDeletion

	all := []grantSettings{
		{name: "node", role: api.RoleNode},
		{name: "k3s", role: api.RoleNode, output: api.OutputK3s},
		{name: "controlplane", role: api.RoleControlPlane},
		{name: "cluster", role: api.RoleCluster},
		{name: "token", role: api.RoleNode, takesToken: true},
	}
	w.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	for _, g := range all[:1+w.IntN(3)] {
		g.maxMembers, g.replace = -1, oneOf(w.Rand, api.ReplaceAuto, api.ReplaceApprove)
		g.manual, g.reattest = w.chance(4), w.chance(3)
		g.maxOffline = oneOf(w.Rand, 0, 4*time.Hour)
		w.admin.applyGrant(g)
		w.inUse = append(w.inUse, g.name)
	}
	return w
}

func (w *world) run() {
	// Each history leaves out some of the rare steps, so that the others occur together often enough.
	steps := slices.DeleteFunc(w.rareSteps(), func(func()) bool { return w.chance(2) })
	steps = append(steps, w.commonSteps()...)

	w.step(w.machine.install)
	for range stepsPerHistory {
		w.step(oneOf(w.Rand, steps...))
	}
	must.Get(w.Ledger.AuditLog(w.t.Context()))
}

func (w *world) step(act func()) {
	w.before, w.nodesBefore, w.intent = w.membersByName(), map[string]string{}, intent{}
	for _, name := range worldNames {
		w.nodesBefore[name] = w.cluster.uidOf(name)
	}
	act()
	must.Do(w.tokens(w.cluster).Reconcile(w.t.Context()))
	w.checker.checkMembers()
	w.withGate(func(gate *view.Certificates) { w.checker.checkCredentials(gate) })
}

func (w *world) membersByName() map[string]api.Member {
	byName := map[string]api.Member{}
	for _, m := range w.AllMembers() {
		byName[m.Name] = m
	}
	return byName
}

func oneOf[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

// chance is true one time in n.
func (w *world) chance(n int) bool { return w.IntN(n) == 0 }

// did logs an action and its result. The roster may refuse any action, but any other error fails the test.
func (w *world) did(what string, err error) (succeeded bool) {
	w.log = append(w.log, fmt.Sprintf("%s: %v", what, err))
	_, forged := errors.AsType[*evidence.ForgedError](err) // a restore can lose a ticket
	code := api.CodeOf(err)
	if err != nil && !forged && (code == "" || code == api.CodeInternal || code == api.CodeUnavailable) {
		w.broken("the roster failed")
	}
	return err == nil
}

// broken fails the test and prints the history so far.
func (w *world) broken(format string, args ...any) {
	w.t.Fatalf("broken promise: %s\nThe history:\n%s", fmt.Sprintf(format, args...), strings.Join(w.log, "\n"))
}
