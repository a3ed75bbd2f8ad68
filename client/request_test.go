package client

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestEachMethodCallsItsRoute(t *testing.T) {
	c, server := connect(t, answerEmpty)
	ctx := t.Context()

	// The calls run in the order in which they are listed.
	calls := []struct {
		want string
		err  error
	}{
		{"GET status", errorOf(c.Status(ctx))},
		{"POST doctor", errorOf(c.Doctor(ctx))},
		{"POST apply", errorOf(c.Apply(ctx, api.ApplyRequest{}))},
		{"GET grants?after=", errorOf(c.Grants(ctx))},
		{"GET grants/x", errorOf(c.Grant(ctx, "x"))},
		{"DELETE grants/x", c.DeleteGrant(ctx, "x")},
		{"GET members?after=", errorOf(c.Members(ctx))},
		{"GET members/x", errorOf(c.Member(ctx, "x"))},
		{"POST invite", errorOf(c.Invite(ctx, api.InviteRequest{}))},
		{"POST approve", errorOf(c.Approve(ctx, api.DecisionRequest{}))},
		{"POST deny", errorOf(c.Deny(ctx, api.DecisionRequest{}))},
		{"POST revoke", errorOf(c.Revoke(ctx, api.RemovalRequest{}))},
		{"POST forget", errorOf(c.Forget(ctx, api.RemovalRequest{}))},
		{"POST release", errorOf(c.Release(ctx, api.RemovalRequest{}))},
		{"POST tickets", errorOf(c.MintTicket(ctx, api.TicketRequest{}))},
		{"GET tickets?after=", errorOf(c.Tickets(ctx))},
		{"GET tickets/x", errorOf(c.Ticket(ctx, "x"))},
		{"DELETE tickets/x", c.CancelTicket(ctx, "x")},
		{"GET admins?after=", errorOf(c.Administrators(ctx))},
		{"POST admins", errorOf(c.AddAdministrator(ctx, api.Administrator{}))},
		{"DELETE admins/x", c.RemoveAdministrator(ctx, "x")},
		{"GET keysets?after=", errorOf(c.Keysets(ctx))},
		{"GET keysets/x", errorOf(c.Keyset(ctx, "x"))},
		{"POST keysets", errorOf(c.CreateKeyset(ctx, api.KeysetRequest{}))},
		{"POST rotate", errorOf(c.Rotate(ctx, api.RotateRequest{}))},
		{"POST webhook", errorOf(c.AllowWebhook(ctx, api.WebhookRequest{}))},
		{"GET webhook-keys?after=", errorOf(c.WebhookKeys(ctx))},
		{"GET webhook-keys/x", errorOf(c.WebhookKey(ctx, "x"))},
		{"DELETE webhook-keys/x", c.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: "x"})},
		{"DELETE webhook-keys/x?force=true", c.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: "x", Force: true})},
		{"POST secrets/put", errorOf(c.PutSecret(ctx, api.SecretRequest{}))},
		{"POST secrets/get", errorOf(c.Secret(ctx, api.SecretRequest{}))},
		{"POST secrets/list", errorOf(c.Secrets(ctx, api.SecretRequest{}))},
		{"POST secrets/delete", errorOf(c.DeleteSecret(ctx, api.SecretRequest{}))},
		{"POST audit/log", errorOf(c.AuditPage(ctx, api.AuditQuery{}))},
		{"GET audit/chains?after=", errorOf(c.AuditChains(ctx))},
	}

	received := server.received()
	must.Equal(t, "requests", len(received), len(calls))
	for i, call := range calls {
		must.Do(call.err)
		must.Equal(t, "request", received[i], strings.Replace(call.want, " ", " /v1/admin/", 1))
	}
}

func TestAnyNameStaysOnePathSegment(t *testing.T) {
	router := http.NewServeMux()
	router.HandleFunc("GET "+api.PathMembers+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, api.Member{Name: r.PathValue("name")})
	})
	c, _ := connect(t, router.ServeHTTP)

	for _, name := range []string{"a.b", ".", "..", "../backup", "a/b", "a?force=true", "a#b", "a b", "%2F", "é\n"} {
		member, err := c.Member(t.Context(), name)
		if err != nil || member.Name != name {
			t.Errorf("%q: got %+v, %v", name, member, err)
		}
	}
}

// servePages answers with the page that the query parameter "after" selects, or with an error if there is no such page.
func servePages(pages map[string]api.List[api.Member]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		page, ok := pages[r.URL.Query().Get("after")]
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
			writeJSON(w, api.Errorf(api.CodeUnavailable, "the store is down"))
			return
		}
		writeJSON(w, page)
	}
}

func TestListFetchesEveryPageWithTheSameFilter(t *testing.T) {
	c, server := connect(t, servePages(map[string]api.List[api.Member]{
		"":     {Items: []api.Member{{Name: "a"}, {Name: "b"}}, Next: "b&c"},
		"b&c":  {Next: "last"},
		"last": {Items: []api.Member{{Name: "z"}}},
	}))

	members := must.Get(c.MembersWhere(t.Context(), api.MemberFilter{Grant: "g&h", State: api.StateActive}))

	var names []string
	for _, member := range members {
		names = append(names, member.Name)
	}
	must.Equal(t, "members", strings.Join(names, " "), "a b z")

	const path, filter = "GET /v1/admin/members?after=", "&grant=g%26h&state=active"
	want := []string{path + filter, path + "b%26c" + filter, path + "last" + filter}
	if got := server.received(); !slices.Equal(got, want) {
		t.Errorf("got requests %q, want %q", got, want)
	}
}

func TestListReturnsNothingIfALaterPageFails(t *testing.T) {
	c, _ := connect(t, servePages(map[string]api.List[api.Member]{
		"": {Items: []api.Member{{Name: "a"}}, Next: "a"},
	}))
	members, err := c.Members(t.Context())
	must.Fail(t, err, api.CodeUnavailable)
	must.Equal(t, "members", len(members), 0)
}

func TestEmptyListIsNotNil(t *testing.T) {
	c, _ := connect(t, answerEmpty)
	must.Equal(t, "the members are nil", must.Get(c.Members(t.Context())) == nil, false)
	must.Equal(t, "the audit log is nil", must.Get(c.AuditLog(t.Context(), api.AuditFilter{})) == nil, false)
}
