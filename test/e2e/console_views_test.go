package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/browser"
	"github.com/muster-k8s/muster/test/must"
)

func namesTheSameMembersAsARefusedRotation(t *testing.T, c *consoleLab) {
	c.Admin("ca", "create", "other").Run(t)
	c.Apply(t, "other", lab.Token, "certificates: [{name: app, keyset: other, commonName: app}]")
	c.Apply(t, "strict", lab.Token)

	broken := filepath.Join(t.TempDir(), "broken")
	c.startAgent("g", "healthy")
	c.startAgent("g", "hook", "--on-change", "test ! -e "+broken)
	elsewhere := join(t, c.Muster, "other", "elsewhere")
	again := join(t, c.Muster, "strict", "again")
	c.Apply(t, "strict", lab.Token, "maxOffline: 1s")
	time.Sleep(time.Until(c.member("again").SyncedAt.Add(time.Second))) // From then on, the member is past maxOffline.
	waiting := lab.Agent(again).Start(t)
	c.AwaitMember(t, "again", "pending", func(m api.Member) bool { return m.State == api.StatePending })
	waiting.Stop(t, syscall.SIGTERM)

	lab.WriteFile(t, broken, "")
	c.Admin("ca", "rotate", "stage", "kubernetes").Run(t)
	tab := c.open("--view", "#keysets")
	agree := func(step, progress string, blocking ...string) {
		t.Helper()
		tab.AwaitText(".rotation", progress, "would refuse "+step)
		awaitLinks(tab, ".blocking", strings.Join(blocking, " "))
		fails(t, c.Admin("ca", "rotate", step, "kubernetes"), 3, ": "+strings.Join(blocking, ", ")+"\n")

		tab.Click("[data-do=dryRun]")
		tab.AwaitText("#ask", "cannot "+step, strings.Join(blocking, ", "))
		tab.Type(browser.Escape)
		tab.AwaitCount("#ask", 0)
	}
	agree("promote", "1 of 4", "elsewhere", "hook")
	awaitLinks(tab, ".skipped", "again")
	tab.AwaitText(".blocking", "--on-change")

	c.Admin("ca", "rotate", "promote", "kubernetes", "--force").Run(t)
	agree("retire", "2 of 4", "again", "hook")

	lab.Agent(elsewhere, "--once").Run(t)
	c.Admin("revoke", "again", "hook").Run(t)
	tab.AwaitText(".rotation", "2 of 2", "No member blocks retire")
	tab.Click("[data-do=dryRun]")
	tab.AwaitText("#ask", "All checks pass")
	c.Admin("ca", "rotate", "retire", "kubernetes").Run(t)
	tab.AwaitCount(".rotation", 0)
}

func listsWhatNeedsAttentionFirst(t *testing.T, c *consoleLab) {
	c.startAgent("g", "fine")
	tab := c.open()
	tab.AwaitText(memberRows, "fine", "ok")
	tab.AwaitCount("#attention", 0)

	join(t, c.Muster, "g", "asleep")
	lock(t, c.Muster, "copied", join(t, c.Muster, "g", "copied"))
	c.startAgent("g", "hook", "--on-change", "false")
	c.Admin("ca", "rotate", "stage", "kubernetes").Run(t)
	awaitLinks(tab, "#attention", "copied hook asleep")
	tab.AwaitCount("#view > #attention:first-child", 1)

	// The command line has the same reasons and fixes, and a filter hides none of them.
	tab.Type("/fine")
	awaitLinks(tab, "#members", "fine")
	var listed api.List[api.Member]
	must.Do(json.Unmarshal([]byte(c.Admin("get", "members", "--needs-attention", "-o", "json").Run(t)), &listed))
	must.Equal(t, "members that the command lists", len(listed.Items), 3)
	for _, m := range listed.Items {
		for _, concern := range m.Condition.Concerns {
			fix := strings.ReplaceAll(concern.Fix, "`", "")
			tab.AwaitText("#attention [data-key="+m.Name+"]", string(concern.Kind), concern.Reason, fix)
		}
	}
}

