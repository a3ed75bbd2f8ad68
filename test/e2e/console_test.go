package e2e

import (
	"encoding/csv"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/browser"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// These tests use the page of `muster ui` in Chromium, against the real server. This file has what they share, and the
// other files whose names start with "console" have the cases.

// consoleCase is one test of the page, with a server of its own.
type consoleCase struct {
	name string
	run  func(*testing.T, *consoleLab)
}

// runConsoleCases runs the cases in one browser, because starting a browser takes longer than most cases.
func runConsoleCases(t *testing.T, cases []consoleCase) {
	b := browser.Start(t)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(t, newConsoleLab(t, b, lab.StartMuster(t))) })
	}
}

func TestConsole(t *testing.T) {
	t.Parallel()
	runConsoleCases(t, []consoleCase{
		{"ApprovesDeniesAndRevokes", approvesDeniesAndRevokes},
		{"RefusesToRevokeAReplacement", refusesToRevokeAReplacement},
		{"OffersNoCancelWhileItSends", offersNoCancelWhileItSends},
		{"OffersOnlyWhatTheRoleAllows", offersOnlyWhatTheRoleAllows},
		{"ForgetsEverythingWhenTheAdministratorIsRemoved", forgetsEverythingWhenTheAdministratorIsRemoved},
		{"ShowsTheSelectedViewOrItsError", showsTheSelectedViewOrItsError},
		{"ListsWhatNeedsAttentionFirst", listsWhatNeedsAttentionFirst},
		{"DescribesAMemberAndWithdrawsItsInvitation", describesAMemberAndWithdrawsItsInvitation},
		{"KeepsAMembersTextAsText", keepsAMembersTextAsText},
	})
}

func TestConsoleSlowerCases(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	runConsoleCases(t, []consoleCase{
		{"DecidesAboutTheSelectedKeysOnly", decidesAboutTheSelectedKeysOnly},
		{"ShowsARefusalThatArrivesAfterBack", showsARefusalThatArrivesAfterBack},
		{"LendsNoSessionOfAnEarlierConsole", lendsNoSessionOfAnEarlierConsole},
		{"IsMarkedAsStaleWhileAProgramHangs", isMarkedAsStaleWhileAProgramHangs},
		{"NamesTheSameMembersAsARefusedRotation", namesTheSameMembersAsARefusedRotation},
		{"SearchesFiltersAndKeepsItsStateInTheURL", searchesFiltersAndKeepsItsStateInTheURL},
		{"FiltersTheAuditLog", filtersTheAuditLog},
		{"WorksInANarrowWindowByKeyboard", worksInANarrowWindowByKeyboard},
		{"FollowsTheThemeUntilToldNotTo", followsTheThemeUntilToldNotTo},
	})
}

const memberRows = "#members tbody tr"

// consoleLab is a server with two grants, and a browser for its console. Grant g admits the holder of a token at once.
// Grant manual takes a JWT, and needs approval.
type consoleLab struct {
	*lab.Muster
	t       testing.TB
	browser *browser.Browser
	issuer  *issuer.Issuer
	// ui is the last `muster ui` that was started, and url is the address that it printed.
	ui  *lab.Process
	url string
}

func newConsoleLab(t testing.TB, b *browser.Browser, m *lab.Muster) *consoleLab {
	c := &consoleLab{Muster: m, t: t, browser: b, issuer: startIssuer(t)}
	m.Apply(t, "g", lab.Token)
	m.Apply(t, "manual", lab.OIDC(c.issuer), "when: 'true'", "memberName: claims.host", "approval: manual")
	return c
}

// open starts `muster ui` with the flags, and opens its address in a new tab.
func (c *consoleLab) open(flags ...string) *browser.Page {
	c.t.Helper()
	ui := c.Admin("ui").With(flags...)
	ui.Args = c.browser.Desktop.InNetwork(ui.Args...)
	c.ui = ui.Start(c.t)
	c.ui.AwaitLog(c.t, "works once")
	c.url = regexp.MustCompile(`http://127\.0\.0\.1:\S+`).FindString(c.ui.Log())
	return c.browser.Open(c.t, c.url)
}

// addAdministrator returns the flags with which a command acts as a new administrator.
func (c *consoleLab) addAdministrator(name string, flags ...string) []string {
	return []string{"--admin", tempFile(c.t, c.Admin("admin", "add", name).With(flags...).Run(c.t))}
}

// askToJoin starts an agent under grant manual, and waits until its key waits for approval.
func (c *consoleLab) askToJoin(subject, name string) *lab.Process {
	c.t.Helper()
	jwt := tempFile(c.t, c.issuer.JWT(issuer.Claims{"sub": subject, "host": name, "instance": uint64(1<<53 + 1)}))
	agent := lab.Agent(c.t.TempDir(), "--ticket-file", c.TicketFile(c.t, "manual"), "--jwt-file", jwt).Start(c.t)
	agent.AwaitLog(c.t, "pending approval")
	return agent
}

// startAgent starts an agent that keeps running, and waits until it has certificates and a link.
func (c *consoleLab) startAgent(grant, name string, flags ...string) *lab.Process {
	c.t.Helper()
	ticket := c.TicketFile(c.t, grant)
	agent := lab.Agent(c.t.TempDir(), "--name", name, "--ticket-file", ticket).With(flags...).Start(c.t)
	c.AwaitMember(c.t, name, "linked", func(m api.Member) bool { return m.Connected && len(m.Certificates) > 0 })
	return agent
}

// replace gives a member's name to a new machine.
func (c *consoleLab) replace(name string) {
	invitation := tempFile(c.t, c.Admin("invite", name, "--grant", "g", "--replace").Run(c.t))
	lab.Agent(c.t.TempDir(), "--once", "--ticket-file", invitation).Run(c.t)
}

func (c *consoleLab) member(name string) api.Member {
	c.t.Helper()
	return c.AwaitMember(c.t, name, "listed", func(api.Member) bool { return true })
}

// freeze makes a process hang until the returned function is called, or the test ends.
func freeze(t testing.TB, p *lab.Process) (resume func()) {
	p.Signal(t, syscall.SIGSTOP)
	resume = sync.OnceFunc(func() { p.Signal(t, syscall.SIGCONT) })
	t.Cleanup(resume)
	return resume
}

// awaitLinks waits until the links to members within an element have these names, separated by spaces.
func awaitLinks(tab *browser.Page, selector, want string) {
	const names = `[...document.querySelectorAll("%s [data-do=open]")].map((link) => link.innerText).join(" ")`
	tab.Await(fmt.Sprintf(names, selector), want)
}

func readCSV(content string) [][]string {
	return must.Get(csv.NewReader(strings.NewReader(content)).ReadAll())
}
