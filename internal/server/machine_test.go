package server

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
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
	m.id = must.Get(pki.KeyID(m.key.Public()))
	m.client = must.Get(transport.NewClient([]string{r.address}, r.pin, m.key))
	t.Cleanup(m.client.Close)
	return m
}

func newKeyID() api.KeyID { return must.Get(pki.KeyID(must.Get(pki.NewKey()).Public())) }

// weakKey returns a key that the server must refuse.
func weakKey() crypto.Signer {
	return must.Get(rsa.GenerateKey(rand.Reader, 1024)) //nolint:gosec // the key is meant to be weak
}

// grant applies a grant that takes a token, and returns a token with many uses.
func (r running) grant(t *testing.T, name string, spec ...string) string {
	document := rostertest.Document(name, append(spec, lab.Token)...)
	must.Get(r.admin.Apply(t.Context(), api.ApplyRequest{Grants: []api.Grant{document}}))
	minted := must.Get(r.admin.MintTicket(t.Context(), api.TicketRequest{Grant: name, Uses: 1000}))
	return must.Get(api.ParseTicket(minted.Ticket)).Token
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
	defer time.AfterFunc(lab.Timeout, l.Close).Stop()
	return l, l.AwaitSyncRequest()
}
