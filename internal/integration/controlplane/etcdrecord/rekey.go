package etcdrecord

import (
	"context"
)

// rekey makes one step towards having a single record that is encrypted under the current passphrase of newToken.
// found is the result of [Record.decryptAll], with that passphrase tried first.
//
// In k3s's format a new passphrase means a new key, so the record is first copied and then deleted. Another server may
// add a file to the old record in between. rekey therefore deletes an old record only in a step whose listing shows all
// its files in the new record. It keeps an old record that has a file with different content.
//
// rekey returns nil once the new record exists, and every old record has been either deleted or kept for that reason.
func (r Record) rekey(ctx context.Context, entries listing, found []decryptedRecord, oldToken, newToken Token) error {
	target := found[0]
	if target.passphrase != newToken.passphrase {
		newEntry := entries.at(r.format().key(newToken.passphrase))
		return r.store(ctx, newEntry, newToken, r.contentsForNewToken(target, oldToken, newToken))
	}

	for _, old := range found[1:] {
		merged, differing := target.contents.merge(r.contentsForNewToken(old, oldToken, newToken))
		if len(differing) > 0 {
			continue
		}
		if len(merged) > len(target.contents) {
			return r.store(ctx, target.entry, newToken, merged)
		}
		return r.remove(ctx, old.entry)
	}
	return nil
}

// contentsForNewToken returns the contents of a record as they must be stored under the new token.
func (r Record) contentsForNewToken(old decryptedRecord, oldToken, newToken Token) contents {
	passwd := passwdForNewToken(old.contents.bundle(r.Layout), oldToken.passphrase, newToken.passphrase)
	return old.contents.with(r.Layout, passwd)
}

// store encrypts the files and writes them to a key, unless the key has changed. It ends the step, so it returns
// [errListAgain] even on success.
func (r Record) store(ctx context.Context, listed entry, token Token, files contents) error {
	value, err := r.encrypt(token.passphrase, files)
	if err != nil {
		return err
	}
	if _, err := r.put(ctx, listed, value); err != nil {
		return err
	}
	return errListAgain
}
