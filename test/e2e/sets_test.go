package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// memberStates returns "NAME=STATE" for each member.
func memberStates(t *testing.T, m *lab.Muster) string {
	var states []string
	for _, member := range m.Members(t) {
		states = append(states, member.Name+"="+string(member.State))
	}
	return strings.Join(states, " ")
}

// askedAtTerminal starts a command at a terminal, and waits for its question. The returned function types the answer.
func askedAtTerminal(t *testing.T, command lab.Command) (*lab.Process, func(answer string)) {
	pipe := filepath.Join(t.TempDir(), "keyboard")
	must.Do(syscall.Mkfifo(pipe, 0o600))
	keyboard := must.Get(os.OpenFile(pipe, os.O_RDWR, 0))
	t.Cleanup(func() { must.Do(keyboard.Close()) })

	command = atTerminal(command, "")
	command.Args = append([]string{"sh", "-c", `exec "$@" < "$0"`, pipe}, command.Args...)
	process := command.Start(t)
	process.AwaitLog(t, "[y/N]")
	return process, func(answer string) { must.Get(keyboard.WriteString(answer + "\n")) }
}

func TestRevocationOfASelectionHitsOnlyTheMembersThatItListed(t *testing.T) {
	lab.Need(t, "script")
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	for _, name := range []string{"a", "b", "c"} {
		join(t, m, "g", name)
	}
	revoke := m.Admin("revoke", "--grant", "g")
	must.Equal(t, "exit status after a no", atTerminal(revoke, "n").Try().Status, 1)
	must.Equal(t, "states", memberStates(t, m), "a=active b=active c=active")

	// While the question is open, one member is replaced, and another machine joins.
	asking, answer := askedAtTerminal(t, revoke)
	invitation := tempFile(t, m.Admin("invite", "a", "--grant", "g", "--replace").Run(t))
	lab.Agent(t.TempDir(), "--once", "--ticket-file", invitation).Run(t)
	join(t, m, "g", "d")
	answer("y")

	must.Equal(t, "exit status", asking.Wait(t), 3)
	must.Contain(t, asking.Log(), "revoke 3 members?", "2 members revoked, 1 failed: a.", "member a has the ID",
		"are not revoked: a, d.")
	must.Equal(t, "states", memberStates(t, m), "a=active b=revoked c=revoked d=active")
}

func TestDecisionOnASelectionCoversOnlyUncontestedKeysThatItListed(t *testing.T) {
	lab.Need(t, "script")
	t.Parallel()
	m, id := lab.StartMuster(t), startIssuer(t)
	m.Apply(t, "g", lab.OIDC(id), "when: 'true'", "memberName: claims.host", "approval: manual")
	ticket := m.TicketFile(t, "g")
	ask := func(subject, name string) *lab.Process {
		jwt := tempFile(t, id.JWT(issuer.Claims{"sub": subject, "host": name}))
		process := lab.Agent(t.TempDir(), "--once", "--ticket-file", ticket, "--jwt-file", jwt).Start(t)
		process.AwaitLog(t, "pending approval")
		return process
	}

	// One new machine needs no confirmation.
	first := ask("first", "taken")
	must.Contain(t, m.Admin("approve", "--grant", "g").Run(t), "member/taken: key ")
	must.Equal(t, "the agent's exit status", first.Wait(t), 0)

	ask("takeover", "taken")
	ask("one", "contested")
	ask("other", "contested")
	ask("new", "new")
	ask("swapped", "swapped")
	const before = "contested=pending new=pending swapped=pending taken=active"
	must.Contain(t, m.Admin("approve", "--grant", "g", "--dry-run").Run(t), "member/new: key ", "approved (dry run)")
	fails(t, m.Admin("deny", "--grant", "g"), 2, "a confirmation is needed to deny 2 members")
	must.Equal(t, "states", memberStates(t, m), before)

	// While the question is open, another key takes one of the listed names.
	asking, answer := askedAtTerminal(t, m.Admin("approve", "--grant", "g"))
	m.Admin("deny", "swapped").Run(t)
	ask("unlisted", "swapped")
	answer("y")

	must.Equal(t, "exit status", asking.Wait(t), 3)
	must.Contain(t, asking.Log(), "1 member approved, 1 failed: swapped.",
		"skipping member taken, because another key waits", "skipping member contested, because 2 keys")
	must.Equal(t, "states", memberStates(t, m), "contested=pending new=active swapped=pending taken=active")

	ask("late", "late")
	m.Admin("deny", "--grant", "g", "--yes").Run(t)
	must.Equal(t, "states after the denial", memberStates(t, m), "contested=pending new=active taken=active")
	taken := m.Members(t)[2]
	must.Equal(t, "the machine that has the name", taken.Subject, "first")
	must.Equal(t, "the keys that wait to replace it", len(taken.Candidates), 1)
}

