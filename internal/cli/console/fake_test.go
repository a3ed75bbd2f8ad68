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

// fakeServer is a server whose members a test sets. It records each action, and does not apply it.
type fakeServer struct {
	mu      sync.Mutex
	members []api.Member
	keysets []api.Keyset
	entries []api.AuditEntry

	// listErr is the error of Members, and actionErr is the error of every action.
	listErr   error
	actionErr error

	listCalls int
	actions   []string
}

func (s *fakeServer) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *fakeServer) Members(context.Context) (all []api.Member, err error) {
	s.locked(func() {
		s.listCalls++
		all, err = slices.Clone(s.members), s.listErr
	})
	for i := range all {
		all[i].Claims = nil // The real server leaves claims out of a list too.
	}
	return all, err
}

func (s *fakeServer) Member(_ context.Context, name string) (found *api.Member, err error) {
	s.locked(func() {
		if i := slices.IndexFunc(s.members, func(m api.Member) bool { return m.Name == name }); i >= 0 {
			found = new(s.members[i])
		} else {
			err = api.Errorf(api.CodeNotFound, "there is no member %s", name)
		}
	})
	return found, err
}

func (s *fakeServer) Keysets(context.Context) (all []api.Keyset, _ error) {
	s.locked(func() { all = s.keysets })
	return all, nil
}

func (s *fakeServer) AuditLog(_ context.Context, filter api.AuditFilter) (entries []api.AuditEntry, _ error) {
	s.locked(func() { entries = slices.Clone(s.entries) })
	return slices.DeleteFunc(entries, func(e api.AuditEntry) bool { return e.Object != filter.Object }), nil
}

func (s *fakeServer) record(verb, name string, detail any) (_ *api.Outcome, err error) {
	s.locked(func() {
		s.actions = append(s.actions, fmt.Sprint(verb, " ", name, " ", detail))
		err = s.actionErr
	})
	return &api.Outcome{Name: name, Changed: true}, err
}

func (s *fakeServer) Approve(_ context.Context, r api.DecisionRequest) (*api.Outcome, error) {
	return s.record("approve", r.Name, r.Fingerprint)
}

func (s *fakeServer) Deny(_ context.Context, r api.DecisionRequest) (*api.Outcome, error) {
	return s.record("deny", r.Name, r.Fingerprint)
}

func (s *fakeServer) Revoke(_ context.Context, r api.RemovalRequest) (*api.Outcome, error) {
	outcome, err := s.record("revoke", r.Name, r.DeleteNode)
	outcome.Secrets = []string{"shop/database"}
	return outcome, err
}

func (s *fakeServer) Rotate(_ context.Context, r api.RotateRequest) (*api.RotateResponse, error) {
	_, err := s.record(string(r.Step), r.Name, r.DryRun)
	return &api.RotateResponse{Plan: []string{"the plan"}}, err
}

func (s *fakeServer) recordedActions() (actions string) {
	s.locked(func() { actions = strings.Join(s.actions, "; ") })
	return actions
}

const day = 24 * time.Hour

func keyOf(machine string) api.KeyID {
	return api.KeyID(fmt.Sprintf("%x", sha256.Sum256([]byte(machine))))
}

func pending(name, machine string) api.Member {
	return api.Member{
		Name: name, ID: "id-" + machine, State: api.StatePending, Grant: "workers",
		Evidence: api.EvidenceOIDC, Subject: machine,
		Key: keyOf(machine), Fingerprint: keyOf(machine).Short(), JoinedAt: time.Now(),
		Claims: must.Get(json.Marshal(map[string]any{"machine": machine, "instance": uint64(9007199254740993)})),
	}
}

// active returns a member that got a certificate for one week, the given time ago.
func active(name string, ago time.Duration) api.Member {
	m := pending(name, name)
	m.State = api.StateActive
	m.Version = "v1.2.3"
	m.Connected = true
	m.Link = &api.Link{}
	m.SyncedAt = time.Now().Add(-ago)
	m.Certificates = []api.Certificate{{
		Profile: api.ProfileKubelet, Keyset: api.KeysetKubernetes, Keypair: "old",
		IssuedAt: m.SyncedAt, NotAfter: m.SyncedAt.Add(7 * day),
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

// request returns a request as the page would send it, with the session token.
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
		t.Fatalf("%s %s as %s, with %v: status %d, want %d: %.200s",
			r.Method, r.URL.Path, r.Host, r.Header, response.StatusCode, status, body)
	}
	must.Contain(t, string(body), says...)
	return body
}

func read[T any](t *testing.T, c *Console, path string) (value T) {
	t.Helper()
	must.Do(json.Unmarshal(expect(t, request(c, "GET", path, ""), http.StatusOK), &value))
	return value
}