func searchesFiltersAndKeepsItsStateInTheURL(t *testing.T, c *consoleLab) {
	c.Apply(t, "paris", lab.Token, `node: {labels: {site: '"paris"'}}`)
	c.startAgent("paris", "linked")
	join(t, c.Muster, "g", "a")
	// The name of the last member has digits of the first member's key, which is a part of that member's subject.
	digits := c.member("a").Fingerprint[2:10]
	last := "z" + digits
	join(t, c.Muster, "paris", last)

	tab := c.open()
	tab.AwaitText("[data-facet=grant]", "g (1)", "paris (2)")
	tab.AwaitText("[data-facet=link]", "direct (1)", "none (2)")
	tab.AwaitText("[data-facet=version]", c.member("a").Version+" (3)")
	tab.Type("/" + digits)
	awaitLinks(tab, "#members", last+" a")
	tab.AwaitText("#members [data-key=a]", "found in its subject")

	tab.Click("[data-group=revoked]")
	tab.AwaitText("#view .empty", "No member matches", "Search: "+digits, "Group: Revoked")
	tab.Click("[data-do=clearFilters]")
	awaitLinks(tab, "#members", "a linked "+last)
	tab.Choose("[data-facet=link]", "direct")
	awaitLinks(tab, "#members", "linked")
	tab.Back()

	tab.Choose("[data-facet=label]", "site=paris")
	tab.Choose("[data-facet=grant]", "paris")
	tab.Click("[data-column=name]")
	tab.Type("/active")
	tab.Click("#members [data-name=linked]")
	hasState := func(page *browser.Page) {
		page.AwaitText("#member[open]", c.member("linked").ID)
		awaitLinks(page, "#members", last+" linked")
		page.Await(`document.querySelector("#search").value`, "active")
		page.Await(`document.querySelector("[data-facet=grant]").value`, "paris")
	}
	hasState(tab)
	tab.Reload()
	hasState(tab)
	url := tab.Eval("location.href")

	tab.Back()
	tab.AwaitCount("#member[open]", 0)
	exported := readCSV(tab.Download("[data-do=export]", "muster-members-*.csv"))
	must.Equal(t, "the export", fmt.Sprint(len(exported), exported[1][0], " ", exported[2][0]), "3"+last+" linked")
	tab.Back()
	tab.Await(`document.querySelector("#search").value`, "")

	// The URL works in another tab, and in someone else's console.
	hasState(c.browser.Open(t, url))
	hasState(c.open("--view", url))
}

func describesAMemberAndWithdrawsItsInvitation(t *testing.T, c *consoleLab) {
	join(t, c.Muster, "g", "a")
	former := c.member("a")
	c.replace("a")
	stranger := tempFile(t, c.Admin("invite", "a", "--grant", "g", "--replace").Run(t))
	c.Admin("invite", "b", "--grant", "manual", "--subject", "box-b").Run(t)
	refused, _ := joinCommand(t, c.Muster, "g", "a")
	fails(t, refused, 3)

	tab := c.open("--view", "#fleet?member=a")
	changing := regexp.MustCompile(`^(\(?\d+[smhd]|ago\)?$|in$)`)
	for word := range strings.FieldsSeq(c.Admin("describe", "member", "a").Run(t)) {
		if !changing.MatchString(word) {
			tab.AwaitText("#details", strings.TrimSuffix(word, ":"))
		}
	}
	tab.AwaitText("#details", "the holder of ticket", "REFUSED JOIN")
	tab.AwaitText("#history", c.member("a").Certificates[0].Fingerprint)
	tab.AwaitText("#other-history", former.Certificates[0].Fingerprint)
	own := tab.Eval(`document.querySelector("#history").innerText`)
	must.Equal(t, "the histories are mixed", strings.Contains(own, former.Certificates[0].Fingerprint), false)

	// A withdrawal applies only to the invitation that was shown.
	tab.Click("[data-do=withdraw]")
	c.Admin("invite", "a", "--grant", "g", "--replace").Run(t)
	tab.Click("#proceed")
	tab.AwaitText("#ask", "Could not withdraw")
	tab.Click("#ask [data-do=close]")
	tab.AwaitText("#details", c.member("a").Invitation.Ticket)
	tab.Click("[data-do=withdraw]")
	tab.Click("#proceed")
	tab.AwaitText("#done", "Invitation for a withdrawn")
	must.Equal(t, "the invitation is open", c.member("a").Invitation != nil, false)
	fails(t, lab.Agent(t.TempDir(), "--once", "--ticket-file", stranger), 3)

	// As at the command line, the case of a name does not matter.
	tab.Eval(`location.hash = "#fleet?member=B"`)
	tab.AwaitText("#details", "subject box-b of grant manual")
	tab.Click("[data-do=withdraw]")
	tab.Click("#proceed")
	tab.AwaitText("#member", "No member has this name")
	must.Equal(t, "states", memberStates(t, c.Muster), "a=active")
}

