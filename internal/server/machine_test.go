package server

import (
	"crypto"
	"crypto/rand"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// machine speaks the protocol over TLS, and sends whatever a test tells it to.
type machine struct {
	t      *testing.T
	name   string
	key    crypto.Signer
	id     api.KeyID
	client *transport.Client
	plan   api.Plan
	last   api.SyncRequest
}

func (r running) machine(t *testing.T) *machine {
	m := &machine{t: t, name: strings.ToLower(rand.Text()), key: must.Get(pki.NewKey())}
	m.id, m.client = must.Get(pki.KeyID(m.key.Public())), must.Get(transport.NewClient([]string{r.addresses.local}, r.pin, m.key))
	t.Cleanup(m.client.Close)
	return m
}

// grant applies one that takes a token, and returns a token of many uses.
func (r running) grant(t *testing.T, name string, spec ...string) string {
	must.Get(r.admin.Apply(t.Context(), api.ApplyRequest{Grants: []api.Grant{rostertest.Document(name, append(spec, lab.Token)...)}}))
	return must.Get(api.ParseTicket(must.Get(r.admin.MintTicket(t.Context(), api.TicketRequest{Grant: name, Uses: 1000})).Ticket)).Token
}

func (m *machine) join(grant, token string) error {
	response, err := transport.Call[api.JoinResponse](m.t.Context(), m.client, http.MethodPost, api.PathJoin,
		api.JoinRequest{Grant: grant, Name: m.name, Evidence: rostertest.Token(token)})
	if err == nil {
		m.plan = response.Plan
	}
	return err
}

func (r running) joined(t *testing.T, grant, token string) *machine {
	m := r.machine(t)
	must.Do(m.join(grant, token))
	return m
}

// next returns the request that follows the last one.
func (m *machine) next(csrs ...api.CSR) api.SyncRequest {
	m.last = api.SyncRequest{Counter: m.last.Counter + 1, Nonce: rand.Text(), Previous: m.last.Nonce, CSRs: csrs}
	return m.last
}

func (m *machine) sync(request api.SyncRequest) (*api.SyncResponse, error) {
	return transport.Call[api.SyncResponse](m.t.Context(), m.client, http.MethodPost, api.PathSync, request)
}

func (m *machine) link() (*link.Link, error) {
	conn, err := m.client.Upgrade(m.t.Context(), api.PathLink, api.LinkProtocol)
	if err != nil {
		return nil, err
	}
	l := must.Get(link.Open(conn))
	m.t.Cleanup(l.Close)
	defer time.AfterFunc(lab.Patience, l.Close).Stop()
	return l, l.AwaitNudge()
}
