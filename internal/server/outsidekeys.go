package server

import (
	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/integration/vault"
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

	keys, err = outsidekey.New(config)
	return connection, keys, err
}
