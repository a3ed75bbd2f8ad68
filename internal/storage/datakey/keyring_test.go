package datakey

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/authenticated"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/must"
)

// secrets holds sealed values, each with its name as the label.
const secrets ledger.Table[[]byte] = "secrets/"

func resealSecret(key string, content []byte, reseal seal.Resealer) []byte {
	var sealed []byte
	name, isSecret := strings.CutPrefix(key, string(secrets))
	if !isSecret || json.Unmarshal(content, &sealed) != nil {
		return content
	}
	sealed, _ = reseal(name, sealed)
	return must.Get(json.Marshal(sealed))
}

func tokenLock(token string) Lock {
	return Lock{Token: func() (string, error) { return token, nil }}
}

// server is what one server has of a store.
type server struct {
	*testing.T
	*Keyring
	faulty  *storetest.Faulty
	records *authenticated.Store
	ledger  *ledger.Ledger
}

func newEngine(t *testing.T) store.Store {
	engine := must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { must.Do(engine.Close()) })
	return engine
}

// newPlainEngine returns a store of format 1 whose token is "old".
func newPlainEngine(t *testing.T) store.Store {
	engine := newEngine(t)
	h := header{Format: PlainFormat, Envelope: Envelope{DataKey: seal.NewKey().Wrap("old")}}
	write(t, engine, HeaderKey, must.Get(json.Marshal(h)))
	return engine
}

func write(t *testing.T, s store.Store, key string, value []byte) {
	must.Get(s.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: key, Value: value}}}))
}

func read(t *testing.T, s store.Store, key string) []byte {
	return must.Get(s.Get(t.Context(), key)).Value
}

// tryStart opens the store with a token, and creates the header if there is none.
func tryStart(t *testing.T, engine store.Store, name, token string) (*server, error) {
	s := &server{T: t, faulty: &storetest.Faulty{Store: engine}}
	s.Keyring = NewKeyring(s.faulty)
	s.records = authenticated.New(s.faulty, s.Keyring, []string{HeaderKey}, slog.New(slog.DiscardHandler))
	s.ledger = ledger.Open(s.records, name, time.Now)
	s.ledger.SetFence(s.Keyring)
	t.Cleanup(s.ledger.Close)

	found, err := s.Load(t.Context(), tokenLock(token))
	if err == nil && !found {
		err = s.Create(t.Context(), s.ledger, tokenLock(token), func(*ledger.Tx) error { return nil })
	}
	return s, err
}

func start(t *testing.T, engine store.Store, name, token string) *server {
	return must.Get(tryStart(t, engine, name, token))
}

// putSecrets stores secrets whose values are their names.
func (s *server) putSecrets(names ...string) {
	must.Do(s.ledger.Update(s.Context(), func(tx *ledger.Tx) error {
		for _, name := range names {
			secrets.Put(tx, name, new(s.Seal(name, []byte(name))))
		}
		return nil
	}))
}

// fill stores enough secrets for several pages of a rewrite, and returns their names.
func (s *server) fill() (names []string) {
	for page := range 3 {
		var batch []string
		for i := range 80 {
			batch = append(batch, fmt.Sprint(page, "-", i))
		}
		s.putSecrets(batch...)
		names = append(names, batch...)
	}
	return names
}

func (s *server) checkSecrets(names ...string) {
	s.Helper()
	must.Do(s.ledger.View(s.Context(), func(tx *ledger.Tx) error {
		for _, name := range names {
			sealed := secrets.Get(tx, name)
			if tx.Err() == nil {
				must.Equal(s, "secret", string(must.Get(s.Open(name, *sealed))), name)
			}
		}
		return nil
	}))
}

func (s *server) promoteNewKey(token string) error {
	staging, err := s.Stage(s.Context(), s.ledger, tokenLock(token), false)
	if err != nil {
		return err
	}
	return s.Promote(s.Context(), s.ledger, staging, "test", func(*ledger.Tx) {})
}

func (s *server) finish() error {
	rewrite := Rewrite{Ledger: s.ledger, Records: s.records, Resealers: []seal.RecordResealer{resealSecret}}
	return s.Finish(s.Context(), rewrite)
}

