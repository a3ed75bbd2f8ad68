package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

var (
	killsWanted = flag.Int("kills", 48, "how many processes TestKillsAtRandomInstantsLoseNothing kills")
	killsSeed   = flag.Uint64("seed", 1, "the seed that chooses which processes are killed, and when")
)

const (
	// In each round, new machines race for a ticket that has too few uses, while the last round's winners renew.
	contenders, ticketUses = 3, 2
	// maxWaves bounds the kills that one round can take.
	maxWaves = 4
	// diedOfSignal is the exit status of a process that a signal has killed.
	diedOfSignal = -1
)

// machine is a state directory, and the agent that last ran on it.
type machine struct {
	name, dir, ticketFile string
	agent                 *lab.Process
	// done is set once an agent has ended by itself in this round.
	done, refused bool
}

// killTest kills a server and its agents while they work.
type killTest struct {
	*testing.T
	random *rand.Rand
	server *lab.Muster
	admin  *client.Client
	all    []*machine
	// pace is the time span within which the kills happen. It adapts to how long the work takes on this machine.
	pace time.Duration

	serverKills, inJoins, inRenewals, joins, renewals int
	// midWrite and midSync count the agents that died with a file half written, and with a request unanswered.
	midWrite, midSync int
}

// The seed decides which processes are killed and when. The scheduler decides the rest, so no two runs are
// alike. The checks hold for every run.
func TestKillsAtRandomInstantsLoseNothing(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	began := time.Now()
	random := rand.New(rand.NewPCG(*killsSeed, 0)) //nolint:gosec // A run must be repeatable from its seed.
	recoveryDir := t.TempDir()
	s := &killTest{T: t, random: random, server: lab.StartMuster(t, recoveryFlags(recoveryDir)...)}
	s.admin = must.Get(client.Open(filepath.Join(s.server.DataDir, "admin.yaml")))
	defer s.admin.Close()
	s.server.Apply(t, "g", lab.Token)
	s.server.Admin("backup", "--out", filepath.Join(recoveryDir, "first")).Run(t)

	winners := s.round(nil, 0)
	for rounds := 0; s.kills() < *killsWanted && !t.Failed(); rounds++ {
		if rounds > *killsWanted+100 {
			t.Fatalf("%d rounds have landed only %d kills", rounds, s.kills())
		}
		winners = s.round(winners, maxWaves)
	}
	s.checkAll()
	s.checkRecovery(recoveryDir)
	t.Logf("seed %d, %s: %d kills", *killsSeed, time.Since(began).Round(time.Second), s.kills())
	t.Logf("killed: %d servers, %d joining agents, %d renewing agents", s.serverKills, s.inJoins, s.inRenewals)
	t.Logf("%d kills left a request unanswered, and %d left a file half written", s.midSync, s.midWrite)
	t.Logf("%d joins and %d renewals completed", s.joins, s.renewals)
}

func (s *killTest) kills() int { return s.serverKills + s.inJoins + s.inRenewals }

// round has the members renew and new machines join. It repeats waves until every machine is done, and kills
// processes in the first cutWaves waves. It returns the new members.
func (s *killTest) round(members []*machine, cutWaves int) []*machine {
	ticket := must.Get(s.admin.MintTicket(s.Context(), api.TicketRequest{Grant: "g", Uses: ticketUses})).Ticket
	ticketFile := tempFile(s, ticket)
	var fresh []*machine
	for range contenders {
		m := &machine{name: fmt.Sprint("n", len(s.all)), dir: s.TempDir(), ticketFile: ticketFile}
		fresh, s.all = append(fresh, m), append(s.all, m)
	}
	before := map[*machine]string{}
	for _, m := range members {
		before[m], m.done = kubeletFingerprint(m.dir), false
	}
	// A new ttl makes every certificate due at once, as if half of its lifetime had passed.
	s.server.Apply(s, "g", lab.Token, fmt.Sprintf("ttl: %dm", 24*60+len(s.all)))

	for wave, working := 0, slices.Concat(members, fresh); len(working) > 0; wave++ {
		s.wave(working, wave < cutWaves, fresh)
		working = slices.DeleteFunc(working, func(m *machine) bool { return m.done })
	}
	for _, m := range members {
		must.Equal(s, m.name+" has renewed", kubeletFingerprint(m.dir) != before[m], true)
	}
	winners := slices.DeleteFunc(fresh, func(m *machine) bool { return m.refused })
	must.Equal(s, "machines that the ticket admitted", len(winners), ticketUses)
	s.joins, s.renewals = s.joins+len(winners), s.renewals+len(members)
	return winners
}

