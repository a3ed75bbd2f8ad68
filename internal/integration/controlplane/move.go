package controlplane

import (
	"context"
)

// move is one step in bringing the found records under the token to. It
// returns nil once the first is there, and no other can join it without loss.
//
// A record is deleted only in a step whose listing shows all its files under the new token.
func (r Record) move(ctx context.Context, entries listing, found []opened, from, to Token) error {
	if found[0].passphrase != to.passphrase {
		return r.store(ctx, entries.at(r.Layout.format.key(to.passphrase)), to, r.carried(found[0], from, to))
	}
	target := found[0]
	for _, source := range found[1:] {
		switch merged, differing := target.contents.merge(r.carried(source, from, to)); {
		case differing != nil:
			continue
		case len(merged) > len(target.contents):
			return r.store(ctx, target.entry, to, merged)
		}
		return r.remove(ctx, source.entry)
	}
	return nil
}

// carried returns a record's contents as they are to be under the token to.
func (r Record) carried(o opened, from, to Token) contents {
	return o.contents.with(r.Layout, followToken(o.contents.bundle(r.Layout), from.passphrase, to.passphrase))
}

// store replaces e, unless it has changed, and ends the step.
func (r Record) store(ctx context.Context, e entry, t Token, c contents) error {
	value, err := r.encrypt(t.passphrase, c)
	if err != nil {
		return err
	}
	if _, err := r.put(ctx, e, value); err != nil {
		return err
	}
	return errLookAgain
}