// rotate begins a rotation unless one is under way, and finishes it.
func (s *server) rotate(token string) error {
	if err := s.promoteNewKey(token); err != nil && !errors.Is(err, ErrUnfinished) {
		return err
	}
	return s.finish()
}

func (s *server) upgrade() error {
	if err := s.BeginUpgrade(s.Context(), s.ledger, tokenLock("old"), "test"); err != nil {
		return err
	}
	return s.finish()
}

// checkNothingOpensWith checks that a key authenticates no record, and opens no secret.
func (s *server) checkNothingOpensWith(key *seal.Key) {
	s.Helper()
	for _, entry := range must.Get(s.faulty.List(s.Context(), "", "", 1000)) {
		_, verdict := authenticated.Keys{Current: key}.Verify(entry.Key, entry.Value)
		must.Equal(s, "the old key's verdict on "+entry.Key, verdict, authenticated.Refused)
	}
	must.Do(s.ledger.View(s.Context(), func(tx *ledger.Tx) error {
		for name, sealed := range secrets.Scan(tx, "") {
			_, err := key.Open(name, *sealed)
			must.Equal(s, "the old key fails to open "+name, err != nil, true)
		}
		return nil
	}))
}

func TestOldKeyAndOldTokenOpenNothingAfterARotation(t *testing.T) {
	engine := newEngine(t)
	s := start(t, engine, "a", "old")
	names := s.fill()
	oldKey, oldRecord := s.Status().Key, read(t, engine, "secrets/0-0")

	must.Do(s.rotate("new"))
	s.checkNothingOpensWith(oldKey)
	_, err := tryStart(t, engine, "b", "old")
	must.Equal(t, "the error with the old token", err, seal.ErrWrongToken)
	start(t, engine, "b", "new").checkSecrets(names...)

	write(t, engine, "secrets/0-0", oldRecord)
	_, err = s.records.Get(t.Context(), "secrets/0-0")
	must.Equal(t, "a record from before the rotation is refused", errors.Is(err, store.ErrNotAuthentic), true)
}

func TestServerThatIsPausedDuringARotationCommitsNothingUnderTheOldKey(t *testing.T) {
	engine := newEngine(t)
	rotating, paused := start(t, engine, "a", "old"), start(t, engine, "b", "old")
	oldKey := paused.Status().Key

	paused.faulty.BeforeNext(func() { must.Do(rotating.rotate("old")) })
	paused.putSecrets("late")

	rotating.checkNothingOpensWith(oldKey)
	rotating.checkSecrets("late")
}

func TestRecordThatChangesDuringTheRewriteIsStillResealed(t *testing.T) {
	engine := newEngine(t)
	rotating, other := start(t, engine, "a", "old"), start(t, engine, "b", "old")
	rotating.putSecrets("busy")
	must.Do(rotating.promoteNewKey("old"))

	// The other server writes the record back with its sealed value as it is, as it does when it edits a keyset.
	rotating.faulty.BeforeNext(func() {
		must.Do(other.ledger.Update(t.Context(), func(tx *ledger.Tx) error {
			secrets.Put(tx, "busy", secrets.Get(tx, "busy"))
			return nil
		}))
	})
	must.Do(rotating.finish())
	rotating.checkSecrets("busy")
}

func TestEitherTokenOpensTheStoreWhileAKeyIsStaged(t *testing.T) {
	engine := newEngine(t)
	s := start(t, engine, "a", "old")
	s.putSecrets("x")
	must.Get(s.Stage(t.Context(), s.ledger, tokenLock("new"), true))

	for _, token := range []string{"old", "new"} {
		start(t, engine, token, token).checkSecrets("x")
	}
	_, err := s.TryStaged(t.Context(), tokenLock("old"))
	must.Equal(t, "the old token on the staged key", err, seal.ErrWrongToken)

	must.Get(s.Rewrap(t.Context(), s.ledger, tokenLock("third"), "test"))
	_, err = tryStart(t, engine, "b", "new")
	must.Equal(t, "the staged token after a change of the token", err, seal.ErrWrongToken)
}

