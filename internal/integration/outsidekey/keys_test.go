package outsidekey

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/outsidekey/p11kit"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func newOpener(t *testing.T, config Config) *Opener {
	o := must.Get(New(config))
	t.Cleanup(o.Close)
	return o
}

func newHSM(t *testing.T) (*lab.HSM, *Opener) {
	lab.Need(t, lab.HSMPrograms...)
	hsm := lab.NewHSM(t)
	t.Setenv("SOFTHSM2_CONF", hsm.Config)
	return hsm, newOpener(t, Config{PINFile: hsm.PINFile})
}

func ecdsaKey(curve elliptic.Curve) crypto.Signer {
	return must.Get(ecdsa.GenerateKey(curve, rand.Reader))
}

// certsOf returns a certificate for each key.
func certsOf(keys ...crypto.Signer) (certs []*x509.Certificate) {
	for _, key := range keys {
		certs = append(certs, must.Get(pki.KeyOnlyCert(key.Public())))
	}
	return certs
}

func find(t *testing.T, o *Opener, uri string, keys ...crypto.Signer) error {
	_, err := o.FindSigner(t.Context(), uri, certsOf(keys...))
	return err
}

// checkSigns checks that the key at a URI is found among others, and signs a certificate that X.509 accepts.
func checkSigns(t *testing.T, o *Opener, uri string, key crypto.Signer) {
	t.Helper()
	signer := must.Get(o.FindSigner(t.Context(), uri, certsOf(ecdsaKey(elliptic.P256()), key)))
	must.Equal(t, "the URI", signer.URI(), uri)

	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der := must.Get(x509.CreateCertificate(rand.Reader, template, template, key.Public(), signer))
	cert := must.Get(x509.ParseCertificate(der))
	must.Do(cert.CheckSignatureFrom(cert))

	must.Fail(t, find(t, o, uri, ecdsaKey(elliptic.P256())), api.CodeInvalid, uri, "does not belong")
}

// checkCipher checks that only the unchanged ciphertext decrypts, and only with its own key.
func checkCipher(t *testing.T, o *Opener, uri, otherURI string) {
	t.Helper()
	ctx, c := t.Context(), must.Get(o.Cipher(uri))
	plaintext := bytes.Repeat([]byte{7}, 32)
	ciphertext := must.Get(c.Encrypt(ctx, plaintext))
	must.Equal(t, "the plaintext", string(must.Get(c.Decrypt(ctx, ciphertext))), string(plaintext))
	if bytes.Equal(ciphertext, must.Get(c.Encrypt(ctx, plaintext))) {
		t.Error("two ciphertexts are equal")
	}

	changed := [][]byte{nil, ciphertext[:len(ciphertext)-1], append(bytes.Clone(ciphertext), '\n')}
	for i := range ciphertext {
		flipped := bytes.Clone(ciphertext)
		flipped[i] ^= 1
		changed = append(changed, flipped)
	}
	for _, value := range changed {
		_, err := c.Decrypt(ctx, value)
		must.Fail(t, err, api.CodeInvalid, "the value was changed")
	}
	_, err := must.Get(o.Cipher(otherURI)).Decrypt(ctx, ciphertext)
	must.Fail(t, err, api.CodeInvalid, "not the key")
}

func encryptError(t *testing.T, o *Opener, uri string) error {
	_, err := must.Get(o.Cipher(uri)).Encrypt(t.Context(), make([]byte, 32))
	return err
}

