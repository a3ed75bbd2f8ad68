package console

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// fakeServer is an admin API whose members a test sets. It records each action, and does not apply it. The tests of
// the page are in test/e2e, and use the real server.
type fakeServer struct {
	mu      sync.Mutex
	members []api.Member
	entries []api.AuditEntry
	// isOld makes the server answer as the first release does.
	isOld bool
	// refusal, if set, is the answer to every request.
	refusal *api.Error

	actions []string
}

func (s *fakeServer) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body := must.Get(io.ReadAll(r.Body))
	name, isOneMember := strings.CutPrefix(r.URL.Path, api.PathMembers+"/")
	i := slices.IndexFunc(s.members, func(m api.Member) bool { return m.Name == name })

	switch path := r.URL.Path; {
	case s.refusal != nil:
		writeError(w, s.refusal)
	case path == api.PathSelf && !s.isOld:
		writeResult(w, api.Administrator{Name: "ada", Role: api.AdminFull}, nil)
	case path == api.PathGrants, path == api.PathKeysets:
		writeResult(w, api.List[api.Keyset]{Items: []api.Keyset{{Name: "k"}}}, nil)
	case path == api.PathMembers:
		listed := slices.Clone(s.members)
		for i := range listed {
			listed[i].Claims = nil // The real server leaves claims out of a list too.
		}
		writeResult(w, api.List[api.Member]{Items: listed}, nil)
	case isOneMember && i >= 0:
		writeResult(w, s.members[i], nil)
	case path == api.PathAuditLog && s.isOld && strings.Contains(string(body), `"grant"`):
		writeError(w, api.Errorf(api.CodeInvalid, `json: unknown field "grant"`))
	case path == api.PathAuditLog:
		writeResult(w, s.auditPage(body), nil)
	case r.Method == http.MethodPost && s.isOld:
		writeError(w, api.Errorf(api.CodeInvalid, `json: unknown field "id"`))
	case r.Method == http.MethodPost:
		s.actions = append(s.actions, path+" "+string(body))
		writeResult(w, api.Outcome{Changed: true}, nil)
	default:
		writeError(w, api.Errorf(api.CodeNotFound, "there is no %s", path))
	}
}

// auditPage returns the matches among the next 1,000 entries.
func (s *fakeServer) auditPage(body []byte) api.AuditPage {
	var query api.AuditQuery
	must.Do(json.Unmarshal(body, &query))
	start := must.Get(strconv.Atoi(cmp.Or(query.After["s"], "0")))
	end := min(start+1000, len(s.entries))

	page := api.AuditPage{After: api.AuditCursor{"s": strconv.Itoa(end)}, More: end < len(s.entries)}
	for _, entry := range s.entries[start:end] {
		if query.Matches(entry) {
			page.Items = append(page.Items, entry)
		}
	}
	return page
}

func (s *fakeServer) connect(t *testing.T) *client.Client {
	root := must.Get(pki.NewCA("root", time.Now()))
	server := httptest.NewUnstartedServer(s)
	server.TLS = must.Get(transport.ServerConfig(root, "test", nil))
	server.StartTLS()
	t.Cleanup(server.Close)

	return must.Get(client.New(client.Credentials{
		APIVersion: api.Version,
		Kind:       client.CredentialsKind,
		Addresses:  []string{server.Listener.Addr().String()},
		Pin:        root.Pin(),
		Key:        must.Get(pki.EncodeKey(must.Get(pki.NewKey()))),
	}))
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

func start(t *testing.T, server *fakeServer) *Console {
	c := New(server.connect(t), must.Get(net.Listen("tcp", "127.0.0.1:0")))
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

// ask returns the answer to a query. Like the page, it asks again while the console waits for the server.
func ask[T any](t *testing.T, c *Console, path string) (value T) {
	t.Helper()
	lab.Await(t, "an answer to "+path, func() error {
		response := must.Get(http.DefaultClient.Do(request(c, "GET", path, "")))
		defer response.Body.Close()
		body := must.Get(io.ReadAll(response.Body))
		if response.StatusCode != http.StatusOK {
			return errors.New(string(body))
		}
		return json.Unmarshal(body, &value)
	})
	return value
}
