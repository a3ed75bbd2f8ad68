package agent

import (
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
)

// fileWriter renders a state into the [Output], and keeps track of the files that change.
type fileWriter struct {
	output   Output
	hooks    Hooks
	progress *progress

	// changed lists the files that have changed during this run.
	changed []string
	// missing is the last [output.Written.Missing]: why the node's program cannot use the output yet.
	missing error
}

// write makes the output match a state. It records in that state which files exist and which hooks are due, and leaves
// it to the caller to save the state.
//
// The state contains neither the issued credentials nor the secrets. The caller passes those that are new, and write
// reads the others back from the output. newCredentials holds PEM by the name of the profile. If secrets is nil, the
// output keeps the secrets that it has.
func (w *fileWriter) write(s *state.State, newCredentials map[string]string, secrets api.Secrets) error {
	if secrets == nil {
		secrets = w.output.Secrets()
	}
	content := output.Content{
		Member:         s.Member.Name,
		Agent:          s.Plan.Agent,
		Services:       s.Plan.Services,
		Node:           s.Plan.Node,
		Trust:          s.Trust,
		Secrets:        secrets,
		BootstrapToken: s.BootstrapToken,
	}
	for _, profile := range s.Plan.Profiles {
		credential := newCredentials[profile.Name]
		if held, ok := s.Holding(profile.Name); ok && credential == "" {
			credential = w.intactCredential(held)
		}
		content.Credentials = append(content.Credentials, output.Credential{Profile: profile, PEM: credential})
	}

	written, err := w.output.Write(content, s.Files)
	if err != nil {
		return err
	}
	w.missing = written.Missing
	if written.Stale != nil {
		w.progress.warnOnce("keeping the last configuration: " + written.Stale.Error())
	}

	s.Files = written.Files
	s.RestartDue = w.hooks.Restart != nil && (s.RestartDue || written.NeedsRestart)
	w.recordChanges(s, written.Changed)
	recordKeypairsInUse(s)
	return nil
}

// repair rewrites the files that have been changed or deleted, as far as that is possible without the server.
func (w *fileWriter) repair(s *state.State) error { return w.write(s, nil, nil) }

// recordChanges adds paths to the result of the run, and to the state's list for the OnChange hook.
func (w *fileWriter) recordChanges(s *state.State, paths []string) {
	w.changed = sortedUnion(w.changed, paths)

	if w.hooks.OnChange == nil {
		s.Unannounced = nil
		return
	}
	s.Unannounced = sortedUnion(s.Unannounced, paths)
}

// intactCredential returns the PEM of a held certificate and its key, or "" if the output has lost or changed it.
func (w *fileWriter) intactCredential(held state.Held) string {
	credential := w.output.Credential(held.Profile.Name)
	if output.Digest(credential) != held.Digest {
		return ""
	}
	return credential
}

func (w *fileWriter) hasSecrets() bool { return len(w.output.Secrets()) > 0 }

func (w *fileWriter) secretsDigest() string { return w.output.Secrets().Digest() }

func sortedUnion(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
