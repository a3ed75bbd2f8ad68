package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

func TestFiftyAgentsRaceForOneUseAndOneWins(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	ticket, results := m.TicketFile(t, "g"), make([]lab.Result, 50)
	var racing sync.WaitGroup
	for i := range results {
		agent := lab.Agent(t.TempDir(), "--once", "--ticket-file", ticket, "--name", fmt.Sprint("n", i))
		racing.Go(func() { results[i] = agent.Try() })
	}
	racing.Wait()
	winners := 0
	for _, result := range results {
		if result.Status == 0 {
			winners++
		} else if result.Status != 3 || !strings.Contains(result.Stderr, "is spent") {
			t.Error(result.Err)
		}
	}
	must.Equal(t, "winners", winners, 1)
	must.Equal(t, "members", len(m.Members(t)), 1)
	must.Equal(t, "the server's exit status at SIGTERM", m.Stop(t, syscall.SIGTERM), 0)
}

func TestSystemdHearsWhatTheAgentWaitsForAndThenThatItIsReady(t *testing.T) {
	t.Parallel()
	m, id := lab.StartMuster(t), startIssuer(t)
	m.Apply(t, "g", lab.OIDC(id), "when: true")
	dir, jwt, socket := t.TempDir(), filepath.Join(t.TempDir(), "jwt"), filepath.Join(os.TempDir(), "notify")
	systemd := must.Get(net.ListenPacket("unixgram", socket))
	defer systemd.Close()
	must.Do(systemd.SetDeadline(time.Now().Add(lab.Timeout)))
	hear := func() string {
		message := make([]byte, 4096)
		n, _, err := systemd.ReadFrom(message)
		must.Do(err)
		return string(message[:n])
	}

	command := lab.Agent(dir, "--name", "a", "--ticket-file", m.TicketFile(t, "g"), "--jwt-file", jwt)
	command.Env = []string{"NOTIFY_SOCKET=" + socket}
	agent := command.Start(t)
	must.Equal(t, "first message", hear(), "STATUS=the JWT file "+jwt+" does not exist yet")
	must.Contain(t, lab.Cmd("muster", "agent", "status", "--state-dir", dir).Run(t), "not joined", "does not exist yet")
	fails(t, lab.Agent(dir, "--once"), 1, "in use by another muster agent")

	must.Do(os.Rename(tempFile(t, id.JWT(issuer.Claims{"sub": "m"})), jwt))
	for hear() != "READY=1" {
		continue
	}
	must.Equal(t, "subject", certificate(dir, "kubelet").Subject.CommonName, "system:node:a")
	must.Contain(t, lab.ReadFile(t, kubeconfig(dir)), "kubelet.pem")
	must.Equal(t, "exit status at SIGTERM", agent.Stop(t, syscall.SIGTERM), 0)
}

func TestHintUnderATicketNamesTheCommandForTheGrant(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	for setting, command := range map[string]string{
		"role: node":                 "muster agent install",
		"output: k3s":                "muster agent install",
		"role: cluster":              "muster cluster agent",
		"role: controlplane":         "muster agent --once --controlplane-dir DIR",
		"certificates: [kube-proxy]": "muster agent",
	} {
		grant := "g" + names.Random()
		m.Apply(t, grant, lab.Token, setting)
		must.Contain(t, m.Admin("ticket", grant).Try().Stderr, "  "+command+" --ticket-file FILE\n")
	}
}

// BenchmarkAgentOnce times the whole process, from its start to its exit.
func BenchmarkAgentOnce(b *testing.B) {
	m := lab.StartMuster(b)
	m.Apply(b, "g", lab.Token)
	ticket, joined := m.TicketFile(b, "g", "--uses", "1000000"), 0
	b.Run("join", func(b *testing.B) {
		for b.Loop() {
			joined++
			lab.Agent(b.TempDir(), "--once", "--ticket-file", ticket, "--name", fmt.Sprint("n", joined)).Run(b)
		}
	})
	b.Run("sync", func(b *testing.B) {
		dir := join(b, m, "g", "settled")
		for b.Loop() {
			lab.Agent(dir, "--once").Run(b)
		}
	})
}
