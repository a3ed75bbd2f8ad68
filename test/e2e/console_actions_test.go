package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/browser"
	"github.com/muster-k8s/muster/test/must"
)

func approvesDeniesAndRevokes(t *testing.T, c *consoleLab) {
	fails(t, c.Admin("ui", "--listen", ":0"), 2, "not a loopback address")
	tab := c.open()
	tab.AwaitText("#view", "no members yet")

	decide := func(name, decision, done string) *lab.Process {
		agent := c.askToJoin("subject of "+name, name)
		fingerprint := c.member(name).Fingerprint
		tab.AwaitText(".applicant", name, fingerprint, "subject of "+name, "9007199254740993")
		tab.Click("[data-decision=" + decision + "]")
		tab.AwaitText("#ask", fingerprint)
		tab.Click("#proceed")
		tab.AwaitText("#done", name+" "+done)
		tab.AwaitCount(".applicant", 0)
		return agent
	}
	tab.Type("2")
	must.Equal(t, "the denied agent's exit status", decide("stranger", "deny", "denied").Wait(t), 3)
	decide("node-1", "approve", "approved")
	tab.Type("1")
	tab.AwaitText(memberRows, "node-1", "active", "ok", "direct", "in 6d")

	tab.Click("#members [data-name=node-1]")
	tab.AwaitText("#history", "wait", "approve", "issue")
	tab.Click("[data-do=revoke]")
	tab.Click("#reason")
	tab.Type("INC-1")
	tab.Click("#proceed")
	tab.AwaitText(memberRows, "revoked")
	must.Contain(t, c.member("node-1").Reason, "revoked by", "INC-1")

	second := c.browser.Open(t, c.url)
	second.AwaitText("#trouble", "works only once")
	second.AwaitCount("#members", 0)
	must.Equal(t, "exit status", c.ui.Stop(t, syscall.SIGINT), 0)
}

func refusesToRevokeAReplacement(t *testing.T, c *consoleLab) {
	join(t, c.Muster, "g", "a")
	shown := c.member("a")
	tab := c.open("--view", "#fleet?member=a")
	tab.Click("[data-do=revoke]")
	tab.AwaitText("#ask", shown.ID, shown.Fingerprint)

	c.replace("a")
	tab.AwaitText("#details", c.member("a").ID)
	tab.AwaitText("#ask", shown.ID, shown.Fingerprint)
	tab.Click("#proceed")
	tab.AwaitText("#ask", "Could not revoke a", "left as it is")
	must.Equal(t, "states", memberStates(t, c.Muster), "a=active")
}

func TestConsoleDeletesTheNodeOfARevokedMemberOnlyIfAsked(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	cluster := lab.SharedCluster(t)
	c := newConsoleLab(t, browser.Start(t), cluster.StartMuster(t, cluster.CAFlags()...))
	for _, name := range []string{"deleted", "kept"} {
		join(t, c.Muster, "g", name)
		registerNode(t, cluster, name)
	}

	tab := c.open("--view", "#fleet?member=kept")
	tab.Click("[data-do=revoke]")
	tab.Click("#proceed")
	tab.AwaitText("#done", "kept revoked")

	tab.Eval(`location.hash = "#fleet?member=deleted"`)
	tab.AwaitText("#details", c.member("deleted").ID)
	tab.Click("[data-do=revoke]")
	tab.Click("#delete-node")
	tab.Click("#proceed")
	tab.AwaitText("#done", "deleted revoked, and its Node deleted")
	must.Equal(t, "Nodes", cluster.Kubectl("get", "nodes", "-o", "name").Run(t), "node/kept")
	must.Equal(t, "states", memberStates(t, c.Muster), "deleted=revoked kept=revoked")
}

