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
)

// signingWait is how long a step of a rotation waits for a certificate that may be about to be signed.
const signingWait = 3 * time.Second

const signingFix = "see the server's log, and check that the server can use the root's key"

// NotReady implements [rotation.PinHolders]. It names this server if it has no certificate under the needed root.
func (r *Roots) NotReady(ctx context.Context, step rotation.RootStep) ([]rotation.Unready, error) {
	if err := r.Refresh(ctx); err != nil {
		return nil, err
	}

	ctx, stopWaiting := context.WithTimeout(ctx, signingWait)
	defer stopWaiting()
	r.Watch(ctx, func() {
		if slices.Contains(r.Ready(), step.Needed) {
			stopWaiting()
		}
	})

	if slices.Contains(r.Ready(), step.Needed) {
		return nil, nil
	}
	return []rotation.Unready{{
		Problem: "this server has no certificate under the pin " + step.Needed.String(),
		Fix:     signingFix,
		Holders: []rotation.Holder{{Name: r.config.ServerID}},
	}}, nil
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
