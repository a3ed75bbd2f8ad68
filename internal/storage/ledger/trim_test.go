package ledger

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/must"
)

func TestAuditLogIsTrimmedByAgeAndSizeAndStillVerifies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, s := open(t)
		b := Open(s, "b", time.Now)
		defer b.Close()
		for range 2 * trimBatch {
			time.Sleep(time.Hour)
			must.Do(a.Update(t.Context(), increment("n")))
			must.Do(b.Update(t.Context(), increment("n")))
		}
		left := func(keep Retention) int {
			must.Do(a.TrimAudit(t.Context(), keep))
			return len(must.Get(a.AuditLog(t.Context())))
		}
		must.Equal(t, "without bounds", left(Retention{}), 4*trimBatch)
		must.Equal(t, "by age", left(Retention{MaxAge: 49*time.Hour + time.Minute, MaxBytes: 1 << 20}), 100)

		const limit = 5000
		entries := left(Retention{MaxBytes: limit})
		size := 0
		for _, entry := range must.Get(s.List(t.Context(), string(auditLog), "", 1000)) {
			size += len(entry.Key) + len(entry.Value)
		}
		if size > limit || size < limit/2 {
			t.Errorf("%d entries of %d bytes are left", entries, size)
		}
		must.Equal(t, "with no room", left(Retention{MaxBytes: 1}), 0)
		must.Do(b.Update(t.Context(), increment("n")))
		must.Equal(t, "after one more", left(Retention{MaxBytes: limit}), 1)
	})
}

func TestAuditPagesMergeTheChainsByTimeAndLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, s := open(t)
		b := Open(s, "b", time.Now)
		defer b.Close()
		for i := range 30 {
			time.Sleep(time.Second)
			must.Do([]*Ledger{a, b, b}[i%3].Update(t.Context(), func(tx *Tx) error {
				for range 100 {
					tx.Audit("test", audit.Issue, strconv.Itoa(i%2), "")
				}
				return nil
			}))
		}
		var all []api.AuditEntry
		pages := 0
		page := &api.AuditPage{More: true}
		for page.More {
			query := api.AuditQuery{AuditFilter: api.AuditFilter{Object: "1"}, After: page.After}
			page = must.Get(a.AuditPage(t.Context(), query))
			pages++
			all = append(all, page.Items...)
		}
		must.Equal(t, "entries and pages", [2]int{len(all), pages}, [2]int{1500, 2})
		byTime := func(x, y api.AuditEntry) int { return x.Time.Compare(y.Time) }
		must.Equal(t, "in order", slices.IsSortedFunc(all, byTime), true)
	})
}
