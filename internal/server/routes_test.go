package server

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/must"
)

// whoMay has a row for each route, and a column for each kind of caller.
const whoMay = `
ROUTE                              nobody weak stranger webhook pending rival node locked revoked controlplane removed viewer approver admin denied cluster
POST   /v1/join                       -    -      +        +       +      +    +     +       r          +         +      +       +       +     d       +
POST   /v1/sync                       -    -      ?        ?       p      p    +     l       r          +         ?      ?       ?       ?     d       +
POST   /v1/offer                      -    -      ?        ?       p      p    +     +       r          +         ?      ?       ?       ?     d       +
POST   /v1/turn                       -    -      ?        ?       p      p    +     l       r          +         ?      ?       ?       ?     d       +
POST   /v1/bundle                     -    -      ?        ?       p      p    -     l       r          +         ?      ?       ?       ?     d       -
GET    /v1/link                       -    -      ?        ?       +      +    +     +       r          +         ?      ?       ?       ?     d       +
GET    /v1/admin/status               -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
POST   /v1/admin/apply                -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/grants               -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/grants/{name}        -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
DELETE /v1/admin/grants/{name}        -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/members              -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/members/{name}       -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
POST   /v1/admin/tickets              -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/tickets              -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/tickets/{name}       -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
DELETE /v1/admin/tickets/{name}       -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/keysets              -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/keysets/{name}       -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
POST   /v1/admin/keysets              -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/rotate               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/invite               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/approve              -    -      -        -       -      -    -     -       -          -         -      -       +       +     -       -
POST   /v1/admin/deny                 -    -      -        -       -      -    -     -       -          -         -      -       +       +     -       -
POST   /v1/admin/revoke               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/forget               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/release              -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/forward/{name}       -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/webhook              -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/webhook-keys         -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/webhook-keys/{name}  -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
DELETE /v1/admin/webhook-keys/{name}  -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/admins               -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
POST   /v1/admin/admins               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
DELETE /v1/admin/admins/{name}        -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/audit/log            -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/audit/chains         -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
GET    /v1/admin/audit/chains/{name}  -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
POST   /v1/admin/doctor               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
GET    /v1/admin/backup               -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/secrets/put          -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/secrets/get          -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
POST   /v1/admin/secrets/list         -    -      -        -       -      -    -     -       -          -         -      +       +       +     -       -
POST   /v1/admin/secrets/delete       -    -      -        -       -      -    -     -       -          -         -      -       -       +     -       -
`

// signOf returns an answer's sign in whoMay. A caller who gets as far as a
// complaint about the request, or about the server's set-up, was let in.
func signOf(code api.Code) string {
	switch code {
	case "", api.CodeInvalid, api.CodeNotFound, api.CodeNameInvalid, api.CodeUnavailable:
		return "+"
	case api.CodeForbidden:
		return "-"
	case api.CodeUnknownMember:
		return "?"
	case api.CodePending, api.CodeLocked, api.CodeRevoked, api.CodeDenied:
		return string(code[0])
	}
	return string(code)
}

// callers returns a new key of each kind, by its column in whoMay.
func (r running) callers(t *testing.T) map[string]crypto.Signer {
	ctx, token := t.Context(), r.grant(t, "g")
	keys := map[string]crypto.Signer{"nobody": nil, "weak": must.Get(rsa.GenerateKey(rand.Reader, 1024))} //nolint:gosec // it is to be refused
	add := func(kind string, m *machine) *machine {
		keys[kind] = m.key
		return m
	}
	add("stranger", r.machine(t))
	must.Get(r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: add("webhook", r.machine(t)).id}))
	manual := r.grant(t, "manual", "approval: manual")
	add("pending", r.joined(t, "manual", manual))
	must.Get(r.admin.Deny(ctx, api.DecisionRequest{Name: add("denied", r.joined(t, "manual", manual)).name}))
	add("node", r.joined(t, "g", token))
	offer := api.OfferRequest{Key: add("rival", r.machine(t)).id}
	must.Get(transport.Call[transport.Nothing](ctx, add("locked", r.joined(t, "g", token)).client, http.MethodPost, api.PathOffer, offer))
	must.Get(r.admin.Revoke(ctx, api.RemovalRequest{Name: add("revoked", r.joined(t, "g", token)).name}))
	add("controlplane", r.joined(t, "cp", r.grant(t, "cp", "role: controlplane", "approval: auto")))
	spoke := api.JoinRequest{Grant: "c", Name: "spoke-" + r.machine(t).name, Agent: "a", Evidence: rostertest.Token(r.grant(t, "c", "role: cluster", "approval: auto"))}
	must.Get(transport.Call[api.JoinResponse](ctx, add("cluster", r.machine(t)).client, http.MethodPost, api.PathJoin, spoke))
	for kind, role := range map[string]api.AdminRole{"removed": api.AdminFull, "viewer": api.AdminViewer, "approver": api.AdminApprover, "admin": api.AdminFull} {
		m := add(kind, r.machine(t))
		must.Get(r.admin.AddAdministrator(ctx, api.Administrator{Name: m.name, Role: role, Key: m.id}))
		if kind == "removed" {
			must.Do(r.admin.RemoveAdministrator(ctx, m.name))
		}
	}
	return keys
}

func TestEveryRouteAnswersEveryKindOfCallerAsItsRowSays(t *testing.T) {
	config := newConfig(t)
	config.WebhookListen = "127.0.0.1:0"
	r := start(t, config)
	lines := strings.Split(strings.TrimSpace(whoMay), "\n")
	kinds, rows := strings.Fields(lines[0])[1:], map[string][]string{}
	for _, line := range lines[1:] {
		fields := strings.Fields(line)
		rows[fields[0]+" "+fields[1]] = fields[2:]
	}
	var keys map[string]crypto.Signer
	for _, route := range r.table() {
		row := rows[route.pattern]
		if delete(rows, route.pattern); route.pattern == "/" {
			must.Equal(t, "no route", r.send(t, r.machine(t).key, http.MethodGet, "/v1/other", nil).Code, api.CodeNotFound)
			continue
		} else if len(row) != len(kinds) {
			t.Fatalf("route %s needs a row in whoMay", route.pattern)
		}
		method, path, _ := strings.Cut(strings.ReplaceAll(route.pattern, "{name}", "x"), " ")
		if keys == nil || route.access == anyKey { // such a route may change what its callers are
			keys = r.callers(t)
		}
		for i, kind := range kinds {
			body := []byte("{}")
			switch path {
			case api.PathJoin:
				body = []byte(`{"grant": "g"}`)
			case api.PathSync:
				body = must.Get(json.Marshal(r.machine(t).next()))
			case api.PathOffer:
				body = must.Get(json.Marshal(api.OfferRequest{Key: must.Get(pki.KeyID(must.Get(pki.NewKey()).Public()))}))
			}
			if refusal := r.send(t, keys[kind], method, path, bytes.NewReader(body)); signOf(refusal.Code) != row[i] {
				t.Errorf("%s for %s: got %s (%s), want %s", route.pattern, kind, signOf(refusal.Code), refusal.Message, row[i])
			}
		}
	}
	for pattern := range rows {
		t.Errorf("there is no route %s", pattern)
	}
}
