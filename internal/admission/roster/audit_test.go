package roster_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// searchLog returns the entries that the admin API would return for the filter.
func searchLog(t *testing.T, f *rostertest.Fixture, filter api.AuditFilter) (entries []api.AuditEntry) {
	query := api.AuditQuery{AuditFilter: filter}
	for more := true; more; {
		page := must.Get(f.Ledger.AuditPage(t.Context(), query))
		entries = append(entries, page.Items...)
		query.After, more = page.After, page.More
	}
	return entries
}

func refusalsOf(t *testing.T, f *rostertest.Fixture, name string) []api.AuditEntry {
	return searchLog(t, f, api.AuditFilter{Action: string(audit.Refuse), Object: "member/" + name})
}

// actionsOn describes the entries about a member as ACTION:GRANTS.
func (f fleet) actionsOn(name string) string {
	var actions []string
	for _, e := range searchLog(f.t, f.Fixture, api.AuditFilter{Object: "member/" + name}) {
		actions = append(actions, e.Action+":"+e.Grants.String())
	}
	return strings.Join(actions, " ")
}

func TestLogTellsAdmissionsPendingJoinsAndTakeoversApart(t *testing.T) {
	f := newFleet(t, "replace: auto")
	f.addGrant("manual", "approval: manual")

	f.join("1", "auto")
	f.join("1", "auto")
	must.Equal(t, "an automatic takeover", f.actionsOn("auto"), "admit:g replace:g")

	must.Get(f.joinUnder("manual", "2", "pending"))
	must.Do(f.approve("pending", ""))
	must.Equal(t, "a pending join", f.actionsOn("pending"), "wait:manual approve:manual")

	f.join("3", "approved")
	replaced := f.Get("approved")
	must.Get(f.joinUnder("manual", "4", "approved"))
	must.Do(f.approve("approved", ""))
	must.Equal(t, "an approved takeover across grants", f.actionsOn("approved"),
		"admit:g wait:g,manual approve:g,manual replace:g,manual")
	takeover := searchLog(t, f.Fixture, api.AuditFilter{Action: "replace", Object: "member/approved"})[0]
	must.Contain(t, takeover.Detail, "replaces member approved with id "+replaced.ID, replaced.Fingerprint)

	f.join("5", "invited")
	must.Get(f.invite(api.InviteRequest{Name: "invited", Grant: "g", Subject: "6", Replace: true}))
	f.join("6", "invited")
	must.Equal(t, "an invited takeover", f.actionsOn("invited"), "admit:g invite:g replace:g")

	must.Do(f.approve("unlocked", f.lock(f.join("7", "unlocked")).Key.Short()))
	must.Equal(t, "an unlock", f.actionsOn("unlocked"), "admit:g lock:g wait:g approve:g")
}

func TestReplayBarsAPendingMemberThatWasRevoked(t *testing.T) {
	f := newFleet(t, "approval: manual")
	restore := f.backUpForReplay(unchangedLog)
	m := f.join("m", "a")
	must.Do(f.revoke("a"))
	restore()

	must.Equal(t, "the revoked key", f.Get("a").Key, m.Key)
	must.Fail(t, errOf(f.try("m", "b")), api.CodeRevoked)
}

func TestEveryEntryAboutAGrantOrItsObjectsNamesTheGrant(t *testing.T) {
	f, ctx := rostertest.New(t), t.Context()
	f.SetGrant("g", lab.Token, "secrets: {generate: [password]}")
	m := f.Joined("g", "a")
	must.Get(m.Renew())
	must.Fail(t, errOf(m.Send(m.Next(api.Profile{Name: "other"}))), api.CodePlanMismatch)
	must.Do(f.CancelTicket(ctx, rostertest.Admin, api.Ticket{Token: f.Token("g", 1)}.ID()))
	must.Get(f.Invite(ctx, rostertest.Admin, api.InviteRequest{Name: "b", Grant: "g"}))
	must.Get(f.Deny(ctx, rostertest.Admin, api.DecisionRequest{Name: "b"}))
	must.Get(f.Revoke(ctx, rostertest.Admin, api.RemovalRequest{Name: "a"}))
	must.Get(f.Forget(ctx, rostertest.Admin, api.RemovalRequest{Name: "a"}))
	must.Do(f.DeleteGrant(ctx, rostertest.Admin, "g"))

	for _, e := range searchLog(t, f, api.AuditFilter{}) {
		want := "g"
		if strings.HasPrefix(e.Object, "keyset/") {
			want = ""
		}
		must.Equal(t, "the grants of "+e.Action+" "+e.Object, e.Grants.String(), want)
	}
}

