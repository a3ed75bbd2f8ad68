package console

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab/browser"
	"github.com/muster-k8s/muster/test/must"
)

const rows = "#members tbody tr"

// TestPage runs all tests of the page in one browser, because starting a browser takes longer than the tests.
func TestPage(t *testing.T) {
	b := browser.Start(t)
	for name, test := range map[string]func(*testing.T, *browser.Browser){
		"DrawsOnePageOfTenThousand":       drawsOnePageOfTenThousand,
		"ApprovesTheFingerprintOnScreen":  approvesTheFingerprintOnScreen,
		"ShowsARefusal":                   showsARefusal,
		"WorksByKeyboard":                 worksByKeyboard,
		"ShowsMembersTextAsText":          showsMembersTextAsText,
		"StaysCurrentOrSaysThatItIsNot":   staysCurrentOrSaysThatItIsNot,
		"ShowsARotationAndOnlyTriesSteps": showsARotationAndOnlyTriesSteps,
		"FollowsTheThemeUntilToldNotTo":   followsTheThemeUntilToldNotTo,
	} {
		t.Run(name, func(t *testing.T) { test(t, b) })
	}
}

func drawsOnePageOfTenThousand(t *testing.T, b *browser.Browser) {
	s := &fakeServer{}
	for i := range 10_000 {
		name := fmt.Sprintf("node-%04d", i)
		if i%2 == 0 {
			s.members = append(s.members, active(name, day))
		} else {
			s.members = append(s.members, pending(name, name))
		}
	}
	tab := b.Open(t, start(t, s).URL())
	tab.AwaitText(".pager", "1–100 of 10,000")
	tab.AwaitCount(rows, rowsPerPage)
	tab.Type("]")
	tab.AwaitText(rows, "node-0100")
	tab.AwaitCount(rows, rowsPerPage)
	tab.Type("/node-999")
	tab.AwaitCount(rows, 10)
	tab.Click("[data-group=pending]")
	tab.AwaitCount(rows, 5)
	tab.Type("2")
	tab.AwaitText(".pager", "1–12 of 5,000")
	tab.AwaitCount(".applicant", applicantsPerPage)
}

func approvesTheFingerprintOnScreen(t *testing.T, b *browser.Browser) {
	s := &fakeServer{members: []api.Member{pending("a", "first")}}
	tab := b.Open(t, start(t, s).URL())
	tab.Click("[href='#queue']")
	tab.AwaitText(".applicant", keyOf("first").Short(), "oidc", "9007199254740993")
	tab.Click("[data-do=approve]")
	tab.AwaitText("#ask", keyOf("first").Short())

	s.locked(func() { s.members[0] = pending("a", "second") })
	tab.AwaitText(".applicant", keyOf("second").Short())
	tab.AwaitText("#ask", keyOf("first").Short())
	tab.Click("#proceed")
	tab.AwaitText("#done", "a approved")
	must.Equal(t, "actions", s.recordedActions(), "approve a "+keyOf("first").Short())
}

func showsARefusal(t *testing.T, b *browser.Browser) {
	s := &fakeServer{
		members:   []api.Member{pending("a", "a")},
		actionErr: api.Errorf(api.CodeForbidden, "a viewer may not deny").WithHint("ask an approver"),
	}
	tab := b.Open(t, start(t, s).URL())
	tab.Click("[href='#queue']")
	tab.Click("[data-do=deny]")
	tab.Click("#proceed")
	tab.AwaitText("#ask[open]", "Could not deny a", "a viewer may not deny", "ask an approver")
}

