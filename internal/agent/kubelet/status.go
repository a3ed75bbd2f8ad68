// Package kubelet looks at the kubelet of the machine that the agent runs on.
//
// A [Local] answers three questions: whether the kubelet is healthy (status.go), what it would put on a new Node
// (registration.go), and whether it needs a restart to serve a renewed certificate (serving.go). It changes nothing.
// Whatever needs systemd or the API server is passed in.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/muster-k8s/muster/internal/lib/kubeletconfig"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	defaultHealthzPort = "10248"
	healthzTimeout     = 5 * time.Second
	maxHealthzBytes    = 4096
)

// ErrNotChecked is the result of a check that does not apply to this machine.
var ErrNotChecked = errors.New("not checked")

// ErrStopped is the result of checking a service that someone has stopped, or that has not been started yet. A service
// that has crashed gives another error.
var ErrStopped = errors.New("the service kubelet is stopped")

// Service is the system service that runs the kubelet.
type Service interface {
	// Check returns an error unless the service is running.
	Check(context.Context) error
	// LastError returns the message with which the kubelet last exited since the given time, or "".
	LastError(ctx context.Context, since time.Time) string
	// Version returns the version of the installed kubelet, or nil if that cannot be found out.
	Version(context.Context) *version.Version
}

// Local is the kubelet of this machine. It is not safe for concurrent use.
type Local struct {
	// ConfigFile is the configuration that the agent writes.
	ConfigFile string
	// Base and Patch are the machine's own configuration and patch. Each may be empty.
	Base, Patch string
	// Root is put in front of the system's paths. Empty means "/".
	Root string

	// Service is nil if the agent does not manage the kubelet's service.
	Service Service
	// CheckNode returns an error unless the kubelet's Node is Ready. heartbeat is when the kubelet last renewed the
	// Node's Lease, or zero if that is not known.
	CheckNode func(context.Context) (heartbeat time.Time, err error)

	// hasAnswered is set once the health endpoint has answered.
	hasAnswered bool
}

// Status holds the result of each check: nil if it passed, [ErrNotChecked], or the reason why it failed.
type Status struct {
	Service, Healthz, Node error
	// Heartbeat is the time that [Local.CheckNode] has returned.
	Heartbeat time.Time
}

// Status runs all checks.
func (l *Local) Status(ctx context.Context) Status {
	status := Status{Service: l.checkService(ctx), Healthz: l.CheckHealthz(ctx)}
	status.Heartbeat, status.Node = l.CheckNode(ctx)
	return status
}

// WorseThan returns the reason why a check fails that passed before, or nil. A check that already failed before says
// nothing about a change. For example, a Node may be NotReady because the cluster has no pod network yet.
//
// A Node stays Ready for most of a minute after its kubelet has lost the API server. So the kubelet must also have
// renewed the Node's Lease since it was restarted.
func (s Status) WorseThan(before Status, restartedAt time.Time) error {
	if s.Node == nil && !before.Heartbeat.IsZero() && !s.Heartbeat.After(restartedAt) {
		s.Node = errors.New("the kubelet has not reached the API server since its restart")
	}

	regression := func(now, earlier error) error {
		if earlier != nil || errors.Is(now, ErrNotChecked) {
			return nil
		}
		return now
	}
	return cmp.Or(
		regression(s.Service, before.Service),
		regression(s.Healthz, before.Healthz),
		regression(s.Node, before.Node),
	)
}

// Problem returns the reason why the kubelet is unhealthy, or nil. It is cheap enough to call every few seconds.
func (l *Local) Problem(ctx context.Context) error {
	healthzErr := l.CheckHealthz(ctx)
	if healthzErr == nil {
		return nil
	}
	if err := l.checkService(ctx); err != nil && !errors.Is(err, ErrNotChecked) {
		return err
	}

	// If nothing has ever listened at the endpoint, a flag may have moved it, or the machine may run no kubelet.
	neverListened := errors.Is(healthzErr, syscall.ECONNREFUSED) && !l.hasAnswered
	if neverListened || errors.Is(healthzErr, ErrNotChecked) {
		return nil
	}
	return healthzErr
}

// LastError returns the message with which the kubelet last exited since the given time, or "".
func (l *Local) LastError(ctx context.Context, since time.Time) string {
	if l.Service == nil {
		return ""
	}
	return l.Service.LastError(ctx, since)
}

func (l *Local) checkService(ctx context.Context) error {
	if l.Service == nil {
		return ErrNotChecked
	}
	return l.Service.Check(ctx)
}

// CheckHealthz asks the kubelet's health endpoint. It returns [ErrNotChecked] if the configuration has no endpoint.
func (l *Local) CheckHealthz(ctx context.Context) error {
	config := readConfig(l.ConfigFile)
	if config == nil || config.Text("healthzPort") == "0" {
		return ErrNotChecked
	}
	host := dialHost(cmp.Or(config.Text("healthzBindAddress"), "127.0.0.1"))
	address := net.JoinHostPort(host, cmp.Or(config.Text("healthzPort"), defaultHealthzPort))

	ctx, cancel := context.WithTimeout(ctx, healthzTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return fmt.Errorf("the kubelet's health endpoint has no valid address: %w", err)
	}

	// This transport uses no proxy and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the kubelet does not answer at its health endpoint: %w", err)
	}
	defer response.Body.Close()
	l.hasAnswered = true

	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxHealthzBytes)) // The status alone is reason enough.
		return fmt.Errorf("the kubelet fails its health check: %s", strings.Join(strings.Fields(string(body)), " "))
	}
	return nil
}

// dialHost returns the host at which to reach a listener that is bound to the given address.
func dialHost(bound string) string {
	if ip := net.ParseIP(bound); ip != nil && ip.IsUnspecified() {
		return "127.0.0.1"
	}
	return bound
}

// readConfig returns nil for a file that cannot be read. The agent reports such a file when it builds on it.
func readConfig(path string) *kubeletconfig.Config {
	text, err := textfile.ReadFile(path, kubeletconfig.MaxBytes)
	if err != nil {
		return nil
	}
	config, _ := kubeletconfig.Parse(text)
	return config
}
