package controlplane

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// Rotation is what [Record.RotateToken] did.
type Rotation struct {
	Layout string `json:"layout"`
	// Changed is false if an earlier run had left nothing to do.
	Changed bool `json:"changed"`
}

// RotateToken puts the record under a new token. At each instant one of the
// two opens it, and a second call finishes one that was interrupted.
func (r Record) RotateToken(ctx context.Context, from, to Token) (Rotation, error) {
	result := Rotation{Layout: r.Layout.name}
	if from.passphrase == to.passphrase {
		return result, invalid("the new token is the same as the old").WithHint("make one with `openssl rand -hex 32`")
	}
	r.warnIfShort(to)
	err := r.run(ctx, func(ctx context.Context, entries listing) error {
		if !slices.ContainsFunc(entries, entry.isRecord) {
			return invalid("the datastore has no record of layout %s", r.Layout.name).
				WithHint("check --datastore and --layout; `muster controlplane sync` makes the record")
		}
		found, err := r.open(entries, slices.Concat([]string{to.passphrase}, from.passphrases(), to.older))
		if err != nil {
			return err
		}
		if err := r.move(ctx, entries, found, from, to); err != nil {
			result.Changed = true
			return err
		}
		for _, left := range found[1:] {
			if left.passphrase != noPassphrase && slices.Contains(from.passphrases(), left.passphrase) {
				_, differing := found[0].contents.merge(r.carried(left, from, to))
				return invalid("each token opens a record of its own, and they differ in %s", display.Some(differing)).
					WithHint("on a server with the right files, run `muster controlplane sync --prefer disk` with each token, then this again; both records were kept")
			}
		}
		r.warnOfOthers(entries)
		return nil
	})
	return result, err
}
