package transport

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func TestCallOnAPathThatFallsSilentEndsAndTheNextTakesANewConnection(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
	for _, partialAnswer := range []string{"", head[:20], head + "{"} {
		synctest.Test(t, func(t *testing.T) {
			c := must.Get(NewClient([]string{"a:1", "b:1"}, api.Pin{}, must.Get(pki.NewKey())))
			defer c.Close()
			// Pipes stand in for the dialling, so that the minute passes on synctest's clock.
			var dialled []string
			answers := []string{partialAnswer, head + "{}"}
			httpTransport := c.http.Transport.(*http.Transport)
			httpTransport.DialTLSContext = func(context.Context, string, string) (net.Conn, error) {
				near, far := net.Pipe()
				go answerOnce(far, answers[len(dialled)])
				c.reached = c.routes()[0]
				dialled = append(dialled, c.Reached())
				return near, nil
			}
			began := time.Now()
			_, err := Call[Nothing](t.Context(), c, http.MethodPost, "/", Nothing{})
			must.Fail(t, err, "", "the muster server")
			must.Equal(t, "the wait", time.Since(began), callTimeout)
			must.Get(Call[Nothing](t.Context(), c, http.MethodPost, "/", Nothing{}))
			must.Equal(t, "connections", len(dialled), 2)
			if !strings.HasPrefix(partialAnswer, head) {
				must.Equal(t, "the second address", dialled[1], "b:1")
			}
		})
	}
}

func answerOnce(conn net.Conn, answer string) {
	must.Get(io.ReadAll(must.Get(http.ReadRequest(bufio.NewReader(conn))).Body))
	must.Get(io.WriteString(conn, answer))
	_, _ = io.Copy(io.Discard, conn) // until the client gives up
}
