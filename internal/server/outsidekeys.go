package server

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/server/optional"
	"github.com/muster-k8s/muster/internal/server/part"
)

// OutsideKeys returns the opener for keys in Vault and in PKCS #11 tokens, for a command that starts no server. It
// contacts nobody. The caller must close the opener.
func (c Config) OutsideKeys() (*outsidekey.Opener, error) {
	_, keys, err := c.loadVaultAndKeys()
	return keys, err
}

// loadVaultAndKeys reads the files of the --vault-* flags and of --pkcs11-pin-file. The connection to Vault is nil
// without --vault-addr.
func (c Config) loadVaultAndKeys() (connection *vault.Vault, keys *outsidekey.Opener, err error) {
	config := outsidekey.Config{PINFile: c.PKCS11PINFile}
	if c.Vault != (vault.Config{}) {
		if connection, err = vault.Load(c.Vault, c.Log); err != nil {
			return nil, nil, api.Errorf(api.CodeInvalid, "%v", err)
		}
		config.Vault = connection.Client()
	}

	if c.VaultKeysOnly && connection == nil {
		return nil, nil, api.Errorf(api.CodeInvalid, "--vault-keys-only needs --vault-addr")
	}

	keys, err = outsidekey.New(config)
	return connection, keys, err
}

// openCAKey tests the key in --kube-ca-key, if that is a URI. If the key cannot sign, a server may still be able to
// start, which package keyset decides from the store. So openCAKey returns the failure only if mayDefer is false,
// or if opening the store would create it.
func (in inputs) openCAKey(ctx context.Context, config Config, mayDefer bool) error {
	if err := in.cluster.OpenOutsideKey(ctx, in.outsideKeys, config.Now()); err != nil {
		return err
	}
	failure := in.cluster.Source.KeyFailure
	if failure == nil {
		return nil
	}

	// A server on etcd may have lost its data directory, for example in a pod.
	mayJoinOthers := len(config.Datastore.URLs) > 0 && api.CodeOf(failure.Err) == api.CodeUnavailable
	if mayDefer && (IsDataDir(config.DataDir) || mayJoinOthers) {
		return nil
	}
	return failure.Err
}

// useOutsideKeys lets the keysets reach their outside keys. It must be called before they are read.
func (s *storage) useOutsideKeys(ctx context.Context) error {
	s.dir.Keysets.UseOutsideKeys(s.outsideKeys)
	if !s.cluster.HasOutsideKey() {
		return nil
	}
	return rotation.CheckServersKnowOutsideKeys(ctx, s.group.OlderServers)
}

func (b *builder) newSignersPart() part.Part {
	return &optional.Signers{Ledger: b.dir.Ledger, Keysets: b.dir.Keysets, Vault: b.keysOnlyVault, Log: b.config.Log}
}
