package bench

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The long path carries pathRate bytes a second, with a round trip of pathDelay.
const (
	pathRate  = 500e6 / 8
	pathDelay = 50 * time.Millisecond
)

// oneStream compares the throughput of one stream over a link with that of a plain TLS proxy.
func (r *run) oneStream(t testing.TB) {
	source := serve(t, func(conn net.Conn) {
		block := make([]byte, 128<<10)
		for {
			if _, err := conn.Write(block); err != nil {
				return
			}
		}
	})
	m := lab.StartMuster(t, "--service", "source="+source)
	m.Apply(t, "g", lab.Token, "services: [source]")
	file, _ := serving(t)
	far := "127.0.0.1:" + lab.FreePort(t)
	startRole(t, "proxy", far, source, file)

	for i, path := range []struct {
		name string
		to   func(address string) string
	}{
		{"on loopback", func(address string) string { return address }},
		{"at 500 Mbit/s and 50 ms", func(address string) string {
			return serve(t, func(conn net.Conn) { overLongPath(conn, address) })
		}},
	} {
		name, viaLink, viaProxy := fmt.Sprint("n", i), "127.0.0.1:"+lab.FreePort(t), "127.0.0.1:"+lab.FreePort(t)
		lab.Agent(t.TempDir(), "--name", name, "--ticket-file", m.TicketFile(t, "g"),
			"--server", path.to(m.Address), "--forward", "source="+viaLink).Start(t)
		m.AwaitMember(t, name, "linked", func(a api.Member) bool { return a.Link != nil && a.Link.RoundTripMs > 0 })
		startRole(t, "proxy", viaProxy, path.to(far))
		ours, plain := r.download(viaLink), r.download(viaProxy)
		r.note("one stream over a link, "+path.name, "%.0f MB/s, which is %.0f%% of a plain TLS proxy's %.0f",
			ours, 100*ours/plain, plain)
	}
}

// download returns the rate in megabytes a second. The measured time includes the start of the stream.
func (r *run) download(address string) float64 {
	conn := must.Get(net.Dial("tcp", address))
	defer conn.Close()
	must.Do(conn.SetDeadline(time.Now().Add(r.stream)))
	total, buffer := 0, make([]byte, 256<<10)
	for {
		n, err := conn.Read(buffer)
		total += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return float64(total) / 1e6 / r.stream.Seconds()
		}
		must.Do(err)
	}
}

func serve(t testing.TB, handle func(net.Conn)) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { must.Do(listener.Close()) })
	go link.EachConn(listener, func(conn net.Conn) error {
		handle(conn)
		return nil
	}, func(error) {})
	return listener.Addr().String()
}

// overLongPath forwards a connection over a simulated long path, which delays data and loses none. It stands in for
// netem, which the kernel may lack.
func overLongPath(near net.Conn, address string) {
	far := must.Get(net.Dial("tcp", address))
	defer far.Close()
	go delay(far, near)
	delay(near, far)
}

// delay copies one direction of a connection at pathRate, and delivers each packet half a round trip later.
func delay(to, from net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	flight := make(chan packet, 4096)
	defer close(flight)
	go func() {
		defer to.Close()
		for p := range flight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // The other direction notices a closed connection.
		}
	}()

	// free is the time at which the path will have sent everything that it has been given.
	free, buffer := time.Now(), make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if now := time.Now(); free.Before(now) {
			free = now
		}
		free = free.Add(time.Duration(float64(n) / pathRate * float64(time.Second)))
		flight <- packet{bytes.Clone(buffer[:n]), free.Add(pathDelay / 2)}
		time.Sleep(time.Until(free) - 10*time.Millisecond) // The bottleneck queues at most 10 ms of data.
	}
}

// serveProxy is one half of a plain TLS proxy. Its arguments are the address to listen on and the address to dial.
// With a certificate file as third argument, it accepts TLS and dials plain TCP. Without one, it does the opposite.
func serveProxy(args []string) {
	var listener net.Listener
	dial := func() (net.Conn, error) {
		return net.Dial("tcp", args[1]) //nolint:gosec // The benchmark passes an address of its own.
	}
	if len(args) > 2 {
		listener = listenTLS(args[0], args[2])
	} else {
		listener = must.Get(net.Listen("tcp", args[0]))
		dial = func() (net.Conn, error) {
			return tls.Dial("tcp", args[1], &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // Only speed matters.
		}
	}
	fmt.Println("ready")
	link.EachConn(listener, func(near net.Conn) error {
		far := must.Get(dial())
		defer far.Close()
		_, err := io.Copy(near, far)
		return err
	}, func(error) {})
}
