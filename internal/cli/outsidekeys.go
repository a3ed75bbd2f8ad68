package cli

import (
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/server"
)

// outsideKeyFlagNames are the flags that outsideKeyFlags registers, for [hideFlagsExcept].
var outsideKeyFlagNames = []string{"vault-addr", "vault-token-file", "vault-ca", "vault-namespace", "pkcs11-pin-file"}

// outsideKeyFlags registers the flags that say how to reach keys in Vault and in PKCS #11 tokens.
func outsideKeyFlags(flags *pflag.FlagSet, c *server.Config) {
	flags.StringVar(&c.Vault.URL, "vault-addr", "", "reach the Vault or OpenBao at this `URL` for vault: keys")
	flags.StringVar(&c.Vault.TokenFile, "vault-token-file", "", "read the server's Vault token from this `file`")
	flags.StringVar(&c.Vault.CAFile, "vault-ca", "",
		"verify Vault with the CA certificate in this `file` (default: the system's CAs)")
	flags.StringVar(&c.Vault.Namespace, "vault-namespace", "", "use this Vault `namespace`")
	flags.StringVar(&c.PKCS11PINFile, "pkcs11-pin-file", "", "read the PIN for pkcs11: keys from this `file`")
}
