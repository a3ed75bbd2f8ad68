package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

const (
	defaultRotationTimeout = 5 * time.Minute
	rotationPollInterval   = 250 * time.Millisecond
)

func newRotateMember(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "member NAME...",
		Short: "Replace the keys of members, without downtime",
		Long: `The member's agent replaces the member key, and the key of each certificate. A
connected agent does that at once, and any other agent at its next sync. The
member keeps its name, its ID, its secrets and its services.

Guide: docs/how-to/rotate-a-member-key.md`,
		Example: `# Ask for new keys on two members.
muster rotate member worker-1 worker-2

# Wait up to a minute until the keys are replaced.
muster rotate member worker-1 --wait --timeout 1m`,
		Args: cobra.MinimumNArgs(1),
	}
	wait := cmd.Flags().Bool("wait", false, "wait until each member has replaced its key and its certificates")
	timeout := duration(defaultRotationTimeout)
	cmd.Flags().Var(&timeout, "timeout", "how long to wait; implies --wait, and 0 means no limit")

	return a.command(cmd, func(in invocation) error {
		var requested []string
		err := in.forEachMember(in.args, "asked to rotate its key", func(name string) (*api.Outcome, error) {
			outcome, err := in.client.MemberKeys.Rotate(in.ctx, api.MemberRotationRequest{Name: name})
			if err == nil {
				requested = append(requested, name)
			}
			return outcome, err
		})

		if *wait || cmd.Flags().Changed("timeout") {
			return errors.Join(err, in.awaitRotations(requested, timeout))
		}
		if len(requested) > 0 {
			in.note("To see the progress, run `muster describe member %s`.", requested[0])
		}
		return err
	})
}

// awaitRotations waits until the rotation of each member is complete, or cannot complete.
func (in invocation) awaitRotations(names []string, timeout duration) error {
	ctx, cancel := withTimeoutFlag(in.ctx, timeout)
	defer cancel()

	var results, unfinished []error
	for _, name := range names {
		isOver, err := in.awaitRotation(ctx, name)
		if isOver {
			results = append(results, err)
		} else {
			unfinished = append(unfinished, err)
		}
	}
	if slices.Contains(results, nil) {
		in.note("Compare each fingerprint with `muster agent status` on the machine. " +
			"If they match, run `muster approve NAME --fingerprint FINGERPRINT`.")
	}
	if unfinished != nil {
		timedOut := &backoff.TimeoutError{After: time.Duration(timeout), Waiting: errors.Join(unfinished...)}
		results = append(results, timedOut)
	}
	return errors.Join(results...)
}

// awaitRotation asks about the member at least once, even if the deadline has passed. If isOver is false, the error
// says what the rotation is waiting for.
func (in invocation) awaitRotation(deadline context.Context, name string) (isOver bool, err error) {
	for {
		isOver, err = in.checkRotation(name)
		if isOver {
			return true, err
		}

		select {
		case <-time.After(rotationPollInterval):
		case <-deadline.Done():
			return false, err
		}
	}
}

func (in invocation) checkRotation(name string) (isOver bool, err error) {
	m, err := in.client.Member(in.ctx, name)
	switch {
	case err != nil:
		return isPermanent(err), err
	case m.State == api.StateLocked:
		return true, api.Errorf(api.CodeLocked, "member %s was locked during the rotation, because %s", name, m.Reason).
			WithHint("see docs/how-to/unlock-a-member.md")
	case m.KeyRotation == nil:
		return true, api.Errorf(api.CodeBlocked,
			"member %s was revoked, replaced or unlocked during the rotation", name)
	case m.KeyRotation.Stage != api.KeyRotationComplete:
		return false, fmt.Errorf("member %s: %s", name, describe.KeyRotation(*m))
	}

	in.note("member/%s has a new key, with fingerprint %s.", name, m.Fingerprint)
	return true, nil
}
