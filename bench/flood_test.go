package bench

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// BenchmarkFlood has unauthenticated clients at one address start requests that they never finish. It reports the
// server's peak memory, and how long a join from the same address then takes.
func BenchmarkFlood(b *testing.B) {
	post := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: m\r\nContent-Length: %d\r\n\r\n", api.PathJoin, api.MaxRequestBytes)
	for _, flood := range []struct {
		name, sends string
		conns       int
	}{
		{"silent", "", 16_000},
		{"headers", post, 16_000},
		{"bodies", post + strings.Repeat(" ", api.MaxRequestBytes-1), 4000},
	} {
		b.Run(flood.name, func(b *testing.B) {
			m := lab.StartMuster(b)
			m.Apply(b, "g", lab.Token)
			join := lab.Agent(b.TempDir(), "--once", "--name", "a", "--ticket-file", m.TicketFile(b, "g"))
			config := must.Get(transport.ClientConfig(m.Status(b).Pin, must.Get(pki.NewKey())))
			each(b, flood.conns, func(int) error {
				conn, err := net.Dial("tcp", m.Address)
				if err != nil {
					return err
				}
				b.Cleanup(func() { _ = conn.Close() })
				if flood.sends != "" {
					// The server may close the connection at any time, to make room for newer ones.
					_, _ = io.WriteString(tls.Client(conn, config), flood.sends)
				}
				return nil
			})
			began := time.Now()
			join.Run(b)
			b.ReportMetric(float64(time.Since(began).Milliseconds()), "join-ms")
			b.ReportMetric(mebibytes(m.Process, "VmHWM"), "peak-MiB")
		})
	}
}
