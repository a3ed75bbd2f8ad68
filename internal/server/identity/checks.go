package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/server/replicas"
)

const (
	// signingWait is how long a step of a rotation waits for certificates that may be about to be signed.
	signingWait = 5 * time.Second
	signingPoll = 100 * time.Millisecond
)

const signingFix = "see the server's log, and check that the server can use the root's key"

// NotReady implements [rotation.PinHolders]. It names the running servers that have no certificate under the needed
// root. After retire, such a server could answer no client.
func (r *Roots) NotReady(ctx context.Context, step rotation.RootStep) ([]rotation.Unready, error) {
	if err := r.Refresh(ctx); err != nil {
		return nil, err
	}

	deadline := time.After(step.Patience(signingWait))
	for {
		servers, err := r.serversNotReady(ctx, step)
		if err != nil || len(servers) == 0 {
			return nil, err
		}
		select {
		case <-time.After(signingPoll):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-deadline:
			return []rotation.Unready{{
				Problem: "these servers have no certificate under the pin " + step.Needed.String(),
				Fix:     signingFix + "; if the server has just crashed, wait " + replicas.UnreachableAfter.String(),
				Holders: servers,
			}}, nil
		}
	}
}

func (r *Roots) serversNotReady(ctx context.Context, step rotation.RootStep) (servers []rotation.Holder, err error) {
	if !slices.Contains(r.Ready(), step.Needed) {
		servers = append(servers, rotation.Holder{Name: r.config.ServerID})
	}

	running, err := replicas.Running(ctx, r.config.Ledger)
	for _, other := range running {
		// A server of an earlier release reports no pins. It blocks every step but abort, whose root it serves.
		isOlder := other.StoreFormat == 0
		if other.ID != r.config.ServerID && !isOlder && !slices.Contains(other.Pins, step.Needed) {
			servers = append(servers, rotation.Holder{Name: other.ID})
		}
	}
	return servers, err
}

// CheckServing returns an error if the server cannot complete a handshake under any root.
func (r *Roots) CheckServing() error {
	if len(r.Ready()) == 0 {
		return errors.New("the server has no certificate under any of its roots; " + signingFix)
	}
	return nil
}

// Reporter is the part of a server that reports on its roots.
type Reporter struct {
	part.Base
	Roots *Roots
}

// AddStatus adds the pins.
func (r Reporter) AddStatus(_ context.Context, status *api.Status) {
	status.Pins = r.Roots.Pins()
	status.Pin = status.Pins.Signing
}

// Examine reports a root that the server cannot serve, and a rotation that has not been finished.
func (r Reporter) Examine(_ context.Context, exam *part.Exam) {
	ready := r.Roots.Ready()
	for _, root := range r.Roots.All() {
		switch {
		case !slices.Contains(ready, root.Pin()):
			err := fmt.Errorf("the server has no certificate under the %s root, with the pin %s",
				root.State, root.Pin())
			exam.Server.Fail("root", err, signingFix)
		case root.State == api.KeypairStaged:
			exam.Server.Warn("root", "a new root is staged, with the pin "+root.Pin().String(),
				"continue with `muster ca rotate promote root`, or cancel with `muster ca rotate abort root`")
		case root.State == api.KeypairPrevious:
			exam.Server.Warn("root", "members still trust the previous root, with the pin "+root.Pin().String(),
				"finish the rotation with `muster ca rotate retire root`")
		}
	}
}
