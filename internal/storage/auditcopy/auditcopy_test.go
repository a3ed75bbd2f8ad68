package auditcopy

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/must"
)

// site is a store that two servers use, and a directory into which the first server copies.
type site struct {
	t       testing.TB
	store   store.Store
	a, b    *ledger.Ledger
	copier  *Copier
	dir     string
	id      string
	defects []string
}

// openSite fills a new store with the records. id is the ID of the first server.
func openSite(t testing.TB, id, dir string, records []store.Entry) *site {
	s := &site{t: t, id: id, dir: dir, store: must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))}
	for _, record := range records {
		must.Get(s.store.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: record.Key, Value: record.Value}}}))
	}
	s.a, s.b = ledger.Open(s.store, id, time.Now), ledger.Open(s.store, id+"-b", time.Now)
	t.Cleanup(func() {
		s.a.Close()
		s.b.Close()
		must.Do(s.store.Close())
	})
	s.restart()
	return s
}

func newSite(t testing.TB) *site { return openSite(t, "a", filepath.Join(t.TempDir(), "audit"), nil) }

func (s *site) restart() {
	report := func(defect string) { s.defects = append(s.defects, defect) }
	s.copier = &Copier{Ledger: s.a, Dir: s.dir, Server: s.id, ReportDefect: report}
}

// log commits one entry for each object, all in one record.
func (s *site) log(l *ledger.Ledger, objects ...string) {
	must.Do(l.Update(s.t.Context(), func(tx *ledger.Tx) error {
		for _, object := range objects {
			tx.Audit("admin/test", audit.Revoke, object, "<é> \"quoted\"")
		}
		return nil
	}))
}

func (s *site) copy() { must.Do(s.copier.CatchUp(s.t.Context())) }

func (s *site) backUp() []store.Entry { return must.Get(s.store.List(s.t.Context(), "", "", 1000)) }

func (s *site) file(number int) string { return filepath.Join(s.dir, fileName(s.id, number)) }

// export returns the output of `muster audit log -o json`, after edit has changed the entries.
func (s *site) export(edit func([]api.AuditEntry) []api.AuditEntry) string {
	entries := edit(must.Get(s.a.AuditPage(s.t.Context(), api.AuditQuery{})).Items)
	return string(must.Get(json.MarshalIndent(api.List[api.AuditEntry]{Items: entries}, "", "  ")))
}

func since(backup []store.Entry, paths ...string) (*Excerpt, error) {
	baseline := NewBaseline()
	for _, record := range backup {
		must.Do(baseline.Add(record.Key, record.Value))
	}
	return Since(baseline, paths)
}

// objectsOf describes an excerpt by the objects of its events, and its gaps.
func objectsOf(excerpt *Excerpt, err error) string {
	must.Do(err)
	var objects []string
	for _, event := range excerpt.Events {
		objects = append(objects, event.Object)
	}
	return strings.Join(append(objects, excerpt.Gaps...), " ")
}

func read(path string) string { return string(must.Get(os.ReadFile(path))) }

