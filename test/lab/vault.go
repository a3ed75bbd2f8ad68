package lab

import (
	"path/filepath"
	"regexp"
	"runtime"
)

// Vault is a real Vault server in development mode, on loopback and with TLS.
type Vault struct {
	*Process
	URL, CAFile string
}

// StartVault starts a Vault server that has muster's two policies from deploy/. Its certificate also has the given
// host names.
func StartVault(t T, hosts ...string) *Vault {
	t.Helper()
	dir, address := t.TempDir(), "127.0.0.1:"+FreePort(t)
	v := &Vault{URL: "https://" + address, CAFile: filepath.Join(dir, "vault-ca.pem")}
	server := Cmd("vault", "server", "-dev-tls", "-dev-tls-cert-dir", dir,
		"-dev-listen-address", address, "-dev-root-token-id", "root", "-dev-no-store-token")
	for _, host := range hosts {
		server = server.With("-dev-tls-san", host)
	}
	server.Env = []string{"HOME=" + dir}
	v.Process = server.Start(t)
	v.AwaitLog(t, "Root Token")

	v.writePolicy(t, "secrets")
	v.writePolicy(t, "logins")
	return v
}

// writePolicy adds one of the policies in deploy/.
func (v *Vault) writePolicy(t T, name string) {
	t.Helper()
	_, self, _, _ := runtime.Caller(0)
	v.Root("policy", "write", name, filepath.Join(filepath.Dir(self), "../../deploy/vault-"+name+".hcl")).Run(t)
}

// As returns a command of the vault CLI that uses the given token.
func (v *Vault) As(token string, args ...string) Command {
	return Command{
		Args: append([]string{"vault"}, args...),
		Env:  []string{"VAULT_ADDR=" + v.URL, "VAULT_CACERT=" + v.CAFile, "VAULT_TOKEN=" + token},
	}
}

// Root returns a command of the vault CLI that uses the root token.
func (v *Vault) Root(args ...string) Command { return v.As("root", args...) }

// TokenFile returns a file with a new token, given the flags of `vault token create`.
func (v *Vault) TokenFile(t T, flags ...string) string {
	t.Helper()
	token := v.Root("token", "create", "-field=token", "-no-default-policy").With(flags...).Run(t)
	return WriteFile(t, filepath.Join(t.TempDir(), "token"), token+"\n")
}

// Flags returns the flags with which a muster server uses this Vault, with a token from [Vault.TokenFile].
func (v *Vault) Flags(t T, tokenFlags ...string) []string {
	return []string{"--vault-addr", v.URL, "--vault-ca", v.CAFile, "--vault-token-file", v.TokenFile(t, tokenFlags...)}
}

// Seal seals Vault until unseal is called.
func (v *Vault) Seal(t T) (unseal func()) {
	t.Helper()
	v.Root("operator", "seal").Run(t)
	return func() {
		key := regexp.MustCompile(`Unseal Key: (\S+)`).FindStringSubmatch(v.Log())[1]
		v.Root("operator", "unseal", key).Run(t)
	}
}