func TestRotationAndUpgradeSurviveTheFailureOfEachCommit(t *testing.T) {
	for name, change := range map[string]struct {
		newEngine func(*testing.T) store.Store
		run       func(*server) error
	}{
		"rotation": {newEngine, func(s *server) error { return s.rotate("old") }},
		"upgrade":  {newPlainEngine, (*server).upgrade},
	} {
		for _, fault := range storetest.Faults {
			t.Run(name+", "+string(fault), func(t *testing.T) {
				t.Parallel()
				for succeeding := 0; ; succeeding++ {
					engine := change.newEngine(t)
					s := start(t, engine, "a", "old")
					names := s.fill()
					s.faulty.FailAfter(succeeding, fault)
					if change.run(s) == nil {
						must.Equal(t, "the change has several commits", succeeding >= 5, true)
						return
					}

					restarted := start(t, engine, "a", "old")
					restarted.checkSecrets(names...)
					must.Do(change.run(restarted))
					status := restarted.Status()
					must.Equal(t, "it is complete", status.Authenticated() && !status.Rotating, true)
					restarted.checkSecrets(names...)
					must.Get(restarted.ledger.AuditLog(t.Context()))
				}
			})
		}
	}
}

func TestRotationDoesNotMakeAForgedRecordAuthentic(t *testing.T) {
	engine := newEngine(t)
	s := start(t, engine, "a", "old")
	write(t, engine, "admins/forged", []byte("{}"))

	must.Do(s.rotate("old"))
	must.Equal(t, "the reported records", strings.Join(s.records.RefusedKeys(), ","), "admins/forged")
	must.Equal(t, "the record", string(read(t, engine, "admins/forged")), "{}")
}

func TestWriterCannotTurnAuthenticationOff(t *testing.T) {
	engine := newPlainEngine(t)
	s := start(t, engine, "a", "old")
	plainHeader := read(t, engine, HeaderKey)
	must.Do(s.BeginUpgrade(t.Context(), s.ledger, tokenLock("old"), "test"))
	upgradingHeader := read(t, engine, HeaderKey)
	must.Do(s.finish())
	editedHeader := bytes.Replace(read(t, engine, HeaderKey), []byte(`"format":2`), []byte(`"format":1`), 1)

	write(t, engine, "admins/forged", []byte("{}"))
	for name, h := range map[string][]byte{"plain": plainHeader, "upgrading": upgradingHeader, "edited": editedHeader} {
		write(t, engine, HeaderKey, h)
		_, err := s.records.Get(t.Context(), "admins/forged")
		must.Equal(t, "a running server refuses the "+name+" header", errors.Is(err, ledger.ErrReplaced), true)
	}

	write(t, engine, HeaderKey, editedHeader)
	_, err := tryStart(t, engine, "b", "old")
	must.Equal(t, "the error of a new server", err, seal.ErrWrongToken)
}

func TestRunningServerNoticesAChangeToTheWrappedKey(t *testing.T) {
	engine := newEngine(t)
	s := start(t, engine, "a", "old")
	h := must.Get(decodeHeader(read(t, engine, HeaderKey)))
	h.DataKey.Key[0]++
	write(t, engine, HeaderKey, must.Get(json.Marshal(h)))

	must.Fail(t, s.Refresh(t.Context()), "", "cannot open the store's new header")
}

// The backup that reveals a data key also holds that key in wrapped form, and the server's token still unwraps it.
func TestRunningServerRefusesAHeaderThatWasMadeWithAReplacedKey(t *testing.T) {
	engine := newEngine(t)
	s := start(t, engine, "a", "old")
	leaked := s.Status()
	forged := header{Format: Format, Envelope: newEnvelope(leaked.Envelope.DataKey, leaked.Key, state{Generation: 100})}

	checkRefused := func(running *server, when string) {
		genuine := read(t, engine, HeaderKey)
		write(t, engine, HeaderKey, must.Get(json.Marshal(forged)))
		must.Equal(t, "the error "+when, running.Refresh(t.Context()), errEarlierHeader)
		write(t, engine, HeaderKey, genuine)
		must.Do(s.Refresh(t.Context()))
	}

	must.Do(s.promoteNewKey("old"))
	checkRefused(s, "during the rotation")
	must.Do(s.finish())
	checkRefused(s, "after the rotation")
	must.Do(s.rotate("old"))
	checkRefused(start(t, engine, "b", "old"), "of a server that started two rotations later")
}
