package httpapi

import (
	"context"
	"io"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/throttle"
)

// AnyDownloader is the role of a route that needs no key, and that answers with [Call.SendDownload]. Such calls have a
// queue of their own, so they take no turn from a join or a renewal.
const AnyDownloader api.AdminRole = "(any downloader)"

// downloadChunk is the most that a download reads and sends at a time.
const downloadChunk = 32 << 10

// DownloadLimits bound the calls of routes with the role [AnyDownloader].
type DownloadLimits struct {
	// Lane limits the concurrent downloads. Each address is a party.
	Lane throttle.Lane
	// BytesPerSecond is shared by all downloads. It leaves CPU time and bandwidth for links and the webhook.
	BytesPerSecond int
	// Timeout limits a whole download, and StallTimeout the wait for a caller that has stopped reading.
	Timeout, StallTimeout time.Duration
}

// downloadLimiter enforces the [DownloadLimits].
type downloadLimiter struct {
	limits    DownloadLimits
	retry     time.Duration
	queue     *throttle.Queue
	bandwidth *rate.Limiter
}

func newDownloadLimiter(limits Limits) *downloadLimiter {
	return &downloadLimiter{
		limits:    limits.Downloads,
		retry:     limits.MaxWait,
		queue:     throttle.NewQueue(limits.MaxWait, 0, limits.Downloads.Lane),
		bandwidth: rate.NewLimiter(rate.Limit(limits.Downloads.BytesPerSecond), 8*downloadChunk),
	}
}

// downloadsKey is the context key of the limiter that has admitted a call.
type downloadsKey struct{}

// admit waits until the call may start its download.
func (d *downloadLimiter) admit(c *Call) (err error) {
	// The server would otherwise wait for the body before it answers, while the call holds its turn.
	if c.ContentLength != 0 {
		return api.Errorf(api.CodeInvalid, "a request for a download must have no body")
	}
	if c.turn, err = d.queue.Admit(c.Context(), 0, c.source()); err != nil {
		return api.Errorf(api.CodeUnavailable, "too many machines are downloading from the server").
			WithHint("try again in %s", d.retry).
			WithRetryAfter(d.retry)
	}

	c.conn.Exempt()
	c.Request = c.WithContext(context.WithValue(c.Context(), downloadsKey{}, d))
	return nil
}

// SendDownload is like [Call.SendFile], within the [DownloadLimits].
func (c *Call) SendDownload(file io.ReadSeeker) {
	c.Header.Del("Range") // net/http would read several ranges on a goroutine that can outlive the call.

	downloads := c.Context().Value(downloadsKey{}).(*downloadLimiter)
	deadline := time.Now().Add(downloads.limits.Timeout)
	c.SendFile(&pacedFile{ReadSeeker: file, call: c, downloads: downloads, deadline: deadline})
}

// pacedFile waits for bandwidth before each read, and sets the deadline for sending what it has read.
type pacedFile struct {
	io.ReadSeeker
	call      *Call
	downloads *downloadLimiter
	deadline  time.Time
}

func (f *pacedFile) Read(p []byte) (int, error) {
	p = p[:min(len(p), downloadChunk)]
	if err := f.downloads.bandwidth.WaitN(f.call.Context(), len(p)); err != nil {
		return 0, err
	}

	wait := min(f.downloads.limits.StallTimeout, time.Until(f.deadline))
	if err := f.call.SetWriteDeadline(time.Now().Add(wait)); err != nil {
		return 0, err
	}
	return f.ReadSeeker.Read(p)
}
