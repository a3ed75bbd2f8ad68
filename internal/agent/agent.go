// Package agent is the loop that runs on a member: join once, then sync
// whenever something is due. Where its state lives, what its key is, and what
// it writes are all passed in.
package agent

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// Home is where the state lives. The agent is its only user.
type Home interface {
	// Load returns nil if nothing was ever saved.
	Load() (*state.State, error)
	// Save returns once the state is durable.
	Save(*state.State) error
}

// Keys makes member keys, and uses them by the handle that the state keeps.
type Keys interface {
	Generate() (handle string, err error)
	Open(handle string) (crypto.Signer, error)
	// Suits reports whether the key is kept where Generate would keep one.
	Suits(handle string) bool
}

// Output is where the member's programs find what it holds. [output.Dir] says
// what the methods do.
type Output interface {
	Credential(profile string) string
	Secrets() api.Secrets
	Write(content output.Content, before []state.File) (output.Written, error)
}

// Server is the agent's side of the protocol, for one member key.
type Server interface {
	Join(context.Context, api.JoinRequest) (*api.JoinResponse, error)
	Sync(context.Context, api.SyncRequest) (*api.SyncResponse, error)
	Offer(context.Context, api.OfferRequest) error
	Turn(context.Context, api.TurnRequest) error
	Bundle(context.Context, api.SyncProof) (*api.Bundle, error)
	// Link opens a link, which outlives ctx, to one of several servers, or
	// with the zero value to the only one.
	Link(context.Context, api.Server, api.SyncProof) (*link.Link, error)
	// Learn gives it more addresses to fall back on.
	Learn([]api.Server)
	// Reached returns the address that last led to the server, or "".
	Reached() string
	// Close drops idle connections. The server remains usable.
	Close()
}

// Config is what an agent works with.
type Config struct {
	Home   Home
	Keys   Keys
	Output Output
	// ControlPlaneDir is where a member of role controlplane puts its bundle.
	ControlPlaneDir string
	// Tunnel is nil for an agent that carries no services.
	Tunnel Tunnel
	// Links is given each link while it is up.
	Links *link.Holder

	// Ticket may be nil once there is state.
	Ticket *api.Ticket
	// Servers replace the ticket's addresses.
	Servers []string
	// Name is the one that the user gave, and Hostname stands in for it.
	Name, Hostname string
	Sources        evidence.Sources
	// Agent and KubernetesVersion are set for a cluster's agent: the name that it asks for itself, and its cluster's version.
	Agent             string
	KubernetesVersion func() string

	// Once ends the agent at its first success.
	Once bool
	// Timeout bounds the wait for that success. Zero is for ever, since a
	// machine that boots before its network or its server should still join.
	Timeout time.Duration

	// Ready is called once, when the output is first complete and current.
	Ready func()
	// Waiting is told what the agent waits for, and "" when it no longer does.
	Waiting func(reason string)
	// Linked, if set, is told now and then how a link runs, and nil when none is left.
	Linked func(*api.Link)
	// Saved, if set, is given the state at the start, and whenever it is saved.
	Saved func(state.State)
	// Stopped, if set, is called when the run ends, after which that state is no longer current.
	Stopped func()
	// OnChange is told which files changed, again and again until it succeeds.
	OnChange func(ctx context.Context, changed []string) error
	// Restart is called, in a turn that the server gives, once files have changed
	// that the kubelet reads only at its start. It too is repeated until it succeeds.
	Restart func(context.Context, api.Output) error

	Connect   func(addresses []string, pin api.Pin, key crypto.Signer) (Server, error)
	Addresses func() []netip.Addr
	// Now is this machine's clock, which may be wrong.
	Now func() time.Time
	Log *slog.Logger
}

// Result is what an agent had done when it ended.
type Result struct {
	Member api.Identity `json:"member"`
	// Changed is whether any file did, and Files says which.
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
	// SecretsDelayed says why the secrets are those of an earlier run, if any.
	SecretsDelayed string `json:"secretsDelayed,omitempty"`
}

// bootWait is how long an installed agent holds up a kubelet whose certificate has expired.
const bootWait = time.Minute

var errTimeout = errors.New("the timeout passed")

type agent struct {
	Config
	state  *state.State
	key    crypto.Signer
	server Server
	// addresses replace the saved ones only once they have worked.
	addresses []string

	// forgotten is set while the server does not know the key that the state says it took.
	forgotten bool
	// answered is set once a sync of this process has succeeded.
	answered bool
	// unconfirmed is set while the server waits to hear that a new CA is trusted, or that the join is complete.
	unconfirmed bool

	// run identifies this process. It is never saved, so that no copy of the disk has it.
	run string
	// proof is kept current for the goroutines that open links.
	proof atomic.Pointer[api.SyncProof]
	// reported are the addresses of the last pass.
	reported []netip.Addr
	// syncWithin is the last [api.SyncResponse.SyncWithin].
	syncWithin time.Duration

	// delayed and tokenDelayed say why the last sync brought no secrets, and no
	// bootstrap token. lacks says what keeps the output from being of use.
	delayed, tokenDelayed, lacks error
	// login is set if the agent is to read its secrets from Vault.
	login *api.VaultLogin

	nudges chan struct{}
	// keepers has what keeps a link up, by the ID of its server.
	keepers map[string]*keeper
	// reporting makes the calls of Config.Linked one at a time.
	reporting sync.Mutex

	ready bool
	// stopTimeout calls off Config.Timeout.
	stopTimeout func() bool
	// waiting is why the last try failed, or what this one is slow for.
	waiting error
	changed []string
	// warned holds the warnings that were logged, so that each is logged once.
	warned map[string]bool
}