func TestKeysInAToken(t *testing.T) {
	hsm, o := newHSM(t)
	keys := map[string]crypto.Signer{
		"p256": ecdsaKey(elliptic.P256()),
		"p521": ecdsaKey(elliptic.P521()),
		"rsa":  must.Get(rsa.GenerateKey(rand.Reader, 2048)),
	}
	for label, key := range keys {
		checkSigns(t, o, hsm.Import(t, label, key), key)
	}
	const module = "?module-path=" + lab.SoftHSMModule
	checkSigns(t, o, "pkcs11:id=%72%73%61;type=private"+module, keys["rsa"])
	checkCipher(t, o, hsm.GenerateAES(t, "aes"), hsm.GenerateAES(t, "other"))

	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	for uri, want := range map[string]string{
		hsm.Import(t, "ed25519", edwards):         "neither ECDSA nor RSA",
		hsm.URI("aes"):                            "its type is wrong",
		hsm.URI("absent"):                         "no such key",
		"pkcs11:token=absent" + module:            "no token matches",
		"pkcs11:token=muster" + module:            "several keys",
		"pkcs11:object=p256;type=public" + module: "wrong type",
	} {
		must.Fail(t, find(t, o, uri, keys["p256"]), api.CodeInvalid, uri, want)
	}
	must.Fail(t, encryptError(t, o, hsm.URI("rsa")), api.CodeInvalid, "its type is wrong")
	must.Fail(t, find(t, newOpener(t, Config{}), hsm.URI("p256"), keys["p256"]), api.CodeInvalid, "needs a PIN")
}

func TestKeysInVault(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "vault")
	server := lab.StartVault(t)
	server.EnableTransit(t)
	config := vault.Config{URL: server.URL, CAFile: server.CAFile, TokenFile: server.TokenFile(t, "-policy=keys")}
	o := newOpener(t, Config{Vault: must.Get(vault.Load(config, slog.Default())).Client()})

	key, rsaKey := ecdsaKey(elliptic.P384()), must.Get(rsa.GenerateKey(rand.Reader, 2048))
	uri := server.ImportKey(t, "muster-ecdsa", "ecdsa-p384", key)
	// The certificate's key is then not the latest version.
	server.Root("write", "-f", "transit/keys/muster-ecdsa/rotate").Run(t)
	checkSigns(t, o, uri, key)
	rsaURI := server.ImportKey(t, "muster-rsa", "rsa-2048", rsaKey)
	checkSigns(t, o, rsaURI, rsaKey)

	aesURI := server.GenerateKey(t, "muster-aes", "aes256-gcm96")
	checkCipher(t, o, aesURI, server.GenerateKey(t, "muster-other", "aes256-gcm96"))

	must.Fail(t, find(t, o, aesURI, key), api.CodeInvalid, "aes256-gcm96", "ECDSA or RSA")
	must.Fail(t, encryptError(t, o, rsaURI), api.CodeInvalid, "only a symmetric key")
	must.Fail(t, encryptError(t, o, "vault:transit/muster-absent"), api.CodeInvalid, "no such key")
	must.Fail(t, find(t, o, "vault:transit/outside-the-policy", key), api.CodeInvalid, "permission denied")
	must.Fail(t, find(t, newOpener(t, Config{}), uri, key), api.CodeInvalid, "--vault-addr")

	server.Seal(t)
	must.Fail(t, find(t, o, uri, key), api.CodeUnavailable, uri, "sealed")
}

func TestRefusedPINIsNotTriedAgain(t *testing.T) {
	hsm, o := newHSM(t)
	key := ecdsaKey(elliptic.P256())
	uri := hsm.Import(t, "ca", key)
	hasFailedLogin := func() bool {
		return strings.Contains(hsm.Tool("--list-slots", "--list-objects").Run(t), "count low")
	}

	lab.WriteFile(t, hsm.PINFile, "wrong-pin")
	err := find(t, o, uri, key)
	must.Fail(t, err, api.CodeInvalid, "refused the PIN")
	must.Equal(t, "MayBeOutage", MayBeOutage(err), false)

	// pkcs11-tool lists the slots before it logs in, and its login resets the token's count of failures.
	must.Equal(t, "a failed login after the first attempt", hasFailedLogin(), true)
	must.Fail(t, find(t, o, uri, key), api.CodeInvalid, "refused the PIN")
	must.Fail(t, find(t, o, hsm.URI("another"), key), api.CodeInvalid, "refused the PIN")
	must.Equal(t, "a failed login after later attempts", hasFailedLogin(), false)

	lab.WriteFile(t, hsm.PINFile, "\ufeff "+hsm.PIN+" \r\n")
	must.Do(find(t, o, uri, key))
}