func filtersTheAuditLog(t *testing.T, c *consoleLab) {
	join(t, c.Muster, "g", "a")
	join(t, c.Muster, "g", "b")
	c.Admin("revoke", "a").With(c.addAdministrator("ada", "--role", "operator")...).Run(t)
	tab := c.open("--view", "#audit")
	tab.AwaitText("#audit tbody tr", "admin/ada", "revoke", "member/a")

	// The digits are also keyboard shortcuts.
	tab.Click("[name=action]")
	tab.Type("revoke" + browser.Tab + "12h" + browser.Enter)
	awaitLinks(tab, "#audit", "a")
	c.Admin("revoke", "b").Run(t)
	awaitLinks(tab, "#audit", "b a")
	tab.Click("[name=actor]")
	tab.Type("admin/ada" + browser.Enter)
	awaitLinks(tab, "#audit", "a")
	exported := readCSV(tab.Download("[data-do=export]", "muster-audit-*.csv"))
	must.Equal(t, "the export", fmt.Sprint(len(exported), exported[1][1:4]), "2 [admin/ada revoke member/a]")

	tab.Click("[name=until]")
	tab.Type("noon" + browser.Enter)
	tab.AwaitText("#view .notice", "Until", "is not a time")
	tab.Back()
	tab.Await(`document.querySelector("[name=until]").value`, "")
	tab.Click("[name=name]")
	tab.Type("b" + browser.Enter)
	tab.AwaitText("#view .empty", "No entry matches", "Member: b", "Actor: admin/ada")
}

func keepsAMembersTextAsText(t *testing.T, c *consoleLab) {
	const subject = `=HYPERLINK("x"),<marquee>y</marquee>` + "\u202e"
	const shown = `=HYPERLINK("x"),<marquee>y</marquee>\u{202e}`
	const exported = `'=HYPERLINK("x"),<marquee>y</marquee>\u202e`
	c.askToJoin(subject, "a")

	tab := c.open("--view", "#queue")
	tab.AwaitText(".applicant", shown)
	must.Equal(t, "the subject", readCSV(tab.Download("[data-do=export]", "muster-queue-*.csv"))[1][6], exported)
	tab.Type("1")
	tab.AwaitCount(memberRows, 1)
	must.Equal(t, "the subject", readCSV(tab.Download("[data-do=export]", "muster-members-*.csv"))[1][9], exported)
	tab.Click("#members [data-name=a]")
	tab.AwaitText("#details", shown)
	tab.AwaitText("#history", "<marquee>")
	tab.AwaitCount("marquee", 0)
}

func followsTheThemeUntilToldNotTo(_ *testing.T, c *consoleLab) {
	const background = "getComputedStyle(document.body).backgroundColor"
	const light, dark = "rgb(245, 246, 248)", "rgb(16, 19, 24)"
	tab := c.open()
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

// BenchmarkConsoleSearch measures the time from a key press until the page has drawn the result, with 10,000 members.
func BenchmarkConsoleSearch(b *testing.B) {
	c := newConsoleLab(b, browser.Start(b), lab.StartMuster(b))
	c.Apply(b, "g", lab.Token, `node: {labels: {site: '"paris"'}}`)
	joinMany(b, c.Muster, "g", 10_000)
	tab := c.open()
	tab.AwaitText(".pager", "1–50 of 10,000")
	tab.Type("]")
	tab.AwaitText(".pager", "51–100 of 10,000")

	// The page takes the time itself, so that the test's own polling does not count. Each search has another number of
	// matches than the search before it.
	tab.Eval(`document.addEventListener("keydown", (event) => { window.took = null; window.start = event.timeStamp }),
		new MutationObserver(() => requestAnimationFrame(() => setTimeout(() => {
			window.took ??= performance.now() - window.start
		}))).observe(document.querySelector("#size"), {subtree: true, characterData: true})`)
	tab.Type("/n")
	keys := []string{"1", "2", "3", browser.Backspace, browser.Backspace, browser.Backspace}

	var total, worst float64
	for i := 0; b.Loop(); i++ {
		pauseForPartOfAPoll() // Some searches then meet a refresh of the list.
		tab.Type(keys[i%len(keys)])
		tab.Await("window.took !== null", "true")
		took := must.Get(strconv.ParseFloat(tab.Eval("window.took"), 64))
		total += took
		worst = max(worst, took)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/float64(b.N), "mean-ms")
	b.ReportMetric(worst, "worst-ms")
}
