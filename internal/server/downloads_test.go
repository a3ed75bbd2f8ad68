package server

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// ownBinaryPath returns the route of the server's own program, which is the test's.
func (r running) ownBinaryPath(t *testing.T) string {
	admin := must.Get(transport.NewClient([]string{r.address}, r.pin, r.adminKey()))
	defer admin.Close()

	list, err := transport.Call[api.List[api.Binary]](
		t.Context(), admin, http.MethodGet, api.PathBinaries, transport.Nothing{})
	must.Do(err)
	return api.PathDownload + "/" + list.Items[0].SHA256
}

// startDownload asks for a path without a client certificate, and reads only the header of the response.
func (r running) startDownload(t *testing.T, path string) *http.Response {
	conn := r.dialTLS(t, func(config *tls.Config) { config.Certificates = nil })
	must.Get(fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: muster\r\n\r\n", path))
	return must.Get(http.ReadResponse(bufio.NewReader(conn), nil))
}

func TestDownloadsAreLimitedAndTakeNoTurnFromJoins(t *testing.T) {
	r := start(t, limitedConfig(t, func(limits *httpapi.Limits) {
		limits.MaxWait = 50 * time.Millisecond
		limits.Lanes[httpapi.LaneNew].MaxRunning = 1
		limits.Downloads.Lane.MaxPerParty = 2
		limits.Downloads.StallTimeout = time.Hour
	}))
	path := r.ownBinaryPath(t)

	for range 2 {
		must.Equal(t, "status", r.startDownload(t, path).StatusCode, http.StatusOK)
	}
	refusal := r.send(t, nil, http.MethodGet, path, nil)

	must.Equal(t, "a third download", refusal.Code, api.CodeUnavailable)
	must.Equal(t, "a join", r.joinWith(t, r.machine(t).key, r.token(t)).Code, "")
}

func TestDownloaderThatStopsReadingLosesItsTurn(t *testing.T) {
	r := start(t, limitedConfig(t, func(limits *httpapi.Limits) {
		limits.MaxWait = time.Minute
		limits.Downloads.Lane.MaxRunning = 1
		limits.Downloads.StallTimeout = 100 * time.Millisecond
	}))
	path := r.ownBinaryPath(t)

	stalled := r.startDownload(t, path)

	must.Equal(t, "status of the next download", r.startDownload(t, path).StatusCode, http.StatusOK)
	_, err := io.Copy(io.Discard, stalled.Body)
	must.Equal(t, "the stalled download was cut off", err != nil, true)
}

func TestDownloadIsSlowedAndEndsAtItsDeadline(t *testing.T) {
	r := start(t, limitedConfig(t, func(limits *httpapi.Limits) {
		limits.Downloads.BytesPerSecond = 1 << 20
		limits.Downloads.Timeout = time.Second
	}))

	received, err := io.Copy(io.Discard, r.startDownload(t, r.ownBinaryPath(t)).Body)

	must.Equal(t, "the download was cut off", err != nil, true)
	must.Equal(t, "it got at most two seconds' worth", received <= 2<<20, true)
}

func TestDownloadRequestWithABodyIsRefused(t *testing.T) {
	r := start(t, newConfig(t))
	refusal := r.send(t, nil, http.MethodGet, r.ownBinaryPath(t), strings.NewReader("x"))
	must.Equal(t, "code", refusal.Code, api.CodeInvalid)
}

func TestBinaryDirThatCannotBeReadStopsTheStart(t *testing.T) {
	config := newConfig(t)
	config.BinaryDir = lab.WriteFile(t, t.TempDir()+"/file", "")

	_, err := Open(t.Context(), config)

	must.Fail(t, err, api.CodeInvalid, "--binary-dir")
}