// wave runs each machine's agent once. If cut is set, each agent is killed at a random time, unless it has finished
// by then. Sometimes the server is killed too. Agents that are still running at that time are not killed, because
// they only wait, and they must retry by themselves.
func (s *killTest) wave(machines []*machine, cut bool, joining []*machine) {
	instant := func() time.Duration { return time.Duration(s.random.Float64() * float64(s.pace)) }
	var running sync.WaitGroup
	began, budget := time.Now(), *killsWanted-s.kills()
	killsServer, serverAt := s.random.IntN(2) == 0 && cut && budget > 0, instant()
	if killsServer || s.serverKills == 0 { // Keep one kill for the server, so that every run has one.
		budget--
	}
	for i, m := range machines {
		m.agent = lab.Agent(m.dir, "--once", "--name", m.name, "--ticket-file", m.ticketFile).Start(s)
		if at := instant(); cut && i < budget && (!killsServer || at < serverAt) {
			running.Go(func() {
				time.Sleep(at)
				m.agent.Kill()
			})
		}
	}
	if killsServer {
		time.Sleep(serverAt)
		// A kill of the server counts only while an agent needs the server.
		if slices.ContainsFunc(machines, func(m *machine) bool { return !m.agent.Ended() }) {
			must.Equal(s, "the server's exit status", s.server.Stop(s, syscall.SIGKILL), diedOfSignal)
			s.serverKills++
			s.server.Restart(s)
			s.admin.Close() // The client's connection was to the previous server process.
		}
	}
	running.Wait()
	for _, m := range machines {
		s.judge(m, m.agent.Wait(s), slices.Contains(joining, m))
	}
	// The pace settles where a quarter of the agents finish, so some kills happen at the very end of their work.
	if s.pace == 0 {
		s.pace = time.Since(began)
	} else if cut && !killsServer {
		for _, m := range machines {
			s.pace += s.pace / 50
			if m.done {
				s.pace -= s.pace / 13
			}
		}
	}
	for _, m := range machines {
		s.check(m)
	}
}

func (s *killTest) judge(m *machine, status int, joining bool) {
	switch {
	case status == diedOfSignal:
		if joining {
			s.inJoins++
		} else {
			s.inRenewals++
		}
		if saved := must.Get(state.Dir(m.dir).Load()); saved != nil && saved.Pending != nil {
			s.midSync++
		}
		s.midWrite += min(len(temporaryFiles(m.dir)), 1)
	case status == 0:
		m.done = true
	case joining && strings.Contains(m.agent.Log(), "is spent"):
		m.done, m.refused = true, true
	default:
		s.Fatalf("the agent of %s ended with status %d:\n%s", m.name, status, m.agent.Log())
	}
}

func temporaryFiles(stateDir string) []string {
	return append(must.Get(filepath.Glob(stateDir+"/.*.tmp")), must.Get(filepath.Glob(stateDir+"/*/.*.tmp"))...)
}

// check checks what must hold for a machine at any time.
func (s *killTest) check(m *machine) {
	var record []api.Certificate
	member, err := s.admin.Member(s.Context(), m.name)
	if err == nil {
		record = member.Certificates
		must.Equal(s, "state of "+m.name, member.State, api.StateActive)
		must.Equal(s, "key of "+m.name, member.Key, must.Get(state.Dir(m.dir).Load()).KeyID)
	} else if api.CodeOf(err) != api.CodeNotFound {
		s.Fatal(err)
	}
	if err := checkRecorded(credentialsIn(m.dir), record); err != nil {
		s.Fatal(err)
	}
	if m.done {
		must.Equal(s, m.name+" is a member", member != nil, !m.refused)
		must.Equal(s, "temporary files", fmt.Sprint(temporaryFiles(m.dir)), "[]")
	}
}

func (s *killTest) checkAll() {
	s.server.Restart(s)
	s.admin.Close()
	for _, m := range s.all {
		s.check(m)
	}
	must.Equal(s, "members", len(must.Get(s.admin.Members(s.Context()))), s.joins)
	tickets := must.Get(s.admin.Tickets(s.Context()))
	must.Equal(s, "tickets", len(tickets), len(s.all)/contenders)
	for _, ticket := range tickets {
		must.Equal(s, "uses of ticket "+ticket.Name, ticket.Used, ticketUses)
	}
	s.server.Admin("audit", "verify").Run(s)
	audited := func(action audit.Action) int {
		return len(must.Get(s.admin.AuditLog(s.Context(), api.AuditFilter{Action: string(action)})))
	}
	must.Equal(s, "audited admissions", audited(audit.Admit), s.joins)
	must.Equal(s, "audited locks", audited(audit.Lock), 0)
	must.Equal(s, "audited certificates", audited(audit.Issue), 2*(s.joins+s.renewals))
}
