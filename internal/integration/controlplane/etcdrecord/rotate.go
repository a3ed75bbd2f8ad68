package etcdrecord

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// Rotation describes what [Record.RotateToken] did.
type Rotation struct {
	// Layout is the name of the layout.
	Layout string `json:"layout"`
	// Changed is false if an earlier run had already completed the rotation.
	Changed bool `json:"changed"`
}

// RotateToken encrypts the record under a new token. At every instant, at least one of the two tokens decrypts the
// record. If a call is interrupted, a second call completes the rotation.
func (r Record) RotateToken(ctx context.Context, oldToken, newToken Token) (Rotation, error) {
	result := Rotation{Layout: r.Layout.Name()}
	if oldToken.passphrase == newToken.passphrase {
		return result, invalid("the new token is the same as the old token").
			WithHint("generate a new token with `openssl rand -hex 32`")
	}
	r.warnIfShort(newToken)

	passphrases := slices.Concat([]string{newToken.passphrase}, oldToken.passphrases(), newToken.legacyPassphrases)
	err := r.runSteps(ctx, func(ctx context.Context, entries listing) error {
		if len(entries.records()) == 0 {
			return invalid("the datastore has no record of layout %s", r.Layout.Name()).
				WithHint("check --datastore and --layout; `muster controlplane sync` creates the record")
		}
		found, err := r.decryptAll(entries, passphrases)
		if err != nil {
			return err
		}

		// rekey returns nil only if it had nothing to write.
		if err := r.rekey(ctx, entries, found, oldToken, newToken); err != nil {
			result.Changed = true
			return err
		}

		if err := r.checkOldRecordIsGone(found, oldToken, newToken); err != nil {
			return err
		}
		r.warnOfOtherRecords(entries)
		return nil
	})
	return result, err
}

// checkOldRecordIsGone fails if [Record.rekey] had to keep a record of the old token, because it conflicts with the
// record of the new token.
func (r Record) checkOldRecordIsGone(found []decryptedRecord, oldToken, newToken Token) error {
	for _, kept := range found[1:] {
		if kept.passphrase == noPassphrase || !slices.Contains(oldToken.passphrases(), kept.passphrase) {
			continue
		}
		_, differing := found[0].contents.merge(r.contentsForNewToken(kept, oldToken, newToken))
		return invalid("each token opens a record of its own, and they differ in %s", display.ShortList(differing)).
			WithHint("on a server with the right files, run `muster controlplane sync --prefer disk` " +
				"with each token, then run this command again; both records were kept")
	}
	return nil
}