// Run runs an agent until ctx ends, the server refuses it for good, or, with
// Once, its output is current.
func Run(ctx context.Context, config Config) (Result, error) {
	a := &agent{Config: config, run: names.Random(), nudges: make(chan struct{}, 1), keepers: map[string]*keeper{}, warned: map[string]bool{}, stopTimeout: func() bool { return false }}
	if err := a.start(); err != nil {
		return Result{}, err
	}
	a.showState()
	if a.Stopped != nil {
		defer a.Stopped()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if a.Timeout > 0 {
		a.stopTimeout = time.AfterFunc(a.Timeout, func() { cancel(errTimeout) }).Stop
	}
	defer a.stopTimeout()
	defer a.Waiting("")
	defer a.dropLinks()

	err := a.loop(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errTimeout) {
		if a.waiting == nil {
			a.waiting = fmt.Errorf("the muster server at %v has not answered", a.addresses)
		}
		err = &backoff.TimeoutError{After: a.Timeout, Waiting: a.waiting}
	}
	result := Result{Member: a.state.Member, Changed: len(a.changed) > 0, Files: append([]string{}, a.changed...)}
	if a.delayed != nil {
		result.SecretsDelayed = a.delayed.Error()
	}
	return result, err
}

func (a *agent) loop(ctx context.Context) error {
	if !a.Once {
		a.resume(ctx)
	}
	var retry backoff.Backoff
	for began := time.Now(); ; {
		err := a.pass(ctx)
		var pause time.Duration
		switch {
		case err == nil && a.Once:
			return nil
		case err == nil:
			retry, a.waiting, pause = backoff.Backoff{}, nil, a.untilNextSync()
			a.Waiting("")
		case ctx.Err() != nil:
			return ctx.Err()
		case a.isFinal(err):
			return err
		default:
			pause = a.pauseAfter(err, &retry)
			a.wait(err, slog.LevelWarn, slog.Duration("retry", pause.Round(100*time.Millisecond)))
		}
		// The kubelet that waits for this agent may be the one that runs the API
		// server, without which there is no renewal.
		if a.Restart != nil && !a.Once && len(a.state.Held) > 0 && time.Since(began) >= bootWait {
			a.signalReady()
		}
		if a.state.Joined() && (!a.Once || api.CodeOf(err) == api.CodePending) {
			a.holdLinks(ctx)
		}
		if err := a.rest(ctx, pause); err != nil {
			return err
		}
	}
}

// pass does all that is due: it joins if need be, syncs, and tells who needs to know.
func (a *agent) pass(ctx context.Context) error {
	defer func() { a.server.Close() }()
	if err := a.converge(ctx); err != nil {
		return err
	}
	if err := cmp.Or(a.openTunnel(ctx), a.readVault(ctx), a.missingToken(), a.fetchBundle(ctx)); err != nil {
		return err
	}
	// The hook may restart a service that waits for this agent, so it comes second.
	a.signalReady()
	if !a.Once {
		a.holdLinks(ctx)
	}
	err := a.announce(ctx)
	// The first of these syncs may bring secrets that were delayed, and only the second can then confirm them.
	for range 2 {
		if err == nil && a.unconfirmed {
			err = a.converge(ctx)
		}
	}
	if err != nil || a.Once {
		return err
	}
	return a.missingSecrets()
}

// isFinal reports whether trying again is pointless.
func (a *agent) isFinal(err error) bool {
	if _, hook := errors.AsType[*hookError](err); hook {
		return a.Once
	}
	switch code := api.CodeOf(err); {
	case code == "" || code.Temporary():
		return false
	case a.ready && !a.Once && !a.forgotten:
		// Whatever else it is, someone can mend it without touching the node.
		return code == api.CodeRevoked || code == api.CodeDenied || code == api.CodeReplaced || code == api.CodeReleased
	}
	return true
}

// resume signals ready at once if the last run's certificates are still good:
// a node must be able to boot while the server is away.
func (a *agent) resume(ctx context.Context) {
	if a.state.SyncedAt.IsZero() || a.state.Member.State == api.StateRevoked {
		return
	}
	if err := a.write(a.state, nil, nil); err != nil {
		a.Log.Warn("cannot check the files yet", "error", err)
	} else if err := a.openTunnel(ctx); err == nil && a.usable() && a.lacks == nil && !a.lacksBundle() { // the first pass reports what fails
		a.signalReady()
	}
}

func (a *agent) signalReady() {
	if !a.ready {
		a.ready = true
		if !a.Once {
			a.stopTimeout()
		}
		a.Log.Info("ready", "member", a.state.Member.Name)
		a.Ready()
	}
}

// wait says what the agent is waiting for.
func (a *agent) wait(reason error, level slog.Level, more ...slog.Attr) {
	if a.waiting != nil && a.waiting.Error() == reason.Error() && api.CodeOf(reason) == api.CodePending {
		return // this may take days
	}
	a.waiting = reason
	attrs := []slog.Attr{slog.String("reason", reason.Error())}
	if e, ok := errors.AsType[*api.Error](reason); ok && e.Hint != "" {
		attrs = append(attrs, slog.String("hint", e.Hint))
	}
	a.Log.LogAttrs(context.Background(), level, "waiting", append(attrs, more...)...)
	a.Waiting(reason.Error())
}

func (a *agent) warnOnce(warning string, args ...any) {
	if !a.warned[warning] {
		a.warned[warning] = true
		a.Log.Warn(warning, args...)
	}
}
