package console

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// standIn is a server whose members a test sets. It records acts, and changes nothing.
type standIn struct {
	mu      sync.Mutex
	members []api.Member
	keysets []api.Keyset
	entries []api.AuditEntry
	// down fails listings, and refusal acts.
	down, refusal error
	listings      int
	acts          []string
}

func (s *standIn) with(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *standIn) Members(context.Context) (all []api.Member, err error) {
	s.with(func() { all, err, s.listings = slices.Clone(s.members), s.down, s.listings+1 })
	for i := range all {
		all[i].Claims = nil
	}
	return all, err
}

func (s *standIn) Member(_ context.Context, name string) (found *api.Member, err error) {
	s.with(func() {
		if i := slices.IndexFunc(s.members, func(m api.Member) bool { return m.Name == name }); i >= 0 {
			found = new(s.members[i])
		} else {
			err = api.Errorf(api.CodeNotFound, "there is no member %s", name)
		}
	})
	return found, err
}

func (s *standIn) Keysets(context.Context) (all []api.Keyset, _ error) {
	s.with(func() { all = s.keysets })
	return all, nil
}

func (s *standIn) AuditLog(_ context.Context, filter api.AuditFilter) (entries []api.AuditEntry, _ error) {
	s.with(func() { entries = slices.Clone(s.entries) })
	return slices.DeleteFunc(entries, func(e api.AuditEntry) bool { return e.Object != filter.Object }), nil
}

func (s *standIn) act(verb, name string, detail any) (_ *api.Outcome, err error) {
	s.with(func() { s.acts, err = append(s.acts, fmt.Sprint(verb, " ", name, " ", detail)), s.refusal })
	return &api.Outcome{Name: name, Changed: true}, err
}

func (s *standIn) Approve(_ context.Context, r api.DecisionRequest) (*api.Outcome, error) {
	return s.act("approve", r.Name, r.Fingerprint)
}

func (s *standIn) Deny(_ context.Context, r api.DecisionRequest) (*api.Outcome, error) {
	return s.act("deny", r.Name, r.Fingerprint)
}

func (s *standIn) Revoke(_ context.Context, r api.RemovalRequest) (*api.Outcome, error) {
	outcome, err := s.act("revoke", r.Name, r.DeleteNode)
	outcome.Secrets = []string{"shop/database"}
	return outcome, err
}

func (s *standIn) Rotate(_ context.Context, r api.RotateRequest) (*api.RotateResponse, error) {
	_, err := s.act(string(r.Step), r.Name, r.DryRun)
	return &api.RotateResponse{Plan: []string{"the plan"}}, err
}

func (s *standIn) acted() (acts string) {
	s.with(func() { acts = strings.Join(s.acts, "; ") })
	return acts
}

const day = 24 * time.Hour

func keyOf(machine string) api.KeyID {
	return api.KeyID(fmt.Sprintf("%x", sha256.Sum256([]byte(machine))))
}

func pending(name, machine string) api.Member {
	return api.Member{
		Name: name, ID: "id-" + machine, State: api.StatePending, Grant: "workers", Evidence: api.EvidenceOIDC, Subject: machine,
		Key: keyOf(machine), Fingerprint: keyOf(machine).Short(), JoinedAt: time.Now(),
		Claims: must.Get(json.Marshal(map[string]any{"machine": machine, "instance": uint64(9007199254740993)})),
	}
}

// active returns a member that last renewed its week's certificate so long ago.
func active(name string, ago time.Duration) api.Member {
	m := pending(name, name)
	m.State, m.Version, m.Connected, m.Link, m.SyncedAt = api.StateActive, "v1.2.3", true, &api.Link{}, time.Now().Add(-ago)
	m.Certificates = []api.Certificate{{
		Profile: api.ProfileKubelet, Keyset: api.KeysetKubernetes, Keypair: "old", IssuedAt: m.SyncedAt, NotAfter: m.SyncedAt.Add(7 * day),
	}}
	return m
}

func start(t *testing.T, server Server) *Console {
	c := New(server, must.Get(net.Listen("tcp", "127.0.0.1:0")))
	ended := make(chan error)
	go func() { ended <- c.Serve(t.Context()) }()
	t.Cleanup(func() { must.Do(<-ended) })
	return c
}

// request returns what the page would send, in its session.
func request(c *Console, method, path, body string) *http.Request {
	origin := "http://" + c.listener.Addr().String()
	r := must.Get(http.NewRequest(method, origin+path, strings.NewReader(body)))
	r.Header.Set("Authorization", "Bearer "+c.session)
	r.Header.Set("Origin", origin)
	return r
}

func expect(t *testing.T, r *http.Request, status int, says ...string) []byte {
	t.Helper()
	response := must.Get(http.DefaultClient.Do(r))
	defer response.Body.Close()
	body := must.Get(io.ReadAll(response.Body))
	if response.StatusCode != status {
		t.Fatalf("%s %s as %s, with %v: status %d, want %d: %.200s", r.Method, r.URL.Path, r.Host, r.Header, response.StatusCode, status, body)
	}
	must.Contain(t, string(body), says...)
	return body
}

func read[T any](t *testing.T, c *Console, path string) (value T) {
	t.Helper()
	must.Do(json.Unmarshal(expect(t, request(c, "GET", path, ""), http.StatusOK), &value))
	return value
}