// joinMany joins agents named n0, n1 and so on, in the test's own process.
func joinMany(t testing.TB, m *lab.Muster, grant string, count int) {
	ticket := must.Get(api.ParseTicket(m.Admin("ticket", grant, "--uses", strconv.Itoa(count)).Run(t)))
	var joining errgroup.Group
	joining.SetLimit(32)
	for i := range count {
		config := fleet.Config(ticket, fmt.Sprint("n", i), func() {})
		config.Once, config.Timeout = true, lab.Timeout
		joining.Go(func() error {
			_, err := agent.Run(t.Context(), config)
			return err
		})
	}
	must.Do(joining.Wait())
}

func TestSelectionIsRevokedBeforeTheClusterIsAsked(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	const count = 40
	c := lab.SharedCluster(t)
	m := c.StartMuster(t, c.CAFlags()...)
	front := c.StartFront(t, m)
	m.Apply(t, "g", lab.Token, `node: {labels: {site: '"paris"'}}`)
	joinMany(t, m, "g", count)

	c.Kubectl("patch", "node", "n0", "--subresource", "status",
		"--patch", `{"status": {"nodeInfo": {"kubeletVersion": "v1.34.99"}}}`).Run(t)
	m.Admin("get", "members", "-l", "site=paris", "-o", "wide").Await(t, " v1.34.99 ")

	// The proxy holds every request for pods until the test has counted the revoked members.
	var isAsked atomic.Bool
	counted := make(chan struct{})
	front.Fail(http.StatusInternalServerError, func(r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/pods") {
			isAsked.Store(true)
			select {
			case <-counted:
			case <-t.Context().Done():
			}
		}
		return false
	})
	revoke := m.Admin("revoke", "-l", "site=paris", "--delete-node", "--yes").Start(t)
	revoke.Await(t, "a request for pods", func() error {
		if !isAsked.Load() {
			return os.ErrNotExist
		}
		return nil
	})
	must.Equal(t, "revoked members", strings.Count(memberStates(t, m), "=revoked"), count)
	must.Contain(t, revoke.Log(), "40 members revoked.")
	close(counted)

	must.Equal(t, "exit status", revoke.Wait(t), 0)
	must.Contain(t, revoke.Log(), "member/n39 revoked\nnode/n39 deleted\n")
	must.Equal(t, "Nodes", c.Kubectl("get", "nodes", "-o", "name").Run(t), "")
}

func TestSelectionOfMoreThanOnePageIsRevoked(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	const count = 1100
	m := lab.StartMuster(t, "--audit-dir", t.TempDir())
	// Under maxMembers, all revocations change the same counter.
	m.Apply(t, "g", lab.Token, "maxMembers: 2000", `node: {labels: {site: '"paris"'}}`)
	joinMany(t, m, "g", count)

	began := time.Now()
	var outcomes api.List[api.Outcome]
	must.Do(json.Unmarshal([]byte(m.Admin("revoke", "-l", "site=paris", "--yes", "-o", "json").Run(t)), &outcomes))
	t.Logf("revoking %d members took %s", count, time.Since(began).Round(time.Millisecond))

	changed := slices.DeleteFunc(outcomes.Items, func(o api.Outcome) bool { return !o.Changed || o.ID == "" })
	must.Equal(t, "changed members", len(changed), count)
	must.Equal(t, "revoked members", strings.Count(memberStates(t, m), "=revoked"), count)
}

func TestWideWatchFollowsASelectorAndKeepsItsColumns(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	invite := func(name, site string) { m.Admin("invite", name, "--grant", "g", "--label", "site="+site).Run(t) }
	invite("a-long-name", "paris")
	watch := m.Admin("get", "members", "-l", "site=paris", "-o", "wide", "--watch").Start(t)
	watch.AwaitLog(t, "a-long-name")
	invite("elsewhere", "lyon")
	invite("short", "paris")
	watch.AwaitLog(t, "short")

	lines := strings.Split(strings.TrimSpace(watch.Log()), "\n")
	must.Equal(t, "lines", len(lines), 3)
	for _, row := range lines[1:] {
		must.Equal(t, "the position of the labels", strings.Index(row, "site=paris"), strings.Index(lines[0], "LABELS"))
	}
}
