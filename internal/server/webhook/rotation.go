package webhook

// This file names the API servers that a rotation of the root has left behind, for its steps and for `muster doctor`.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	rootsCheck = "webhook keys"
	updateFix  = "on each of those machines, run `muster kube setup --apply`, " +
		"or run `muster kube setup --out DIR` and restart the API server"
	deleteFix = "if no API server has a key any more, run `muster delete webhook-key NAME`"
)

// keyTrust is what the servers have seen of the API servers behind one key.
type keyTrust struct {
	// holder has a LastSeen unless the key is in use.
	holder rotation.Holder
	// isObserved is false if the key has not been used since the servers began to record roots.
	isObserved bool
	roots      []string
}

func (k keyTrust) trusts(pin api.Pin) bool { return slices.Contains(k.roots, kube.RootID(pin)) }

// trustsOtherThan reports whether the API server trusts a root that is not served.
func (k keyTrust) trustsOtherThan(pins api.Pins) bool {
	served := servedIDs(pins)
	return slices.ContainsFunc(k.roots, func(id string) bool { return !slices.Contains(served, id) })
}

func (k *Keys) allTrust(ctx context.Context) (all []keyTrust, err error) {
	err = k.ledger.View(ctx, func(tx *ledger.Tx) error {
		all = nil
		for id, record := range allowedKeys.Scan(tx, "") {
			all = append(all, keyTrust{
				holder:     record.holder(api.KeyID(id), tx.Now()),
				isObserved: len(record.Callers) > 0,
				roots:      record.trustedRoots(tx.Now()),
			})
		}
		return nil
	})
	return all, err
}

func (r *keyRecord) holder(key api.KeyID, now time.Time) rotation.Holder {
	holder := rotation.Holder{Name: key.Short()}
	if r.Host != "" {
		holder.Name += " (" + r.Host + ")"
	}

	switch {
	case r.LastUsedAt.IsZero():
		holder.LastSeen = r.AllowedAt
	case now.Sub(r.LastUsedAt) >= inUseFor:
		holder.LastSeen = r.LastUsedAt
	}
	return holder
}

// NotReady implements [rotation.PinHolders]. A key is ready once its API server has accepted a certificate under the
// root that will sign.
func (k *Keys) NotReady(ctx context.Context, step rotation.RootStep) ([]rotation.Unready, error) {
	keys, err := k.allTrust(ctx)
	if err != nil {
		return nil, err
	}

	inUse := rotation.Unready{
		Problem: "the API servers with these webhook keys do not trust the new root, " +
			"so they would stop enforcing revocation",
		Fix: updateFix,
	}
	idle := rotation.Unready{
		Problem: "these webhook keys are not in use, and no API server with them was seen to trust the new root",
		Fix:     updateFix + "; " + deleteFix,
	}
	stillTrusting := rotation.Unready{
		Problem:  "the API servers with these webhook keys trust the removed root until they are set up again",
		Fix:      updateFix,
		WarnOnly: true,
	}

	for _, key := range keys {
		switch {
		// Every file that has the staged root also has the signing root, so an abort breaks no API server.
		case key.trusts(step.Needed) || step.Step == api.RotateAbort:
			if key.trustsOtherThan(step.After) {
				stillTrusting.Holders = append(stillTrusting.Holders, key.holder)
			}
		case key.holder.LastSeen.IsZero():
			inUse.Holders = append(inUse.Holders, key.holder)
		default:
			idle.Holders = append(idle.Holders, key.holder)
		}
	}
	return []rotation.Unready{inUse, idle, stillTrusting}, nil
}

// Examine reports the API servers that do not trust exactly the roots that are served.
func (w *Webhook) Examine(ctx context.Context, exam *part.Exam) {
	keys, err := w.keys.allTrust(ctx)
	if err != nil {
		exam.Server.Fail(rootsCheck, err, "check the server's store")
		return
	}
	examineTrust(keys, w.config.Roots.Pins(), exam.Server)
}

func examineTrust(keys []keyTrust, pins api.Pins, found *findings.List) {
	var broken, behind, stale []string
	for _, key := range keys {
		missing := slices.DeleteFunc(slices.Clone(pins.Served), key.trusts)
		switch {
		case key.isObserved && len(missing) == len(pins.Served):
			broken = append(broken, key.holder.Name)
		case len(pins.Served) > 1 && len(missing) > 0:
			behind = append(behind, key.holder.Name)
		case key.trustsOtherThan(pins):
			stale = append(stale, key.holder.Name)
		}
	}

	const fix = updateFix + "; " + deleteFix
	if len(broken) > 0 {
		found.Fail(rootsCheck, errors.New("the API servers with these keys trust none of the server's roots, so they "+
			"cannot enforce revocation: "+display.ShortList(broken)), fix)
	}
	if len(behind) > 0 {
		found.Warn(rootsCheck, "the API servers with these keys were not seen to trust the new root: "+
			display.ShortList(behind), fix)
	}
	if len(stale) > 0 {
		found.Warn(rootsCheck, "the API servers with these keys still trust a root that was removed: "+
			display.ShortList(stale), fix)
	}
}
