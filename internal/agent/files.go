package agent

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// write makes the output match s, with the fresh credentials by profile and,
// unless they are nil, these secrets. It notes in s what changed.
func (a *agent) write(s *state.State, fresh map[string]string, secrets api.Secrets) error {
	if secrets == nil {
		secrets = a.Output.Secrets()
	}
	content := output.Content{Member: s.Member.Name, Agent: s.Plan.Agent, Services: s.Plan.Services, Node: s.Plan.Node, Trust: s.Trust, Secrets: secrets, BootstrapToken: s.BootstrapToken}
	for _, profile := range s.Plan.Profiles {
		credential := fresh[profile.Name]
		if held, ok := s.Holding(profile.Name); ok && credential == "" {
			credential = a.intact(held)
		}
		content.Credentials = append(content.Credentials, output.Credential{Profile: profile, PEM: credential})
	}
	written, err := a.Output.Write(content, s.Files)
	if err != nil {
		return err
	}
	if a.lacks = written.Lacks; written.Stale != nil {
		a.warnOnce("keeping the last configuration: " + written.Stale.Error())
	}
	s.RestartDue = a.Restart != nil && (s.RestartDue || written.NeedsRestart)
	if s.Unannounced = union(s.Unannounced, written.Changed); a.OnChange == nil {
		s.Unannounced = nil
	}
	s.Files, a.changed = written.Files, union(a.changed, written.Changed)
	settle(s)
	return nil
}

// intact returns the held credential, or "" if the output has lost or changed it.
func (a *agent) intact(held state.Held) string {
	if credential := a.Output.Credential(held.Profile.Name); output.Digest(credential) == held.Digest {
		return credential
	}
	return ""
}

// hookError is a failure that leaves the certificates as they should be.
type hookError struct {
	what string
	err  error
}

func (e *hookError) Error() string {
	return "the files are in place, but " + e.what + ": " + e.err.Error()
}

// announce runs the hook and the restart, for the changes that each has not yet succeeded for.
func (a *agent) announce(ctx context.Context) error {
	if a.OnChange != nil && len(a.state.Unannounced) > 0 {
		if err := a.OnChange(ctx, a.state.Unannounced); err != nil {
			return &hookError{"--on-change failed", err}
		}
		if err := a.announced(func(s *state.State) { s.Unannounced = nil }); err != nil {
			return err
		}
	}
	if a.Restart == nil || !a.state.RestartDue {
		return nil
	}
	err := a.server.Turn(ctx, api.TurnRequest{})
	if err == nil {
		err = a.Restart(ctx, a.state.Plan.Node.Output)
	}
	if err != nil {
		return &hookError{"the kubelet is not restarted", err}
	}
	a.Log.Info("restarted the kubelet")
	_ = a.server.Turn(ctx, api.TurnRequest{Done: true}) // or the turn runs out by itself
	return a.announced(func(s *state.State) { s.RestartDue = false })
}

func (a *agent) announced(done func(*state.State)) error {
	next := *a.state
	done(&next)
	settle(&next)
	return a.commit(&next)
}

// settle notes what the machine's programs have, if that is what the files hold.
func settle(s *state.State) {
	if len(s.Unannounced) > 0 || s.RestartDue {
		return
	}
	s.Trusted, s.InUse = nil, nil
	for _, trust := range s.Trust {
		certs, _ := pki.ParseCerts(trust.Bundle) // it parsed when it came
		for _, cert := range certs {
			s.Trusted = append(s.Trusted, pki.KeypairID(cert))
		}
	}
	for _, held := range s.Held {
		s.InUse = union(s.InUse, []string{held.Certificate.Keypair})
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
