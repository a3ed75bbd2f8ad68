package authenticated

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/must"
)

// source has the keys of one server. Refresh copies those that are stored.
type source struct {
	loaded, stored Keys
}

func (s *source) Keys() Keys { return s.loaded }

func (s *source) Refresh(context.Context) error {
	s.loaded = s.stored
	return nil
}

type fixture struct {
	*testing.T
	engine  store.Store
	records *Store
	source  *source
	log     *bytes.Buffer
}

func newFixture(t *testing.T) fixture {
	engine := must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { must.Do(engine.Close()) })

	keys := Keys{Current: seal.NewKey()}
	f := fixture{T: t, engine: engine, source: &source{loaded: keys, stored: keys}, log: new(bytes.Buffer)}
	f.records = New(engine, f.source, []string{"exempt"}, slog.New(slog.NewTextHandler(f.log, nil)))
	return f
}

func (f fixture) put(s store.Store, key string, value []byte) {
	must.Get(s.Commit(f.Context(), store.Txn{Writes: []store.Write{{Key: key, Value: value}}}))
}

func (f fixture) raw(key string) []byte { return must.Get(f.engine.Get(f.Context(), key)).Value }

func TestRecordThatNoServerWroteIsRefusedByEveryRead(t *testing.T) {
	const viewer = `{"role":"viewer"}`
	for name, forge := range map[string]func(f fixture) []byte{
		"forged": func(fixture) []byte { return []byte(`{"role":"admin"}`) },
		"changed": func(f fixture) []byte {
			return bytes.Replace(f.raw("admins/b"), []byte("viewer"), []byte("admin"), 1)
		},
		"moved": func(f fixture) []byte { return f.raw("admins/a") },
		"with the end of its key moved into its value": func(f fixture) []byte {
			f.put(f.records, "admins/b ", []byte(viewer))
			stored := f.raw("admins/b ")
			f.put(f.engine, "admins/b ", nil)
			return append([]byte(" "), stored...)
		},
		"from another store": func(fixture) []byte {
			return must.Get(Keys{Current: seal.NewKey()}.authenticate("admins/b", []byte(viewer)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, ctx := newFixture(t), t.Context()
			for _, key := range []string{"admins/a", "admins/b", "admins/c"} {
				f.put(f.records, key, []byte(viewer))
			}
			forged := forge(f)
			changes := f.records.Watch(ctx, "admins/")
			f.put(f.engine, "admins/b", forged)

			change := (<-changes)[0]
			must.Equal(t, "the change is refused", change.Refused && change.Value == nil, true)
			_, err := f.records.Get(ctx, "admins/b")
			must.Equal(t, "Get refuses", errors.Is(err, store.ErrNotAuthentic), true)
			err = f.records.Snapshot(ctx, func(store.Entry) error { return nil })
			must.Equal(t, "Snapshot refuses", errors.Is(err, store.ErrNotAuthentic), true)

			listed := must.Get(f.records.List(ctx, "admins/", "", 10))
			must.Equal(t, "the listed record is refused", listed[1].Refused && listed[1].Value == nil, true)
			must.Equal(t, "its neighbours", string(listed[0].Value)+string(listed[2].Value), viewer+viewer)

			must.Equal(t, "refused keys", strings.Join(f.records.RefusedKeys(), ","), "admins/b")
			must.Equal(t, "lines in the log", strings.Count(f.log.String(), "admins/b"), 1)
			f.put(f.engine, "admins/b", nil)
			must.Do(f.records.RecheckRefused(ctx))
			must.Equal(t, "refused keys after the deletion", len(f.records.RefusedKeys()), 0)
		})
	}
}

func TestRecordUnderAKeyThatAnotherServerHasJustPromotedIsAccepted(t *testing.T) {
	f := newFixture(t)
	f.source.stored = Keys{Current: seal.NewKey(), Previous: f.source.loaded.Current}
	f.put(f.engine, "a", must.Get(f.source.stored.authenticate("a", []byte("1"))))

	must.Equal(t, "the value", string(must.Get(f.records.Get(t.Context(), "a")).Value), "1")
	must.Equal(t, "the log", f.log.String(), "")
}

func TestEntryThatARotationHasSinceRewrittenIsNotReported(t *testing.T) {
	f := newFixture(t)
	f.put(f.records, "a", []byte("1"))
	readEarlier := must.Get(f.engine.Get(t.Context(), "a"))

	f.source.stored = Keys{Current: seal.NewKey()}
	f.source.loaded = f.source.stored
	f.put(f.records, "a", []byte("1"))

	_, err := f.records.verify(t.Context(), readEarlier)
	must.Equal(t, "the result", err, errSuperseded)
	must.Equal(t, "the log", f.log.String(), "")
}

func TestOnlyExemptRecordsAndFormat1AreStoredAsTheyAre(t *testing.T) {
	f := newFixture(t)
	f.put(f.records, "exempt", []byte("1"))
	f.put(f.records, "exempt/other", []byte("1"))
	must.Equal(t, "the exempt record", string(f.raw("exempt")), "1")
	must.Equal(t, "the size of another record", len(f.raw("exempt/other")), 1+Overhead)

	f.source.loaded = Keys{AcceptPlain: true}
	f.put(f.records, "plain", []byte("1"))
	must.Equal(t, "the record of format 1", string(f.raw("plain")), "1")

	f.source.loaded = Keys{}
	_, err := f.records.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: "a", Value: []byte("1")}}})
	must.Equal(t, "the error without keys", err, errNoKeys)
}
