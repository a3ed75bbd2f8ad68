package ledger

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/must"
)

const numbers Table[int] = "numbers/"

func open(t *testing.T) (*Ledger, *storetest.Faulty) {
	s := &storetest.Faulty{Store: must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))}
	l := Open(s, "a", time.Now)
	t.Cleanup(func() {
		l.Close()
		must.Do(s.Close())
	})
	return l, s
}

func increment(name string) func(*Tx) error {
	return func(tx *Tx) error {
		n := 1
		if old := numbers.Get(tx, name); old != nil {
			n += *old
		}
		numbers.Put(tx, name, &n)
		tx.Audit("test", audit.Issue, "<"+name+">", "")
		return nil
	}
}

func value(t *testing.T, l *Ledger, name string) (n int) {
	must.Do(l.View(t.Context(), func(tx *Tx) error {
		if stored := numbers.Get(tx, name); stored != nil {
			n = *stored
		}
		return nil
	}))
	return n
}

// during runs n updates that all arrive while the committer is busy with another.
func during(t *testing.T, l *Ledger, s *storetest.Faulty, n int, update func(i int) func(*Tx) error) {
	var running sync.WaitGroup
	release := make(chan struct{})
	s.BeforeNext(func() { <-release })
	running.Go(func() { must.Do(l.Update(t.Context(), increment("first"))) })
	synctest.Wait()
	for i := range n {
		running.Go(func() { must.Do(l.Update(t.Context(), update(i))) })
	}
	synctest.Wait()
	close(release)
	running.Wait()
}

func TestWaitingTransactionsShareACommitWithinTheLimits(t *testing.T) {
	for waiting, commits := range map[int]int{100: 1, 300: 3} {
		synctest.Test(t, func(t *testing.T) {
			l, s := open(t)
			during(t, l, s, waiting, func(i int) func(*Tx) error { return increment(strconv.Itoa(i)) })
			must.Equal(t, "commits after the first", s.Commits()-1, commits)
			must.Equal(t, "audit entries", len(must.Get(l.AuditLog(t.Context()))), waiting+1)
		})
	}
}

func TestTransactionsInOneBatchDoNotMissEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, s := open(t)
		// Each transaction writes its own key, but only if none of the ten keys exists.
		during(t, l, s, 10, func(i int) func(*Tx) error {
			return func(tx *Tx) error {
				for j := range 10 {
					if numbers.Get(tx, strconv.Itoa(j)) != nil {
						return nil
					}
				}
				return increment(strconv.Itoa(i))(tx)
			}
		})
		must.Equal(t, "entries: the first, and one winner's", len(must.Get(l.AuditLog(t.Context()))), 2)
	})
}

func TestTwoServersLoseNoUpdateAndKeepTheirOwnChains(t *testing.T) {
	a, s := open(t)
	b := Open(s, "b", time.Now)
	defer b.Close()
	var running sync.WaitGroup
	for i := range 40 {
		running.Go(func() { must.Do([]*Ledger{a, b}[i%2].Update(t.Context(), increment("n"))) })
	}
	running.Wait()
	must.Equal(t, "count", value(t, a, "n"), 40)
	must.Equal(t, "audit entries", len(must.Get(a.AuditLog(t.Context()))), 40)
}

func TestRecordAndAuditEntryCommitTogether(t *testing.T) {
	for _, fault := range storetest.Faults {
		l, s := open(t)
		s.FailAfter(1, fault)
		must.Do(l.Update(t.Context(), increment("n")))
		if err := l.Update(t.Context(), increment("n")); !errors.Is(err, ErrStore) {
			t.Fatalf("%s: got %v", fault, err)
		}
		must.Do(l.Update(t.Context(), increment("n")))
		must.Equal(t, string(fault), len(must.Get(l.AuditLog(t.Context()))), value(t, l, "n"))
	}
}

func TestRefusalOnReadsThatChangedIsDecidedAgain(t *testing.T) {
	l, _ := open(t)
	must.Do(l.Update(t.Context(), func(tx *Tx) error {
		if numbers.Get(tx, "n") != nil {
			return nil
		}
		must.Do(l.Update(t.Context(), increment("n")))
		return errors.New("n is missing")
	}))
}

func TestDamagedRecordFailsTheTransactionWhateverItDecides(t *testing.T) {
	l, s := open(t)
	must.Get(s.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "numbers/n", Value: []byte("{")}}}))
	must.Fail(t, l.Update(t.Context(), increment("n")), "", "numbers/n", "damaged")
	must.Equal(t, "record", string(must.Get(s.Get(t.Context(), "numbers/n")).Value), "{")
}

func TestChangedOrMissingAuditEntryIsFound(t *testing.T) {
	for i := range 6 {
		l, s := open(t)
		for range 3 {
			must.Do(l.Update(t.Context(), increment("n")))
		}
		entry := must.Get(s.List(t.Context(), string(auditLog), "", 3))[i/2]
		write := store.Write{Key: entry.Key}
		if i%2 == 0 {
			write.Value = []byte(strings.Replace(string(entry.Value), "test", "else", 1))
		}
		must.Get(s.Commit(t.Context(), store.Txn{Writes: []store.Write{write}}))
		_, err := l.AuditLog(t.Context())
		must.Fail(t, err, "", "audit chain")
	}
}
