package secret

import (
	"bytes"
	"maps"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// values holds the sealed values, by [valueName]. Each value has its own record, because all the values of one owner
// may not fit in one record.
const values ledger.Table[[]byte] = "secrets/"

func valueName(o Owner, key string) string { return o.ID + "/" + key }

// sealLabel ties a sealed value to its record, so that the value does not open under another owner or key.
func sealLabel(o Owner, key string) string { return string(values) + valueName(o, key) }

// readStored returns the owner's values in the store. It fails if the values have moved to a remote.
func (k *Keeper) readStored(tx *ledger.Tx, o Owner) (api.Secrets, error) {
	secrets := api.Secrets{}
	idx := indexes.Get(tx, o.ID)
	if idx == nil {
		return secrets, nil
	}
	if idx.Remote {
		return nil, api.Errorf(api.CodeUnavailable,
			"the secrets of %s are in Vault, and this server has no --vault-addr", o)
	}

	for _, key := range idx.Keys {
		sealed := values.Get(tx, valueName(o, key))
		if sealed == nil {
			continue // another transaction deleted the value after the index was read
		}
		value, err := k.DataKey.Open(sealLabel(o, key), *sealed)
		if err != nil {
			return nil, err
		}
		secrets[key] = value
	}
	return secrets, nil
}

func (k *Keeper) editStored(tx *ledger.Tx, o Owner, edit func(api.Secrets) error) error {
	before, err := k.readStored(tx, o)
	if err != nil {
		return err
	}
	after := maps.Clone(before)
	if err := edit(after); err != nil {
		return err
	}
	k.writeStored(tx, o, before, after)
	return nil
}

// writeStored writes the values that differ between before and after. It always writes the index.
func (k *Keeper) writeStored(tx *ledger.Tx, o Owner, before, after api.Secrets) {
	for key := range before {
		if _, remains := after[key]; !remains {
			values.Delete(tx, valueName(o, key))
		}
	}
	for key, value := range after {
		if old, existed := before[key]; !existed || !bytes.Equal(old, value) {
			sealed := k.DataKey.Seal(sealLabel(o, key), value)
			values.Put(tx, valueName(o, key), &sealed)
		}
	}
	indexes.Put(tx, o.ID, &index{Owner: o, Keys: after.Keys()})
}

// deleteStored deletes every value that an index lists. It leaves the index itself.
func deleteStored(tx *ledger.Tx, idx *index) {
	for _, key := range idx.Keys {
		values.Delete(tx, valueName(idx.Owner, key))
	}
}
