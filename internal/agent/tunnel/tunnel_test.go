package tunnel

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const anyPort = "127.0.0.1:0"

// linkPair returns both ends of a new link.
func linkPair(t *testing.T) (agentEnd, serverEnd *link.Link) {
	agentConn, serverConn := net.Pipe()
	served := make(chan *link.Link)
	go func() { served <- must.Get(link.Serve(serverConn, false)) }()
	agentEnd = must.Get(link.Open(agentConn))
	serverEnd = <-served
	t.Cleanup(agentEnd.Close)
	t.Cleanup(serverEnd.Close)
	return agentEnd, serverEnd
}

// openTunnel returns a tunnel and the server's end of its link. The server answers each stream with the name of the
// requested service and a space, and then echoes what it receives.
func openTunnel(t *testing.T, forwards, exposes []api.Service) (*Tunnel, *link.Link) {
	agentEnd, serverEnd := linkPair(t)
	go serverEnd.Accept(link.MaxStreams, func(service string) (func(*link.Stream), error) {
		return func(stream *link.Stream) { greetAndEcho(stream, service) }, nil
	})

	links := new(link.Set)
	t.Cleanup(links.Add(agentEnd))
	tunnel := must.Get(Open(forwards, exposes, links, slog.New(slog.DiscardHandler)))
	t.Cleanup(tunnel.Close)
	go tunnel.Serve(t.Context(), agentEnd)
	return tunnel, serverEnd
}

func greetAndEcho(conn io.ReadWriteCloser, name string) {
	defer conn.Close()
	fmt.Fprint(conn, name+" ")
	_, _ = io.Copy(conn, conn)
}

// startService starts a local service that behaves like those of the server, and returns its address.
func startService(t *testing.T, name string) string {
	listener := must.Get(net.Listen("tcp", anyPort))
	t.Cleanup(func() { _ = listener.Close() })

	go link.EachConn(listener, func(conn net.Conn) error {
		greetAndEcho(conn, name)
		return nil
	}, func(error) {})
	return listener.Addr().String()
}

func dial(t *testing.T, address string) net.Conn {
	conn := must.Get(net.Dial("tcp", address))
	t.Cleanup(func() { _ = conn.Close() })
	must.Do(conn.SetDeadline(time.Now().Add(lab.Timeout)))
	return conn
}

// mustReach checks that a new connection leads to the named service, and carries data in both directions.
func mustReach(t *testing.T, conn io.ReadWriter, service string) {
	t.Helper()
	var greeting string
	must.Get(fmt.Fscan(conn, &greeting))
	must.Equal(t, "service", greeting, service)
	mustEcho(t, conn)
}

func mustEcho(t *testing.T, conn io.ReadWriter) {
	t.Helper()
	must.Get(io.WriteString(conn, "ping "))
	var echo string
	must.Get(fmt.Fscan(conn, &echo))
	must.Equal(t, "echo", echo, "ping")
}

// isFree reports whether nothing listens on an address.
func isFree(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func reservedAddress(t *testing.T) string { return "127.0.0.1:" + lab.FreePort(t) }

func TestForwardLeadsToTheServersServiceUntilTheTunnelCloses(t *testing.T) {
	address := reservedAddress(t)
	tunnel, _ := openTunnel(t, []api.Service{{Name: "registry", Address: address}}, nil)
	mustReach(t, dial(t, address), "registry")

	tunnel.Close()
	must.Equal(t, "the port is free", isFree(address), true)
}

func TestOpenThatFailsLeavesNoListener(t *testing.T) {
	first := reservedAddress(t)
	forwards := []api.Service{{Name: "a", Address: first}, {Name: "b", Address: startService(t, "other")}}

	_, err := Open(forwards, nil, new(link.Set), slog.New(slog.DiscardHandler))
	must.Fail(t, err, "", "--forward")
	must.Equal(t, "the first port is free", isFree(first), true)
}

func TestServerReachesAnExposedServiceByNameOrByPort(t *testing.T) {
	web, db := startService(t, "web"), startService(t, "db")
	_, server := openTunnel(t, nil, []api.Service{{Name: "web", Address: web}, {Name: "db", Address: db}})
	_, dbPort, _ := net.SplitHostPort(db)

	mustReach(t, must.Get(server.Dial("web")), "web")
	mustReach(t, must.Get(server.Dial(":"+dbPort)), "db")
}

func TestServerCannotReachWhatIsNotExposed(t *testing.T) {
	web, private := startService(t, "web"), startService(t, "private")
	_, server := openTunnel(t, nil, []api.Service{{Name: "web", Address: web}})
	_, privatePort, _ := net.SplitHostPort(private)
	_, webPort, _ := net.SplitHostPort(web)

	for _, service := range []string{"private", private, ":" + privatePort, web, webPort} {
		_, err := server.Dial(service)
		must.Fail(t, err, api.CodeForbidden, "does not expose")
	}
}

func TestKubeletIsExposedOnlyWhileThePlanHasItsProfile(t *testing.T) {
	tunnel, _ := openTunnel(t, nil, nil)
	services := []string{api.ServiceKubelet, ":10250"}

	must.Get(tunnel.Apply(t.Context(), api.Plan{Profiles: []api.Profile{{Name: api.ProfileKubelet}}}, ""))
	for _, service := range services {
		must.Equal(t, "address of "+service, must.Get(tunnel.exposedAddress(service)), "127.0.0.1:10250")
	}

	must.Get(tunnel.Apply(t.Context(), api.Plan{}, ""))
	for _, service := range services {
		_, err := tunnel.exposedAddress(service)
		must.Fail(t, err, api.CodeForbidden)
	}
}

func TestExposeFlagReplacesTheKubeletsDefaultAddress(t *testing.T) {
	tunnel, _ := openTunnel(t, nil, []api.Service{{Name: api.ServiceKubelet, Address: "127.0.0.2:1"}})
	must.Get(tunnel.Apply(t.Context(), api.Plan{Profiles: []api.Profile{{Name: api.ProfileKubelet}}}, ""))

	must.Equal(t, "address", must.Get(tunnel.exposedAddress(":10250")), "127.0.0.2:1")
}

func TestForwardThatTheGrantDoesNotAllowGetsAWarning(t *testing.T) {
	forwards := []api.Service{{Name: "allowed", Address: anyPort}, {Name: "typo", Address: anyPort}}
	tunnel, _ := openTunnel(t, forwards, nil)

	warnings := must.Get(tunnel.Apply(t.Context(), api.Plan{Services: []string{"allowed"}}, ""))
	must.Equal(t, "warnings", len(warnings), 1)
	must.Contain(t, warnings[0], "--forward typo")
}
