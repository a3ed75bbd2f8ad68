package spoke

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/agent/tunnel"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// Config is an agent's, without its home, output and tunnel.
type Config struct {
	agent.Config
	// Complete adds what depends on the saved state, which may be nil.
	Complete          func(*agent.Config, *state.State) error
	Forwards, Exposes []api.Service
}

var errTimeout = errors.New("the timeout passed")

// Run is [agent.Run] for the cluster. An agent that stays first waits to be
// elected; with Once it need not, since no write overtakes another's.
func (s *Spoke) Run(ctx context.Context, config Config) (result agent.Result, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var waiting error
	var mu sync.Mutex
	tellWaiting, tellReady := config.Waiting, config.Ready
	config.Waiting = func(reason string) {
		tellWaiting(reason)
		mu.Lock()
		defer mu.Unlock()
		if reason != "" {
			waiting = errors.New(reason)
		}
	}
	timeout := config.Timeout
	if config.Timeout = 0; timeout > 0 {
		timer := time.AfterFunc(timeout, func() { cancel(errTimeout) })
		defer timer.Stop()
		if !config.Once {
			config.Ready = func() { timer.Stop(); tellReady() }
		}
	}

	work := func(ctx context.Context) error {
		return s.retry(ctx, config, func() (err error) {
			result, err = s.runOnce(ctx, config)
			return err
		})
	}
	if err = s.retry(ctx, config, func() error { return s.inspect(ctx, !config.Once) }); err == nil && config.Once {
		err = work(ctx)
	} else if err == nil {
		err = s.lead(ctx, config, work)
	}
	if err != nil && errors.Is(context.Cause(ctx), errTimeout) {
		return result, &backoff.TimeoutError{After: timeout, Waiting: cmp.Or(waiting, errors.New("the muster server has not answered"))}
	}
	return result, err
}

// retry waits for the spoke's API server, as the agent does for muster.
func (s *Spoke) retry(ctx context.Context, config Config, try func() error) error {
	for pauses := (backoff.Backoff{}); ; {
		began, err := time.Now(), try()
		if time.Since(began) > beatEvery/2 && errors.Is(err, errChanged) {
			pauses = backoff.Backoff{} // it ran well until then
		}
		if ctx.Err() != nil && err != nil {
			return ctx.Err()
		} else if !errors.Is(err, errChanged) && !api.CodeOf(err).Temporary() {
			return err
		}
		s.log.Warn("waiting", "reason", err)
		config.Waiting(err.Error())
		select {
		case <-time.After(pauses.Next()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// run is the agent at work on the Secrets as it found them.
type run struct {
	*Spoke
	Config
	ctx context.Context
	end context.CancelCauseFunc
	pin api.Pin
	// tunnel is nil with Once. way is where it stands in for the hub's API server.
	tunnel *tunnel.Tunnel
	way    string
}

func (s *Spoke) runOnce(ctx context.Context, config Config) (result agent.Result, err error) {
	r := &run{Spoke: s, Config: config}
	r.ctx, r.end = context.WithCancelCause(ctx)
	defer r.end(nil)
	h, p, err := r.prepare()
	if err != nil {
		return result, err
	}
	// The writer of an unanswered request may not know that it was saved, and
	// must not save another in its place once this run has sent it.
	if h.loaded != nil && h.loaded.Pending != nil {
		if err := h.Save(h.loaded); err != nil {
			return result, err
		}
	}
	beat := &heartbeat{run: r, home: h, output: p}
	if r.Once {
		if result, err = agent.Run(r.ctx, r.Config.Config); err == nil {
			beat.once()
		}
	} else {
		if r.tunnel, err = tunnel.Open(r.Forwards, r.Exposes, r.Links, s.log); err != nil {
			return result, err
		}
		defer r.tunnel.Close()
		var beating sync.WaitGroup
		defer beating.Wait()
		defer r.end(nil)
		beating.Go(beat.keep)
		r.Tunnel = r.tunnel
		result, err = agent.Run(r.ctx, r.Config.Config)
	}
	if cause := context.Cause(r.ctx); errors.Is(cause, errChanged) {
		return result, cause
	}
	return result, err
}

// prepare reads the Secrets, and squares them with the flags. It writes nothing.
func (r *run) prepare() (*home, *published, error) {
	h, err := r.openHome(r.ctx, r.Name)
	if err != nil {
		return nil, nil, err
	}
	if err := r.Complete(&r.Config.Config, h.loaded); err != nil {
		return nil, nil, err
	}
	if r.Ticket != nil {
		r.pin = r.Ticket.Pin
	} else {
		r.pin = h.loaded.Pin
	}
	if h.joinedElsewhere(r.pin) {
		return nil, nil, invalid("%s belongs to another hub than the ticket's, which has the pin %s", h.secret, r.pin).
			WithHint("leave out the ticket; or, to join this hub, use another --namespace, or delete that Secret and %s; nothing was changed", api.HubSecret)
	} else if h.loaded != nil && h.loaded.Joined() && !h.loaded.SyncedAt.IsZero() && h.loaded.Plan.Role != api.RoleCluster {
		return nil, nil, invalid("%s has the state of a machine, not of a cluster", h.secret).WithHint("delete it; nothing was changed")
	}
	p, err := r.openOutput(r.ctx, h.loaded)
	if err != nil {
		return nil, nil, err
	}

	r.Home, r.Output, r.KubernetesVersion = h, p, r.kubernetesVersion
	cluster, agentName := p.names()
	if r.Agent = names.Random(); cluster != "" && cmp.Or(r.Name, cluster) == cluster {
		r.Agent = agentName
	}
	if h.loaded != nil {
		if cluster = h.loaded.Name; h.loaded.Joined() && r.Name != h.loaded.Member.Name {
			r.Name = "" // the grant has named it
		}
	}
	if r.Hostname = cmp.Or(cluster, r.derivedName()); r.Hostname == "" && r.Name == "" && r.Ticket.Name == "" {
		return nil, nil, invalid("the agent is forbidden to get namespace kube-system, from whose UID the cluster's name is made").WithHint(rbacHint + ", or pass --name")
	}
	return h, p, nil
}

func (s *Spoke) derivedName() string {
	if s.uid == "" {
		return ""
	}
	digits := strings.ReplaceAll(s.uid, "-", "")
	return "cluster-" + digits[:min(len(digits), 12)]
}

// joinedElsewhere reports whether the Secret has a member of another hub, under any name.
func (h *home) joinedElsewhere(pin api.Pin) bool {
	content, _ := h.secret.content()
	for _, key := range []string{stateKey, previousKey} {
		if s, err := state.Decode(content[key], ""); err == nil && s.Joined() && s.Pin != pin {
			return true
		}
	}
	return false
}