func TestRefusedLoginIsNotAboutTheMemberThatHasTheRulesName(t *testing.T) {
	f := withTokenGrant(t)
	f.Joined("g", "paris")
	refusal := api.Errorf(api.CodeRuleRefused, "the rule is false")
	must.Fail(t, f.AuditRefusal(t.Context(), "key/x", "adminrule/paris", refusal), api.CodeRuleRefused)
	must.Equal(t, "grants", searchLog(t, f, api.AuditFilter{Object: "adminrule/paris"})[0].Grants.String(), "")
}

func TestEachKindOfRefusedJoinIsFoundByItsName(t *testing.T) {
	f, ctx := rostertest.New(t), t.Context()
	f.SetGrant("g", lab.Token)
	f.SetGrant("other", lab.Token)
	f.SetGrant("clusters", lab.Token, "role: cluster")
	f.SetGrant("queue", lab.Token, "approval: manual", "maxPending: 1")
	f.SetGrant("full", lab.Token, "maxMembers: 0")

	expired := f.Token("g", 1)
	f.Advance(25 * time.Hour)
	spent := f.Token("g", 1)
	must.Get(f.Machine("first").Join("g", rostertest.Token(spent)))
	f.Joined("other", "taken")
	f.Joined("queue", "waiting")
	revoked := f.Joined("other", "revoked")
	must.Get(f.Revoke(ctx, rostertest.Admin, api.RemovalRequest{Name: "revoked"}))
	invitation := must.Get(f.Invite(ctx, rostertest.Admin, api.InviteRequest{Name: "invited", Grant: "g"})).Token

	for _, c := range []struct {
		machine      *rostertest.Machine
		grant, token string
		code         api.Code
		grants       string
	}{
		{f.Machine("expired"), "g", expired, api.CodeTicketExpired, "g"},
		{f.Machine("Spent"), "g", spent, api.CodeTicketSpent, "g"},
		{f.Machine("foreign"), "g", f.Token("other", 1), api.CodeEvidenceRefused, "g,other"},
		{f.Machine("taken"), "g", f.Token("g", 1), api.CodeNameTaken, "g,other"},
		{f.Machine("box_17"), "g", f.Token("g", 1), api.CodeNameInvalid, "g"},
		{f.Machine("uninvited"), "g", invitation, api.CodeNameInvalid, "g"},
		{f.Machine("late"), "full", f.Token("full", 1), api.CodeGrantFull, "full"},
		{f.Machine("queued"), "queue", f.Token("queue", 1), api.CodeRateLimited, "queue"},
		{f.Machine("machine"), "clusters", spent, api.CodeForbidden, "clusters"},
		{f.Machine("lost"), "deleted", spent, api.CodeUnknownGrant, ""},
		{revoked, "g", spent, api.CodeRevoked, "g,other"},
	} {
		name := strings.ToLower(c.machine.Name)
		must.Fail(t, errOf(c.machine.Join(c.grant, rostertest.Token(c.token))), c.code)

		found := refusalsOf(t, f, name)
		must.Equal(t, "refusals of "+name, len(found), 1)
		must.Equal(t, "actor", found[0].Actor, "key/"+string(c.machine.Key))
		must.Equal(t, "object", found[0].Object, "grant/"+c.grant)
		must.Equal(t, "grants of "+name, found[0].Grants.String(), c.grants)
		must.Contain(t, found[0].Detail, string(c.code)+": ", "; unverified name "+name)
	}
	must.Equal(t, "the name that the invited machine asked for",
		refusalsOf(t, f, "invited")[0].UnverifiedName, "uninvited")

	_, err := f.Machine("guesser").Join("g", rostertest.Token(invitation[:11]+strings.Repeat("a", 26)))
	must.Contain(t, err.Error(), "does not match", "unverified name guesser")
	must.Equal(t, "entries for a wrong secret", len(refusalsOf(t, f, "guesser")), 0)
}

func TestRefusedNameIsShortenedAndQuotedUnlessItIsPlain(t *testing.T) {
	f := rostertest.New(t)
	ticket := api.Ticket{Addresses: []string{"host:1"}, Pin: f.Pin, Grant: "g"}.Encode()
	for name, want := range map[string]string{
		"a; invited as b":         `"a; invited as b"`,
		"a\n\x1b[2J":              `"a\n\x1b[2j"`,
		strings.Repeat("a", 5000): `"` + strings.Repeat("a", 70) + `"`,
		ticket:                    `"[secret]"`,
	} {
		must.Fail(t, errOf(f.Machine(name).Join("g", nil)), api.CodeUnknownGrant)
		log := searchLog(t, f, api.AuditFilter{})
		must.Equal(t, "the recorded name", log[len(log)-1].UnverifiedName, want)
	}
}

func freezeClock(f *rostertest.Fixture) {
	frozen := f.Now()
	f.Configure(func(config *admission.Config) { config.Now = func() time.Time { return frozen } })
}

