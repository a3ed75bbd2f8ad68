package lab

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"path/filepath"
)

// SoftHSMModule is where Debian installs SoftHSM's PKCS #11 module.
const SoftHSMModule = "/usr/lib/softhsm/libsofthsm2.so"

// HSMPrograms are what a test with an [HSM] needs.
var HSMPrograms = []string{"softhsm2-util", "pkcs11-tool", "p11-kit"}

// HSM is a real SoftHSM with one token.
type HSM struct {
	// Config is the value of SOFTHSM2_CONF, through which a process finds the token.
	Config string
	// TokenDir holds the token's files.
	TokenDir     string
	PIN, PINFile string
}

// NewHSM creates a token with the label "muster".
func NewHSM(t T) *HSM {
	t.Helper()
	dir := t.TempDir()
	h := &HSM{TokenDir: t.TempDir(), PIN: "secret-hsm-pin-4711"}
	h.Config = WriteFile(t, filepath.Join(dir, "softhsm2.conf"), "directories.tokendir = "+h.TokenDir+"\n")
	h.PINFile = WriteFile(t, filepath.Join(dir, "pin"), h.PIN+"\n")
	h.Cmd("softhsm2-util", "--init-token", "--free", "--label", "muster", "--pin", h.PIN, "--so-pin", "officer").Run(t)
	return h
}

// Env returns the environment variable that a process needs to use the token.
func (h *HSM) Env() string { return "SOFTHSM2_CONF=" + h.Config }

// Cmd returns a command that can use the token.
func (h *HSM) Cmd(args ...string) Command { return Command{Args: args, Env: []string{h.Env()}} }

// Tool returns a pkcs11-tool command that is logged in to the token.
func (h *HSM) Tool(args ...string) Command {
	return h.Cmd("pkcs11-tool", "--module", SoftHSMModule, "--token-label", "muster", "--login", "--pin", h.PIN).
		With(args...)
}

// URI returns the URI of the key with the given label.
func (h *HSM) URI(label string) string {
	return "pkcs11:token=muster;object=" + label + "?module-path=" + SoftHSMModule
}

// Import puts a private key into the token, and returns its URI.
func (h *HSM) Import(t T, label string, key crypto.Signer) string {
	t.Helper()
	encoded := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: pkcs8(t, key)})
	file := WriteFile(t, filepath.Join(t.TempDir(), "key.pem"), string(encoded))
	h.Cmd("softhsm2-util", "--import", file, "--token", "muster", "--pin", h.PIN,
		"--label", label, "--id", hex.EncodeToString([]byte(label))).Run(t)
	return h.URI(label)
}

// GenerateAES has the token generate an AES key, and returns its URI.
func (h *HSM) GenerateAES(t T, label string) string {
	t.Helper()
	h.Tool("--keygen", "--key-type", "AES:32", "--label", label, "--sensitive").Run(t)
	return h.URI(label)
}

// EnableTransit mounts the transit engine at "transit", and adds the policy "keys" from deploy/.
func (v *Vault) EnableTransit(t T) {
	t.Helper()
	v.Root("secrets", "enable", "transit").Run(t)
	v.writePolicy(t, "keys")
}

// GenerateKey has the transit engine generate a key of the given type, and returns its URI. The policy "keys" covers
// the names that start with "muster-".
func (v *Vault) GenerateKey(t T, name, keyType string) string {
	t.Helper()
	v.Root("write", "transit/keys/"+name, "type="+keyType).Run(t)
	return "vault:transit/" + name
}

// ImportKey puts a private key of the given type into the transit engine, and returns its URI.
func (v *Vault) ImportKey(t T, name, keyType string, key crypto.Signer) string {
	t.Helper()
	file := WriteFile(t, filepath.Join(t.TempDir(), "key"), base64.StdEncoding.EncodeToString(pkcs8(t, key)))
	v.Root("transit", "import", "transit/keys/"+name, "@"+file, "type="+keyType, "allow_rotation=true").Run(t)
	return "vault:transit/" + name
}

func pkcs8(t T, key crypto.Signer) []byte {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	return der
}
