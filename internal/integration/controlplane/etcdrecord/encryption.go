package etcdrecord

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/seal"
)

// decryptedRecord is a listed record, together with the passphrase that decrypted it.
type decryptedRecord struct {
	entry
	passphrase string
	contents   contents
}

// decryptAll returns the records that the passphrases decrypt, in the order of the passphrases. It returns at least
// one record, or an error. A damaged record is an error only if no earlier passphrase has decrypted a record.
func (r Record) decryptAll(entries listing, passphrases []string) ([]decryptedRecord, error) {
	records := entries.records()

	var found []decryptedRecord
	for _, passphrase := range passphrases {
		listed := records.at(r.format().key(passphrase))
		alreadyFound := slices.ContainsFunc(found, func(d decryptedRecord) bool { return d.key == listed.key })
		if !listed.isRecord() || alreadyFound {
			continue
		}

		decrypted, err := r.decrypt(passphrase, listed.value)
		if err == nil {
			found = append(found, decryptedRecord{entry: listed, passphrase: passphrase, contents: decrypted})
		} else if !errors.Is(err, seal.ErrWrongToken) && len(found) == 0 {
			return nil, r.unreadableError(err)
		}
	}

	// Every token decrypts a record that has no passphrase. If there are other records, decrypting only that record
	// does not show that the token is right.
	onlyUnprotected := len(found) == 1 && found[0].passphrase == noPassphrase
	if len(found) == 0 || (onlyUnprotected && len(records) > 1) {
		return nil, invalid("the token is wrong: it opens no record under %s in the datastore", r.format().prefix()).
			WithHint("give the token that the other servers have now; nothing was changed")
	}
	return found, nil
}

func (r Record) decrypt(passphrase string, value []byte) (contents, error) {
	plaintext, err := r.format().decrypt(passphrase, value)
	if err != nil {
		return nil, err
	}
	return parseContents(plaintext)
}

func (r Record) encrypt(passphrase string, files contents) ([]byte, error) {
	plaintext, err := json.Marshal(files)
	if err != nil {
		return nil, err
	}
	return r.format().encrypt(passphrase, append(plaintext, '\n'))
}

// unreadableError names the record's prefix, and not its key. No message may show the key: in k3s's format it is a
// hash of the token, so it would let the reader test guesses of the token.
func (r Record) unreadableError(reason error) error {
	prefix := r.format().prefix()
	if errors.Is(reason, errNewerFormat) {
		return invalid("the record under %s in the datastore cannot be read: %v", prefix, reason).
			WithHint("upgrade muster; nothing was changed")
	}
	return invalid("the record under %s in the datastore is damaged: %v", prefix, reason).
		WithHint("restore it from a backup, or delete it and run `muster controlplane sync` " +
			"on a server that has the files; nothing was changed")
}