func write(path, content string) string {
	must.Do(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestCopyHasEveryChainOnceAcrossRestarts(t *testing.T) {
	s := newSite(t)
	s.log(s.a, "old")
	backup := s.backUp()
	s.log(s.b, "1")
	s.copy()
	s.log(s.a, "2", "3")
	s.restart()
	s.log(s.b, "4")
	s.copy()
	s.copy()

	must.Equal(t, "events", objectsOf(since(backup, s.dir)), "1 2 3 4")
	must.Equal(t, "lines", strings.Count(read(s.file(1)), "\n"), 6)
}

func TestCopyThatIsCutAtAnyByteIsReadableAndIsCompleted(t *testing.T) {
	s := newSite(t)
	s.log(s.a, "old")
	backup := s.backUp()
	s.copy()
	synced := len(read(s.file(1)))
	s.log(s.a, "1", "2")
	s.copy()
	whole := read(s.file(1))

	cuts := []int{synced + 1, len(whole) - 1, synced + strings.Index(whole[synced:], "\n") + 1}
	for cut := synced; cut < len(whole); cut += 41 {
		cuts = append(cuts, cut)
	}
	for _, cut := range cuts {
		_ = os.Remove(s.file(2)) // It exists only if the last cut was inside a line.
		write(s.file(1), whole[:cut])
		must.Get(since(backup, s.dir))

		s.restart()
		s.copy()
		must.Equal(t, fmt.Sprint("events after a cut at ", cut), objectsOf(since(backup, s.dir)), "1 2")
		must.Equal(t, "the old bytes are unchanged", strings.HasPrefix(read(s.file(1)), whole[:cut]), true)
	}
	must.Equal(t, "defects", len(s.defects), 0)
}

func TestCopyStartsAgainInADirectoryThatWasEmptied(t *testing.T) {
	s := newSite(t)
	s.log(s.a, "old")
	backup := s.backUp()
	s.log(s.a, "1")
	s.copy()
	must.Do(os.RemoveAll(s.dir))
	s.copy()
	must.Equal(t, "events", objectsOf(since(backup, s.dir)), "1")
}

func TestCopyKeepsBothBranchesAfterARestore(t *testing.T) {
	for name, later := range map[string][]string{"shorter": {"3"}, "as long": {"3", "4"}, "longer": {"3", "4", "5"}} {
		t.Run(name, func(t *testing.T) {
			lost := newSite(t)
			lost.log(lost.a, "old")
			backup := lost.backUp()
			lost.log(lost.a, "1", "2")
			lost.copy()
			ends := must.Get(since(backup, lost.dir)).Ends

			restored := openSite(t, lost.id, lost.dir, backup)
			restored.log(restored.a, later...)
			restored.copy()
			must.Equal(t, "events", objectsOf(since(backup, lost.dir)), "1 2 "+strings.Join(later, " "))
			must.Equal(t, "defects", len(restored.defects), 0)

			must.Equal(t, "events that a later backup lacks", objectsOf(since(restored.backUp(), lost.dir)), "1 2")
			must.Do(restored.a.Update(t.Context(), func(tx *ledger.Tx) error {
				RecordReplayed(tx, ends[0])
				return nil
			}))
			must.Equal(t, "events after they were replayed", objectsOf(since(restored.backUp(), lost.dir)), "")
		})
	}
}

func TestRetentionOnAnyServerWaitsForTheCopy(t *testing.T) {
	s := newSite(t)
	trim := func() int {
		must.Do(s.b.TrimAudit(t.Context(), ledger.Retention{MaxBytes: 1}))
		return len(must.Get(s.a.AuditLog(t.Context())))
	}
	s.log(s.b, "old")
	backup := s.backUp()
	s.copy()
	s.log(s.b, "1")
	must.Do(s.a.HoldAudit(t.Context(), s.copier.Copied()))
	must.Equal(t, "entries that wait for the copy", trim(), 1)

	s.copy()
	s.log(s.b, "2")
	must.Do(s.a.Update(t.Context(), func(tx *ledger.Tx) error {
		ledger.ReleaseAudit(tx, s.id)
		return nil
	}))
	must.Equal(t, "entries without a hold", trim(), 0)

	s.log(s.b, "3")
	s.copy()
	must.Equal(t, "events", objectsOf(since(backup, s.dir)), "1 3 entry 3 of server a-b")
	must.Contain(t, fmt.Sprint(s.defects), "entries 3 to 3 of server a-b")
}

func TestBadCopyIsRefused(t *testing.T) {
	s := newSite(t)
	s.log(s.a, "old")
	s.copy()
	stale := read(s.file(1))
	s.log(s.a, "newer")
	backup := s.backUp()
	s.log(s.a, "1", "2", "3")
	s.copy()
	whole := read(s.file(1))
	lines := strings.SplitAfter(whole, "\n")

	for says, content := range map[string]string{
		"line 5 is damaged":      strings.Replace(whole, `"object":"2"`, `"object":"9"`, 1),
		"line 4 is damaged":      strings.Replace(whole, `"object":"1"`, `"obj`, 1),
		"line 1 is damaged":      strings.Join(lines[1:], ""),
		"has format 2":           strings.Replace(whole, `Copy":1`, `Copy":2`, 1),
		"ends before the backup": stale,
	} {
		write(s.file(1), content)
		_, err := since(backup, s.dir)
		must.Fail(t, err, api.CodeInvalid, says)
	}

	write(s.file(1), strings.Join(slices.Delete(slices.Clone(lines), 3, 4), ""))
	must.Equal(t, "events with a gap", objectsOf(since(backup, s.dir)), "2 3 entry 3 of server a")
	write(s.file(1), "\ufeff"+strings.ReplaceAll(whole, "\n", " \r\n"))
	must.Equal(t, "events with a BOM and CRLF", objectsOf(since(backup, s.file(1))), "1 2 3")

	other := openSite(t, "other", s.dir, nil)
	other.log(other.a, "x")
	other.copy()
	_, err := since(backup, s.dir)
	must.Fail(t, err, api.CodeInvalid, "audit-other-*.jsonl", "another muster")
	_, err = since(backup, t.TempDir())
	must.Fail(t, err, api.CodeInvalid, "has no copy")
}

func TestExportIsVerifiedAsFarAsItCanBe(t *testing.T) {
	s := newSite(t)
	s.log(s.a, "old", "not UTF-8: \xff")
	backup := s.backUp()
	s.log(s.a, "1", "2")
	s.log(s.b, "3")

	type entries = []api.AuditEntry
	path := filepath.Join(t.TempDir(), "log.json")
	from := func(content string) (*Excerpt, error) { return since(backup, write(path, content)) }
	withoutHashes := func(all entries) entries {
		for i := range all {
			all[i].Hash = ""
		}
		return all
	}
	whole := s.export(slices.Clone)
	earlier := s.export(withoutHashes)

	must.Equal(t, "events", objectsOf(from("\ufeff"+strings.ReplaceAll(whole, "\n", "\r\n"))), "1 2 3")
	must.Equal(t, "events with --since", objectsOf(from(s.export(func(e entries) entries { return e[2:] }))), "1 2 3")
	must.Equal(t, "events of an earlier version", objectsOf(from(earlier)), "1 2 3")
	must.Contain(t, fmt.Sprint(must.Get(from(earlier)).Warnings), "has no hashes")
	gap := s.export(func(e entries) entries { return slices.Delete(withoutHashes(e), 2, 3) })
	must.Equal(t, "events with a gap", objectsOf(from(gap)), "2 3 entry 3 of server a")

	var followed strings.Builder
	for _, entry := range must.Get(s.a.AuditPage(t.Context(), api.AuditQuery{})).Items {
		followed.Write(must.Get(json.MarshalIndent(entry, "", "  ")))
	}
	must.Equal(t, "events of two runs with --follow", objectsOf(from(strings.Repeat(followed.String(), 2))), "1 2 3")

	for says, content := range map[string]string{
		"entry 4 of server \"a\" was changed":   strings.Replace(whole, `"object": "2"`, `"object": "9"`, 1),
		"differs from that entry in the backup": strings.Replace(earlier, `"old"`, `"new"`, 1),
		"is damaged":                            whole[:len(whole)/2],
		"another muster":                        strings.ReplaceAll(earlier, `"server": "a`, `"server": "z`),
		"has no audit entries":                  `{"items": []}`,
		"not an audit entry":                    `{"items": [{"name": "worker-1"}]}`,
	} {
		_, err := from(content)
		must.Fail(t, err, api.CodeInvalid, says)
	}
}

// Whatever is done to a copy, it yields only events that the server has logged.
func FuzzChangedCopyYieldsNoOtherEvent(f *testing.F) {
	s := newSite(f)
	s.log(s.a, "old")
	backup := s.backUp()
	s.log(s.a, "1", "2")
	s.copy()
	genuine := must.Get(since(backup, s.dir)).Events
	f.Add(read(s.file(1)))
	f.Add(s.export(slices.Clone))

	f.Fuzz(func(t *testing.T, content string) {
		_, _ = since(backup, write(filepath.Join(t.TempDir(), "log.json"), content)) // This must only not panic.
		excerpt, err := since(backup, write(filepath.Join(t.TempDir(), fileName("a", 1)), content))
		if err != nil {
			return
		}
		for _, event := range excerpt.Events {
			if !slices.ContainsFunc(genuine, func(e Event) bool { return e.Entry == event.Entry }) {
				t.Errorf("the copy yields %+v", event)
			}
		}
	})
}