func decidesAboutTheSelectedKeysOnly(t *testing.T, c *consoleLab) {
	for _, name := range []string{"a", "b", "swapped", "contested"} {
		c.askToJoin(name, name)
	}
	c.askToJoin("rival", "contested")
	shown := c.member("swapped")
	tab := c.open("--view", "#queue")
	tab.AwaitCount(".applicant", 5)
	tab.Click("[data-do=selectAll]")
	tab.AwaitText("#done", "Not selected: 2 keys")
	tab.AwaitCount(".applicant :checked", 3)

	// After the selection, another key takes one of the names, and one more machine arrives.
	c.Admin("deny", "swapped").Run(t)
	c.askToJoin("unseen", "swapped")
	c.askToJoin("late", "late")
	tab.AwaitCount(".applicant", 6)
	tab.AwaitCount(".applicant :checked", 2)

	tab.Click("#selection [data-decision=approve]")
	tab.AwaitText("#ask", "Approve 3 keys?", shown.Fingerprint, c.member("a").Fingerprint)
	tab.Click("#proceed")
	tab.AwaitText("#ask", "2 keys approved, 1 failed", "swapped", "no key with fingerprint")
	must.Equal(t, "states", memberStates(t, c.Muster),
		"a=active b=active contested=pending late=pending swapped=pending")

	tab.Click("#ask [data-do=close]")
	tab.AwaitCount(".applicant", 4)
	tab.Click("[aria-label=late] input")
	tab.Click("[aria-label=swapped] input")
	tab.Click("#selection [data-decision=deny]")
	tab.Click("#proceed")
	tab.AwaitText("#done", "2 keys denied")
	must.Equal(t, "states", memberStates(t, c.Muster), "a=active b=active contested=pending")
}

func offersNoCancelWhileItSends(t *testing.T, c *consoleLab) {
	c.askToJoin("a", "a")
	tab := c.open()
	tab.Click("[href='#queue']")
	tab.Click("[data-decision=approve]")
	tab.Click("#ask [data-do=close]")
	tab.AwaitCount("#ask", 0)
	must.Equal(t, "states after Cancel", memberStates(t, c.Muster), "a=pending")

	tab.Click("[data-decision=approve]")
	resume := freeze(t, c.Process)
	tab.Click("#proceed")
	tab.AwaitText("#ask[open]", "Approve a?", "Sending")
	tab.AwaitCount("#ask button", 0)

	// Neither Esc nor Back closes the dialog, so no other dialog can open before the answer.
	tab.Type(browser.Escape + browser.Escape)
	tab.Back()
	tab.Await("location.hash", "#fleet")
	tab.AwaitText("#ask[open]", "Sending")

	resume()
	tab.AwaitText("#done", "a approved")
	tab.AwaitCount("#ask", 0)
	tab.AwaitText(memberRows, "active")
}

func showsARefusalThatArrivesAfterBack(t *testing.T, c *consoleLab) {
	join(t, c.Muster, "g", "a")
	tab := c.open()
	tab.Click("#members [data-name=a]")
	tab.Click("[data-do=revoke]")
	c.replace("a")

	resume := freeze(t, c.Process)
	tab.Click("#proceed")
	tab.AwaitText("#ask[open]", "Sending")
	tab.Back()
	tab.Await("location.hash", "#fleet")
	resume()

	tab.AwaitText("#ask[open]", "Could not revoke a")
	tab.Click("#ask [data-do=close]")
	tab.AwaitCount("dialog[open]", 0)
}

func offersOnlyWhatTheRoleAllows(t *testing.T, c *consoleLab) {
	c.askToJoin("a", "a")
	c.Admin("invite", "invited", "--grant", "g").Run(t)
	const actions = `[...new Set([...document.querySelectorAll("button.primary, button.danger, [data-do^=select]")]
		.map((control) => control.dataset.do))].sort()`

	for role, want := range map[string]string{
		"viewer":   "",
		"approver": "decide,select,selectAll,withdraw",
		"operator": "decide,revoke,select,selectAll,withdraw",
	} {
		tab := c.open(append(c.addAdministrator("the-"+role, "--role", role), "--view", "#queue?member=invited")...)
		tab.AwaitText("#caller", "the-"+role+" ("+role+")")
		tab.AwaitText("#details", "the holder of ticket")
		tab.AwaitCount(".applicant", 1)
		must.Equal(t, "the actions of "+role, tab.Eval(actions), want)
		tab.AwaitText("nav", "Keysets")
	}

	tab := c.open(c.addAdministrator("limited", "--role", "viewer", "--grant", "manual")...)
	tab.AwaitText("#caller", "limited (viewer of manual)")
	awaitLinks(tab, "#members", "a")
	tab.AwaitCount("[href='#keysets']", 0)
}

