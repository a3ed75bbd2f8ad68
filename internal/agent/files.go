package agent

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/pki"
)

// write makes the output match s, with the fresh credentials by profile, and
// notes in s what changed.
func (a *agent) write(s *state.State, fresh map[string]string) error {
	content := output.Content{Member: s.Member.Name, Node: s.Plan.Node, Trust: s.Trust}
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
	if written.Stale != nil {
		a.warnOnce("keeping the last configuration: " + written.Stale.Error())
	}
	s.Files, a.changed = written.Files, union(a.changed, written.Changed)
	if a.OnChange != nil {
		s.Unannounced = union(s.Unannounced, written.Changed)
	}
	if a.OnChange == nil || len(s.Unannounced) == 0 {
		settle(s)
	}
	return nil
}

// intact returns the held credential, or "" if the output has lost or changed it.
func (a *agent) intact(held state.Held) string {
	if credential := a.Output.Credential(held.Profile.Name); output.Digest(credential) == held.Digest {
		return credential
	}
	return ""
}

// hookError is a failure of Config.OnChange.
type hookError struct{ err error }

func (e *hookError) Error() string {
	return "the files are in place, but --on-change failed: " + e.err.Error()
}

// announce runs the hook for the changes that it has not yet succeeded for.
func (a *agent) announce(ctx context.Context) error {
	if a.OnChange == nil || len(a.state.Unannounced) == 0 {
		return nil
	}
	if err := a.OnChange(ctx, a.state.Unannounced); err != nil {
		return &hookError{err}
	}
	next := *a.state
	settle(&next)
	return a.commit(&next)
}

// settle notes that the machine's programs have what the files hold.
func settle(s *state.State) {
	s.Unannounced, s.Trusted, s.InUse = nil, nil, nil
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
