package bench

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// clients is how many clients run at the same time.
const clients = 64

// each calls f for each number below n, with as many calls at a time as there are clients.
func each(t testing.TB, n int, f func(i int) error) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(clients)
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
}

// joins are prepared joins. Their keys are generated before the clock starts.
type joins []func() error

func prepare(t testing.TB, n int, one func(i int) (join func() error)) joins {
	all := make(joins, n)
	each(t, n, func(i int) error {
		all[i] = one(i)
		return nil
	})
	return all
}

// burst runs all the joins. It measures the time that they take, and the CPU time of the given processes.
func (all joins) burst(t testing.TB, system string, processes ...*lab.Process) joinRate {
	t.Helper()
	cpu, began, n := cpuOf(processes...), time.Now(), len(all)
	each(t, n, func(i int) error { return all[i]() })
	return joinRate{system: system, joins: n, took: time.Since(began), cpu: cpuOf(processes...) - cpu}
}

// cpuOf returns the user and system time that the processes have had.
func cpuOf(processes ...*lab.Process) (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, p := range processes {
		stat := string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))))
		for _, field := range strings.Fields(stat[strings.LastIndex(stat, ")"):])[12:14] {
			total += time.Duration(must.Get(strconv.Atoi(field))) * tick
		}
	}
	return total
}

// mebibytes returns one of the sizes in a process's status, such as VmRSS.
func mebibytes(p *lab.Process, size string) float64 {
	_, rest, _ := strings.Cut(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID())))), size+":")
	return must.Get(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}

// machine is what a join needs, whatever the system.
type machine struct {
	name, jwt string
	// csrs are for the kubelet's client and serving certificates.
	csrs []api.CSR
}

func newMachine(id *issuer.Issuer, name string) machine {
	m := machine{name: name}
	if id != nil {
		m.jwt = id.JWT(issuer.Claims{"sub": name, "pool": "workers", "iat": time.Now().Unix()})
	}
	client := api.Profile{
		Name: api.ProfileKubelet, CommonName: api.NodeUserPrefix + name, Groups: []string{api.NodeGroup},
	}
	serving := client
	serving.Name, serving.DNSNames = api.ProfileKubeletServer, []string{name}
	for _, p := range []api.Profile{client, serving} {
		m.csrs = append(m.csrs, api.CSR{Profile: p.Name, DER: must.Get(pki.NewCSR(p, must.Get(pki.NewKey())))})
	}
	return m
}

// session is one new TLS connection. Like a [bufio.Writer], it keeps its first error and then does nothing more.
type session struct {
	conn   *tls.Conn
	reader *bufio.Reader
	header http.Header
	err    error
}

func dial(address string, config *tls.Config) *session {
	s := &session{header: http.Header{"Content-Type": {"application/json"}}}
	s.conn, s.err = tls.Dial("tcp", address, config)
	if s.err == nil {
		s.reader = bufio.NewReader(s.conn)
		s.err = s.conn.SetDeadline(time.Now().Add(lab.Timeout))
	}
	return s
}

// open sends a request, and returns the body of the response.
func (s *session) open(method, path string, body []byte) io.Reader {
	if s.err != nil {
		return http.NoBody
	}

	request := must.Get(http.NewRequest(method, "https://server"+path, bytes.NewReader(body)))
	request.Header = s.header
	if s.err = request.Write(s.conn); s.err != nil {
		return http.NoBody
	}

	response, err := http.ReadResponse(s.reader, request)
	if err != nil {
		s.err = err
		return http.NoBody
	}
	if response.StatusCode >= 300 {
		s.err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, must.Get(io.ReadAll(response.Body)))
	}
	return response.Body
}

// call sends a request and returns the response, which must contain want at least the given number of times.
func (s *session) call(method, path string, body []byte, want string, times int) []byte {
	answer, err := io.ReadAll(s.open(method, path, body))
	if s.err == nil && (err != nil || want != "" && bytes.Count(answer, []byte(want)) < times) {
		s.err = fmt.Errorf("%s %s: no %s in %s: %w", method, path, want, answer, err)
	}
	return answer
}

func (s *session) close() error {
	if s.conn != nil {
		_ = s.conn.Close() // every answer has been read
	}
	return s.err
}

func toJSON[T any](value T) []byte { return must.Get(json.Marshal(value)) }