func forgetsEverythingWhenTheAdministratorIsRemoved(t *testing.T, c *consoleLab) {
	join(t, c.Muster, "g", "secret-name")
	tab := c.open(c.addAdministrator("ada", "--role", "operator")...)
	tab.Click("#members [data-name=secret-name]")
	tab.Click("[data-do=revoke]")
	tab.AwaitText("#ask[open]", "secret-name")

	c.Admin("admin", "remove", "ada").Run(t)
	tab.AwaitText("#trouble", "no longer accepts your credentials")
	must.Equal(t, "the page still has the name", tab.Eval(`document.body.outerHTML.includes("secret-name")`), "false")

	// The page's own timer shows that it has had the time to poll twice.
	tab.Eval(`window.requests = 0, window.fetch = () => window.requests++`)
	tab.Eval(`setTimeout(() => window.waited = true, 2500)`)
	tab.Eval(`location.hash = "#queue", document.dispatchEvent(new Event("visibilitychange"))`)
	tab.Await("window.waited", "true")
	must.Equal(t, "requests", tab.Eval("window.requests"), "0")
	tab.AwaitCount("#view > *", 0)
}

func worksInANarrowWindowByKeyboard(t *testing.T, c *consoleLab) {
	long := strings.Repeat("long-name-", 6) + "x"
	c.startAgent("g", long, "--on-change", "false")
	for _, name := range []string{"a", "b", "c"} {
		c.askToJoin(strings.Repeat(name, 120), name)
	}
	c.Admin("ca", "rotate", "stage", "kubernetes").Run(t)
	tab := c.open()
	tab.Resize(390, 700)

	// No element may reach beyond the window, or hide a part of its content to the side.
	const cutOff = `[...document.querySelectorAll("body, body *:not(select, option, input, #caller)")].filter((e) =>
		e.getBoundingClientRect().right > innerWidth + 1 || (e.clientWidth > 0 && e.scrollWidth > e.clientWidth + 1))
		.map((e) => e.outerHTML.slice(0, 100))`
	views := map[string]string{"1": "#attention", "2": ".applicant", "3": ".rotation", "4": "#audit"}
	for key, selector := range views {
		tab.Type(key)
		tab.AwaitText(selector)
		tab.AwaitCount("#view > .empty", 0)
		must.Equal(t, "what is cut off in "+selector, tab.Eval(cutOff), "")
	}

	// The focus starts on Cancel. After the approval, it moves to the card that has taken the approved card's place.
	tab.Type("2")
	tab.AwaitCount(".applicant", 3)
	tab.Type("jj" + browser.Tab + browser.Tab + browser.Tab + browser.Enter)
	tab.AwaitText("#ask[open]", "Approve b?")
	must.Equal(t, "what is cut off in a dialog", tab.Eval(cutOff), "")
	tab.Type(browser.Enter)
	tab.AwaitCount("[aria-label=b] [data-decision=approve]:focus", 1)
	tab.Type(browser.Enter)
	tab.AwaitText("#ask[open]", "Approve b?")
	tab.Type(browser.Tab + browser.Enter)
	tab.AwaitCount(".applicant", 2)
	tab.AwaitCount(".applicant[aria-label=c]:focus", 1)
	tab.Type("x")
	tab.AwaitText("#selection", "Approve 1 key")

	// After a revocation, the focus stays in the panel. Closing the panel returns it to the member's row.
	tab.Type("1")
	tab.AwaitCount(memberRows, 4)
	tab.Type("/long")
	tab.AwaitCount(memberRows, 1)
	tab.Await(fmt.Sprintf(isOnScreen, "#members [data-do=open]"), "true")
	tab.Type(browser.Enter + browser.Enter)
	tab.AwaitText("#history", "issue")
	must.Equal(t, "what is cut off in the panel", tab.Eval(cutOff), "")
	tab.Type(browser.Tab + browser.Enter)
	tab.AwaitText("#ask[open]", "Revoke "+long)
	tab.Type(browser.Tab + browser.Enter)
	tab.AwaitText("#done", "revoked")
	if tab.Eval(`document.querySelector("#ask") !== null`) == "true" {
		tab.Type(browser.Enter) // The outcome has a warning, because this server has no cluster.
	}
	tab.AwaitCount("[data-do=revoke]", 0)
	tab.AwaitCount("#member [data-do=close]:focus", 1)
	tab.Type(browser.Escape)
	tab.AwaitCount("#members [data-do=open]:focus", 1)
	must.Equal(t, "state", c.member(long).State, api.StateRevoked)
}