// SoftHSM never locks a PIN, so this test has a token's flags and no session.
func TestLastAttemptOfATokenIsNotUsed(t *testing.T) {
	keeper := newPINKeeper(lab.WriteFile(t, filepath.Join(t.TempDir(), "pin"), "1234"))
	for flags, want := range map[p11kit.TokenFlags]string{
		p11kit.PINFinalTry: "one more wrong PIN would lock",
		p11kit.PINLocked:   "is locked",
	} {
		must.Fail(t, keeper.login(t.Context(), p11kit.Session{}, p11kit.Token{Flags: flags}), api.CodeInvalid, want)
	}
}

func TestOnlyModulesThatTheMachinesOwnerChoseAreLoaded(t *testing.T) {
	hsm, o := newHSM(t)
	key := ecdsaKey(elliptic.P256())
	hsm.Import(t, "ca", key)
	module := lab.WriteFile(t, filepath.Join(t.TempDir(), "copy.so"), lab.ReadFile(t, lab.SoftHSMModule))
	uri := "pkcs11:object=ca?module-path=" + module

	must.Fail(t, find(t, o, uri, key), api.CodeInvalid, "not a registered")
	must.Fail(t, find(t, o, uri+".absent", key), api.CodeInvalid, "not a registered")

	registered := newOpener(t, Config{PINFile: hsm.PINFile})
	registered.modules.registries = []string{filepath.Dir(module)}
	lab.WriteFile(t, module+".module", "# A comment\nmodule: "+module+"\n")
	must.Do(find(t, registered, uri, key))

	must.Do(o.AllowModuleOf(uri))
	must.Do(find(t, o, uri, key))
	must.Fail(t, encryptError(t, o, "pkcs11:?module-path="+hsm.PINFile), api.CodeInvalid, "cannot load")
}

// child returns the ID of the only child process of the test.
func child(t *testing.T) int {
	t.Helper()
	var children []string
	for _, file := range must.Get(filepath.Glob("/proc/[0-9]*/status")) {
		status, _ := os.ReadFile(file) // The process may have exited.
		if bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", os.Getpid())) {
			children = append(children, filepath.Base(filepath.Dir(file)))
		}
	}
	if len(children) != 1 {
		t.Fatalf("the test has the child processes %v, and wants one", children)
	}
	return must.Get(strconv.Atoi(children[0]))
}

func TestChildIsReplacedIfItDiesButNotIfACallerGivesUp(t *testing.T) {
	hsm, o := newHSM(t)
	key := ecdsaKey(elliptic.P256())
	uri := hsm.Import(t, "ca", key)
	must.Do(find(t, o, uri, key))

	must.Do(syscall.Kill(child(t), syscall.SIGKILL))
	must.Do(find(t, o, uri, key))

	second := child(t)
	must.Do(syscall.Kill(second, syscall.SIGSTOP))
	lab.Await(t, "the child to stop", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := o.FindSigner(ctx, uri, certsOf(key)); api.CodeOf(err) != api.CodeUnavailable {
			return errors.New("the signer is not reported as unavailable")
		}
		return nil
	})
	must.Do(syscall.Kill(second, syscall.SIGCONT))
	must.Do(find(t, o, uri, key))
	must.Equal(t, "the child", child(t), second)
}

func TestChildIsReplacedIfItHangs(t *testing.T) {
	lab.FullOnly(t)
	hsm, o := newHSM(t)
	key := ecdsaKey(elliptic.P256())
	uri := hsm.Import(t, "ca", key)
	must.Do(find(t, o, uri, key))

	frozen := child(t)
	must.Do(syscall.Kill(frozen, syscall.SIGSTOP))
	lab.Await(t, "a signature from a new child", func() error {
		if err := find(t, o, uri, key); err != nil {
			return err
		}
		if child(t) == frozen {
			return errors.New("the child has not stopped yet")
		}
		return nil
	})
}
