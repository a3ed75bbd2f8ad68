package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

const (
	// kubeletCheckInterval is how often a running agent checks its kubelet.
	kubeletCheckInterval = 10 * time.Second
	// failuresToReport is how many checks in a row must fail. A kubelet that is only starting is not reported.
	failuresToReport = 3
	// reportRetryDelay is the pause after a report that could not be sent, unless a sync succeeds first.
	reportRetryDelay = time.Minute
	reportTimeout    = 10 * time.Second
)

// healthReporter keeps the server informed of what is wrong on the machine.
//
// A report has a route of its own and is not part of a sync, because an agent that cannot write its state cannot sync.
type healthReporter struct {
	config  Config
	state   *savedState
	conn    *connection
	files   *fileWriter
	rotator *keyRotator
	// checks ticks when the kubelet is to be checked. It is nil for an agent that has no kubelet.
	checks <-chan time.Time

	// onChangeErr is the last failure of [Hooks.OnChange].
	onChangeErr error
	// bundleErr is why the control-plane bundle could not be installed.
	bundleErr error
	// listenErr is the last failure of [NetworkConfig.Listeners].
	listenErr error
	// kubeletErr is why the kubelet is unhealthy, and kubeletFailures counts the checks in a row that have failed.
	kubeletErr      error
	kubeletFailures int

	// onServer is the report that the server has. It is nil before the first sync, and for a server that takes none.
	onServer  *api.Health
	hasSynced bool
	retryAt   time.Time
}

// synced records the report that a sync has shown the server to have.
func (h *healthReporter) synced(onServer *api.Health) {
	h.onServer = onServer
	h.hasSynced = true
	h.retryAt = time.Time{}
}

// serverTakesReports reports whether the server knows about health reports and rollouts.
func (h *healthReporter) serverTakesReports() bool { return h.onServer != nil }

// poll checks the kubelet, and sends a report if anything has changed.
func (h *healthReporter) poll(ctx context.Context) {
	defer h.conn.closeIdle()
	h.checkKubelet(ctx)
	h.send(ctx)
}

func (h *healthReporter) checkKubelet(ctx context.Context) {
	var problem error
	if local := h.config.Machine.Kubelet; local != nil && h.files.kubelet.Current != "" {
		problem = local.Problem(ctx)
	}
	if ctx.Err() != nil {
		return // The agent is stopping, and the check was cut short.
	}
	if problem == nil {
		if h.kubeletErr != nil {
			h.config.Log.Info("the kubelet is healthy again")
		}
		h.kubeletErr, h.kubeletFailures = nil, 0
		return
	}

	// The first reason is kept, so that a kubelet in a crash loop does not cause a new report at every check.
	h.kubeletFailures++
	if h.kubeletFailures == failuresToReport {
		h.kubeletErr = problem
		since := time.Now().Add(-(failuresToReport + 1) * kubeletCheckInterval)
		if message := h.config.Machine.Kubelet.LastError(ctx, since); message != "" {
			h.kubeletErr = fmt.Errorf("%w: %s", problem, message)
		}
		h.config.Log.Warn("the kubelet is unhealthy", "reason", h.kubeletErr)
	}
}

// send sends the current report, unless the server has it already. A failure is retried later.
func (h *healthReporter) send(ctx context.Context) {
	health := h.current()
	switch {
	case ctx.Err() != nil, h.state.Member.State != api.StateActive, time.Now().Before(h.retryAt):
		return
	case h.onServer != nil && reflect.DeepEqual(*h.onServer, health):
		return
	case h.onServer == nil && (h.hasSynced || len(health.Problems) == 0):
		return // Before the first sync, only a problem is worth a try, because it may be what prevents the sync.
	}

	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if err := h.conn.server.ReportHealth(ctx, health); err != nil {
		h.config.Log.LogAttrs(ctx, slog.LevelDebug, "cannot report the machine's health", slog.Any("error", err))
		h.retryAt = time.Now().Add(reportRetryDelay)
		return
	}
	h.onServer = &health
}

func (h *healthReporter) current() api.Health {
	var health api.Health
	add := func(check api.HealthCheck, prefix string, err error) {
		if err != nil {
			reason := reasonText(fmt.Errorf("%s%w", prefix, err))
			health.Problems = append(health.Problems, api.HealthProblem{Check: check, Reason: reason})
		}
	}

	add(api.HealthKubelet, "", h.kubeletErr)
	if rejected := h.state.Kubelet.Rejected; rejected != nil {
		failure := errors.New(rejected.Turn.Failure)
		add(api.HealthKubeletConfig, "the kubelet's new configuration was rolled back: ", failure)
	}
	add(api.HealthKubeletConfig, "the kubelet keeps its last configuration: ", h.files.stale)
	add(api.HealthFiles, "the agent cannot update its files: ", h.files.writeErr)
	add(api.HealthFiles, "", unwrittenError(h.state.Unwritten))
	add(api.HealthFiles, "the control plane's files are not installed: ", h.bundleErr)
	add(api.HealthFiles, "the agent cannot save its state: ", h.state.saveErr)
	add(api.HealthKeyRotation, "the agent cannot replace the member key: ", h.rotator.err)
	add(api.HealthListen, "", h.listenErr)
	add(api.HealthOnChange, "--on-change failed: ", h.onChangeErr)

	if file := h.files.kubelet; h.config.Hooks.Restart != nil && file.Current != "" {
		hasOwnProblem := h.kubeletErr != nil || h.files.stale != nil || h.state.Kubelet.OwnSettingsFailed
		health.Kubelet = &api.KubeletState{
			Revision:  h.state.Kubelet.Revision,
			OwnConfig: file.OwnConfig,
			CanTest:   !h.config.Once && !hasOwnProblem,
		}
	}
	return health
}

// reasonText returns an error as one line for the server: without secrets, and within [api.MaxReasonBytes].
func reasonText(err error) string {
	text := display.Printable(strings.Join(strings.Fields(display.Redact(err.Error())), " "))
	if len(text) > api.MaxReasonBytes {
		const ellipsis = "..."
		text = strings.ToValidUTF8(text[:api.MaxReasonBytes-len(ellipsis)], "") + ellipsis
	}
	return text
}
