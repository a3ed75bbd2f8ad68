package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// keepConnecting sends messages to an echo service over several connections at a time, until stop is called. Each
// connection pauses in the middle of its message, so that some are always in progress. A failure fails the test.
func keepConnecting(t *testing.T, address string) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*lab.Timeout)
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for ctx.Err() == nil {
				conn := beginExchange(address)
				time.Sleep(50 * time.Millisecond)
				if err := finishExchange(conn); err != nil {
					t.Errorf("a connection through the tunnel failed: %v", err)
					return
				}
			}
		})
	}

	stop = func() {
		cancel()
		clients.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func beginExchange(address string) *net.TCPConn {
	conn := must.Get(net.Dial("tcp", address)).(*net.TCPConn)
	_, _ = io.WriteString(conn, "first half, ") // finishExchange reports a connection that was dropped.
	return conn
}

func finishExchange(conn *net.TCPConn) error {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lab.Timeout))
	_, _ = io.WriteString(conn, "second half") // A connection that was dropped gives no answer.
	_ = conn.CloseWrite()

	answer, err := io.ReadAll(conn)
	if string(answer) != "first half, second half" {
		return errors.Join(fmt.Errorf("the answer was %q", answer), err)
	}
	return nil
}

// startForwardingAgent starts an agent that forwards the service db, and returns the address at which it does so.
func startForwardingAgent(t *testing.T, servers []*lab.Muster) (agent *lab.Process, db string) {
	db = freeAddress(t)
	servers[0].Apply(t, "g", lab.Token, "services: [db]")
	ticket := servers[0].TicketFile(t, "g")
	agent = lab.Agent(t.TempDir(), "--name", "a", "--ticket-file", ticket, "--forward", "db="+db).Start(t)
	for _, m := range servers {
		m.AwaitMember(t, "a", "linked", linked)
	}
	return agent, db
}

// The servers restart without a pause, so the agent's back-off has often not brought the earlier links back yet.
func TestRollingRestartFailsNoConnectionThroughATunnel(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	servers := lab.StartMusters(t, 3, lab.StartEtcd(t), "--service", "db="+echo(t))
	_, db := startForwardingAgent(t, servers)

	stop := keepConnecting(t, db)
	for range 2 {
		for _, m := range servers {
			m.Restart(t)
		}
	}
	stop()
}

func TestRollingRestartBehindARelayFailsNoConnectionThroughATunnel(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	relay := freeAddress(t)
	flags := append(onlyThrough(t, relay), "--service", "db="+echo(t))
	servers := lab.StartMusters(t, 2, lab.StartEtcd(t), flags...)
	startRelay(t, nil, relay, servers[0])
	_, db := startForwardingAgent(t, servers)

	stop := keepConnecting(t, db)
	for range 2 {
		for _, m := range servers {
			m.Restart(t)
			m.AwaitLog(t, "msg=registered")
		}
	}
	stop()
}

func TestRollingRestartBehindALoadBalancerFailsNoConnectionThroughATunnel(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd", "haproxy")
	t.Parallel()
	url, front, token := lab.StartEtcd(t), freeAddress(t), tempFile(t, recordToken)
	flags := []string{"--datastore", url, "--token-file", token, "--advertise", front, "--service", "db=" + echo(t)}
	config := "global\n maxconn 100\nlisten muster\n mode tcp\n balance roundrobin\n bind " + front + "\n" +
		" timeout connect 1m\n timeout client 1m\n timeout server 1m\n retries 0\n"
	var servers []*lab.Muster
	for i := range 3 {
		servers = append(servers, startMusterOnLoopback(t, flags...))
		config += fmt.Sprintf(" server s%d %s\n", i, servers[i].Address)
	}
	lab.Cmd("haproxy", "-db", "-f", tempFile(t, config)).Start(t)
	_, db := startForwardingAgent(t, servers[:1])

	stop := keepConnecting(t, db)
	for range 2 {
		for _, m := range servers {
			m.Restart(t)
		}
	}
	stop()
}

// startWithOpenStream starts two servers and an agent, and opens a connection that goes through the first server.
func startWithOpenStream(t *testing.T, flags ...string) (first, second *lab.Muster, db string, open *net.TCPConn) {
	shared := []string{"--datastore", lab.StartEtcd(t), "--token-file", tempFile(t, recordToken)}
	shared = append(shared, "--service", "db="+echo(t))
	first = lab.StartMuster(t, append(flags, shared...)...)
	_, db = startForwardingAgent(t, []*lab.Muster{first})
	open = beginExchange(db)
	t.Cleanup(func() { _ = open.Close() })

	second = lab.StartMuster(t, shared...)
	second.AwaitMember(t, "a", "linked", linked)
	return first, second, db, open
}

func TestStoppingServerIsUnreadyAndLetsAStreamFinish(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	probes := freeAddress(t)
	first, _, db, open := startWithOpenStream(t, "--metrics-listen", probes)

	first.Signal(t, syscall.SIGTERM)
	first.Await(t, "the server to be unready", func() error {
		response := must.Get(http.Get("http://" + probes + "/readyz?exclude=writes")) //nolint:noctx // on loopback
		defer response.Body.Close()
		if reason := string(must.Get(io.ReadAll(response.Body))); !strings.Contains(reason, "stopping") {
			return fmt.Errorf("it says %q", reason)
		}
		return nil
	})

	// This stream outlasts the first server, so it must have gone to the second server.
	later := beginExchange(db)
	must.Equal(t, "a new connection", exchange(db, "hello"), "hello")
	must.Do(finishExchange(open))
	must.Equal(t, "exit status", first.Wait(t), 0)
	must.Do(finishExchange(later))
	must.Equal(t, "the deadline passed", strings.Contains(first.Log(), "still in use"), false)
}

func TestStoppingServerEndsAStreamThatNeverFinishes(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	first, _, _, open := startWithOpenStream(t)

	must.Equal(t, "exit status", first.Stop(t, syscall.SIGTERM), 0)
	must.Contain(t, first.Log(), "closing the links that are still in use")
	must.Fail(t, finishExchange(open), "", "the answer was")
}

func TestLastServerStopsWithoutAHandover(t *testing.T) {
	lab.Need(t, "etcd")
	t.Parallel()
	first, second, _, _ := startWithOpenStream(t)
	second.Stop(t, syscall.SIGTERM)
	first.Admin("get", "servers").Await(t, "stopped")

	standalone := lab.StartMuster(t)
	for _, m := range []*lab.Muster{first, standalone} {
		must.Equal(t, "exit status", m.Stop(t, syscall.SIGTERM), 0)
		must.Equal(t, "it waited for agents", strings.Contains(m.Log(), "handing the links over"), false)
	}
}
