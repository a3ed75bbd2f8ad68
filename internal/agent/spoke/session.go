package spoke

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/agent/tunnel"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/periodic"
)

// checkInterval is how often a session checks its Secrets and the cluster's version.
const checkInterval = 10 * time.Second

// session is one run of the agent, on the Secrets as they were when the session started. It is aborted as soon as
// another process turns out to have changed one of them.
type session struct {
	spoke  *Spoke
	config Config
	abort  context.CancelCauseFunc

	store     *stateStore
	output    *secretOutput
	heartbeat *heartbeat
}

// runSession runs the agent until it ends. It returns [errSecretChanged] if the session was aborted.
func runSession(ctx context.Context, spoke *Spoke, config Config) (agent.Result, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	s := &session{spoke: spoke, config: config, abort: abort}
	if err := s.prepare(ctx); err != nil {
		return agent.Result{}, err
	}
	if err := s.store.claimPendingRequest(); err != nil {
		return agent.Result{}, err
	}

	run := s.runAsService
	if config.Agent.Once {
		run = s.runOnce
	}
	result, err := run(ctx)

	if cause := context.Cause(ctx); errors.Is(cause, errSecretChanged) {
		return result, cause
	}
	return result, err
}

// prepare reads the Secrets, checks them against the configuration, and completes the configuration. It writes nothing,
// so a refusal leaves the Secrets as they were.
func (s *session) prepare(ctx context.Context) error {
	config := &s.config.Agent

	var err error
	s.store, err = openStateStore(ctx, s.spoke, config.Join.Name)
	if err != nil {
		return err
	}
	saved := s.store.loaded
	if err := s.config.Complete(config, saved); err != nil {
		return err
	}

	hub, err := newHubPins(ctx, *config, saved)
	if err != nil {
		return err
	}
	if err := s.store.checkBelongsTo(hub); err != nil {
		return err
	}
	s.output, err = openSecretOutput(ctx, s.spoke, hub, saved)
	if err != nil {
		return err
	}
	if err := chooseNames(&config.Join, saved, s.output.publishedNames(), s.spoke.nameFromUID()); err != nil {
		return err
	}

	write := s.writeFunc(ctx, hub.annotation(s.store.secret, s.output.credentials))
	s.heartbeat = newHeartbeat(s.output.credentials, s.store.serverNow, s.spoke.log)
	s.store.write = write
	s.output.write = write
	s.output.onPublished = s.heartbeat.credentialsPublished
	s.output.proxy = &hubProxy{ownIP: s.spoke.ownIP, forwards: s.config.Forwards}

	config.Store = s.store
	config.Output = s.output
	config.Machine.KubernetesVersion = s.spoke.kubernetesVersion
	return nil
}

// chooseNames sets the names that the cluster and its agent ask for.
//
// It prefers the names that are already in use, so that a cluster whose state was lost gets the same identity on the
// hub again. A cluster that joins under a new name also gets a new name for its agent.
func chooseNames(join *agent.JoinConfig, saved *state.State, published identity, defaultName string) error {
	join.AgentName = names.Random()
	if published.cluster != "" && (join.Name == "" || join.Name == published.cluster) {
		join.AgentName = published.agent
	}

	nameInUse := published.cluster
	if saved != nil {
		nameInUse = saved.Name
		// If the grant has given the member another name than --name, the flag no longer matters.
		if saved.Joined() && join.Name != saved.Member.Name {
			join.Name = ""
		}
	}
	join.Hostname = cmp.Or(nameInUse, defaultName)

	isInvited := join.Ticket != nil && join.Ticket.Name != ""
	if join.Hostname == "" && join.Name == "" && !isInvited {
		return invalid("the agent is forbidden to get namespace kube-system, whose UID gives the cluster its name").
			WithHint(rbacHint + ", or pass --name")
	}
	return nil
}

// writeFunc returns the function with which the store and the output write their Secrets during this session.
func (s *session) writeFunc(ctx context.Context, pin string) writeFunc {
	return func(target *secret, data secretData) (bool, error) {
		changed, err := target.write(ctx, data, pin)
		if errors.Is(err, errSecretChanged) {
			s.abort(err)
		}
		return changed, err
	}
}

func (s *session) runOnce(ctx context.Context) (agent.Result, error) {
	result, err := agent.Run(ctx, s.config.Agent)
	if err == nil {
		s.heartbeat.renewOnce(ctx)
	}
	return result, err
}

func (s *session) runAsService(ctx context.Context) (agent.Result, error) {
	config := s.config.Agent
	t, err := tunnel.Open(s.config.Forwards, s.config.Exposes, config.Network.Links, s.spoke.log)
	if err != nil {
		return agent.Result{}, err
	}
	defer t.Close()
	config.Network.Tunnel = t
	s.output.proxy.listen = t.Forward

	var jobs sync.WaitGroup
	defer jobs.Wait()
	defer s.abort(nil)
	checks := periodic.Job{Interval: checkInterval, FirstDelay: checkInterval, Do: s.checkCluster}
	jobs.Go(func() { checks.Run(ctx) })
	jobs.Go(func() { s.heartbeat.run(ctx) })

	return agent.Run(ctx, config)
}

// checkCluster notices an upgrade of Kubernetes, restores deleted Secrets, and aborts the session if another process
// has changed a Secret. Any other failure can wait for the next check.
func (s *session) checkCluster(ctx context.Context) error {
	s.spoke.refreshVersion(ctx)

	err := errors.Join(s.store.secret.check(ctx), s.output.check(ctx))
	if errors.Is(err, errSecretChanged) {
		s.abort(errSecretChanged)
	}
	return err
}