func TestRepeatedRefusalsDoNotHideAnotherMachine(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token)
	spent := rostertest.Token(f.Token("g", 1))
	must.Get(f.Machine("first").Join("g", spent))
	freezeClock(f)

	for attempt := range 16 * 8 {
		must.Fail(t, errOf(f.Machine(fmt.Sprint("box-", attempt%16)).Join("g", spent)), api.CodeTicketSpent)
	}
	must.Equal(t, "audited refusals", len(audited(t, f, audit.Refuse)), 100)
	must.Fail(t, errOf(f.Machine("box-17").Join("g", spent)), api.CodeTicketSpent)
	must.Equal(t, "refusals of box-17", len(refusalsOf(t, f, "box-17")), 1)
}

func TestRefusalsWithoutEvidenceHaveALimitOfTheirOwn(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("full", lab.Token, "maxMembers: 0")
	token := rostertest.Token(f.Token("full", 1))
	freezeClock(f)

	for i := range 120 {
		must.Fail(t, errOf(f.Machine(fmt.Sprint("box-", i)).Join("unknown", token)), api.CodeUnknownGrant)
	}
	must.Equal(t, "audited refusals", len(audited(t, f, audit.Refuse)), 100)
	must.Fail(t, errOf(f.Machine("genuine").Join("full", token)), api.CodeGrantFull)
	must.Equal(t, "refusals of a machine with a ticket", len(refusalsOf(t, f, "genuine")), 1)
}

func TestTemporaryRefusalIsAuditedOnce(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token, "approval: manual", "maxPending: 1")
	f.Joined("g", "a")
	m, token := f.Machine("b"), rostertest.Token(f.Token("g", 1))
	for range 3 {
		must.Fail(t, errOf(m.Join("g", token)), api.CodeRateLimited)
	}
	must.Equal(t, "refusals", len(refusalsOf(t, f, "b")), 1)
}

func TestLongValueOfALargeGrantIsOmittedFromTheLog(t *testing.T) {
	f := rostertest.New(t)
	g := rostertest.Document("g", "evidence: {tpm: {}}", "maxMembers: 7")
	for i := range audit.MaxDocumentBytes / len(ekHash(0)) {
		g.Spec.Evidence.TPM.EKHashes = append(g.Spec.Evidence.TPM.EKHashes, ekHash(i))
	}
	must.Get(apply(t, f, g))

	logged := searchLog(t, f, api.AuditFilter{Object: "grant/g"})[0].New
	must.Contain(t, string(must.Get(json.Marshal(logged))), `"ekHashes":"`+audit.OmittedPrefix, `"maxMembers":7`)
}

// ekHash returns a different hash for each number, written with colons so that it is long.
func ekHash(i int) string { return fmt.Sprintf("%s%08x", strings.Repeat("0:", 56), i) }

func TestGrantAsLargeAsARequestCanBeChangedAndDeleted(t *testing.T) {
	lab.FullOnly(t)
	f, ctx := rostertest.New(t), t.Context()
	apply := func(hashes, version int) {
		g := rostertest.Document("g", "evidence: {tpm: {}}", fmt.Sprintf("maxMembers: %d", version))
		for i := range hashes {
			g.Spec.Evidence.TPM.EKHashes = append(g.Spec.Evidence.TPM.EKHashes, ekHash(i))
		}
		must.Get(f.Apply(ctx, rostertest.Admin, api.ApplyRequest{Grants: []api.Grant{g}}))
	}
	bytesPerHash := len(ekHash(0)) + len(`"",`)
	for version := range 20 {
		apply((audit.MaxDocumentBytes-1000)/bytesPerHash, version)
	}
	apply((api.MaxRequestBytes-1000)/bytesPerHash, 20)
	apply((api.MaxRequestBytes-1000)/bytesPerHash, 21)
	must.Do(f.DeleteGrant(ctx, rostertest.Admin, "g"))

	must.Equal(t, "the log has a second page", must.Get(f.Ledger.AuditPage(ctx, api.AuditQuery{})).More, true)
	must.Equal(t, "the chain has a second page", must.Get(f.Ledger.AuditLinks(ctx, "test", "")).Next != "", true)

	changes := searchLog(t, f, api.AuditFilter{Object: "grant/g"})
	text := func(document api.AuditDocument) string { return string(must.Get(json.Marshal(document))) }
	must.Contain(t, text(changes[20].Old), ekHash(1000), `"maxMembers":19`)
	must.Contain(t, text(changes[22].Old), `"ekHashes":"`+audit.OmittedPrefix, `"maxMembers":21`)
	must.Equal(t, "the content after the deletion", changes[22].New.IsZero(), true)
}