func worksByKeyboard(t *testing.T, b *browser.Browser) {
	s := &fakeServer{
		members: []api.Member{active("a", 0), active("b", 0), active("c", 0)},
		entries: []api.AuditEntry{
			{Time: time.Now(), Action: "admit", Object: "member/b"},
			{Time: time.Now(), Action: "approve", Object: "member/b", Actor: "admin/ada"},
			{Time: time.Now(), Action: "admit", Object: "member/c"},
		},
	}
	tab := b.Open(t, start(t, s).URL())
	tab.AwaitCount(rows, 3)
	tab.Type("jjjk")
	s.locked(func() { s.members = append([]api.Member{active("0", 0)}, s.members...) })
	tab.AwaitCount(rows, 4) // The focus stays on b.
	tab.Type(browser.Enter)
	tab.AwaitText("#history tbody tr", "approve", "admin/ada")
	tab.AwaitCount("#history tbody tr", 2)

	tab.Type(browser.Tab + browser.Enter)
	tab.AwaitText("#ask[open]", "Revoke b?")
	tab.Type(browser.Enter) // The focus starts on Cancel.
	tab.AwaitCount("#ask[open]", 0)
	tab.Type(browser.Enter)
	tab.AwaitText("#ask[open]", "Revoke b?")
	tab.Type(browser.Tab + browser.Enter)
	tab.AwaitText("#ask[open]", "b revoked", "shop/database")
	must.Equal(t, "actions", s.recordedActions(), "revoke b false")
	tab.Type(browser.Escape)
	tab.AwaitCount("#ask[open]", 0)
	tab.Type(browser.Escape)
	tab.AwaitCount("dialog[open]", 0)
	tab.AwaitCount("[data-name=b]:focus", 1)
}

func showsMembersTextAsText(t *testing.T, b *browser.Browser) {
	const markup, shown = "<marquee>x</marquee>\u202e\x1b", `<marquee>x</marquee>\u{202e}\u{1b}`
	m := pending("a", markup)
	m.Version = markup
	s := &fakeServer{members: []api.Member{m}, entries: []api.AuditEntry{{Object: "member/a", Detail: markup}}}
	tab := b.Open(t, start(t, s).URL())
	tab.AwaitText(rows, shown)
	tab.Click(rows + " button")
	tab.AwaitText("#member .applicant", shown)
	tab.AwaitText("#history", shown)
	tab.AwaitCount("marquee", 0)
}

func staysCurrentOrSaysThatItIsNot(t *testing.T, b *browser.Browser) {
	s := &fakeServer{members: []api.Member{active("a", time.Minute)}}
	tab := b.Open(t, start(t, s).URL())
	tab.AwaitText(rows, "active", "direct", "v1.2.3", "in 6d23h")
	s.locked(func() { s.listErr = errors.New("no server answers") })
	tab.AwaitText(".stale #trouble", "no server answers")
	s.locked(func() { s.listErr, s.members[0] = nil, active("a", 5*day) })
	tab.AwaitText(rows, "overdue")
	tab.AwaitCount(".stale", 0)
}

func showsARotationAndOnlyTriesSteps(t *testing.T, b *browser.Browser) {
	s := rotating(api.KeypairSigning)
	tab := b.Open(t, start(t, s).URL())
	tab.Click("[href='#keysets']")
	tab.AwaitText(".rotation", "2 of 3", "behind", "muster ca rotate retire kubernetes")
	tab.Click("[data-do=dryRun]")
	tab.AwaitText("#ask[open]", "the plan")
	must.Equal(t, "actions", s.recordedActions(), "retire kubernetes true")
}

func followsTheThemeUntilToldNotTo(t *testing.T, b *browser.Browser) {
	const background = "getComputedStyle(document.body).backgroundColor"
	const light, dark = "rgb(245, 246, 248)", "rgb(16, 19, 24)"
	tab := b.Open(t, start(t, &fakeServer{}).URL())
	tab.AwaitText("#view", "no members yet")
	tab.Prefer("light")
	tab.Await(background, light)
	tab.Prefer("dark")
	tab.Await(background, dark)
	tab.Click("#theme")
	tab.Await(background, light)
	tab.Reload()
	tab.AwaitText("#view", "no members yet")
	tab.Await(background, light)
}
