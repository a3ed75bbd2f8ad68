package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// sealKeys is a Vault or an HSM with two symmetric keys and an ECDSA key.
type sealKeys struct {
	// flags and env let a command reach the keys.
	flags, env           []string
	first, second, ecdsa string
	// secret is the PIN or the token.
	secret string
}

func (k sealKeys) command(c lab.Command, flags ...string) lab.Command {
	c.Env = append(slices.Clone(c.Env), k.env...)
	return c.With(k.flags...).With(flags...)
}

func (k sealKeys) start(t *testing.T, m *lab.Muster, flags ...string) {
	if m.Process != nil {
		m.Stop(t, syscall.SIGTERM)
		must.Equal(t, "the log has the PIN or the token", strings.Contains(m.Log(), k.secret), false)
	}
	m.Process = k.command(m.Command(), flags...).Start(t)
	m.AwaitLog(t, "msg=serving")
}

func eachKindOfSealKey(t *testing.T, test func(*testing.T, sealKeys)) {
	t.Run("SoftHSM", func(t *testing.T) {
		t.Parallel()
		lab.Need(t, lab.HSMPrograms...)
		hsm := lab.NewHSM(t)
		hsm.Tool("--keypairgen", "--key-type", "EC:prime256v1", "--label", "ecdsa").Run(t)
		test(t, sealKeys{
			flags: []string{"--pkcs11-pin-file", hsm.PINFile}, env: []string{hsm.Env()}, secret: hsm.PIN,
			first: hsm.GenerateAES(t, "first"), second: hsm.GenerateAES(t, "second"), ecdsa: hsm.URI("ecdsa"),
		})
	})
	t.Run("Vault", func(t *testing.T) {
		lab.FullOnly(t)
		t.Parallel()
		lab.Need(t, "vault")
		v := lab.StartVault(t)
		v.EnableTransit(t)
		flags := v.Flags(t, "-policy=keys", "-policy=secrets")
		test(t, sealKeys{
			flags: flags, secret: strings.TrimSpace(lab.ReadFile(t, flags[len(flags)-1])),
			first:  v.GenerateKey(t, "muster-first", "aes256-gcm96"),
			second: v.GenerateKey(t, "muster-second", "aes256-gcm96"),
			ecdsa:  v.GenerateKey(t, "muster-ecdsa", "ecdsa-p256"),
		})
	})
}

func TestSealKeyOpensANewStoreAndItsBackupWithoutAToken(t *testing.T) {
	t.Parallel()
	eachKindOfSealKey(t, func(t *testing.T, keys sealKeys) {
		m := lab.NewMuster(t)
		for _, wrong := range []string{keys.ecdsa, strings.Replace(keys.first, "first", "missing", 1), "file:key"} {
			fails(t, keys.command(m.Command(), "--seal-key", wrong), 2, "--seal-key")
			_, err := os.Stat(m.DataDir)
			must.Equal(t, "nothing was written for "+wrong, os.IsNotExist(err), true)
		}

		keys.start(t, m, "--seal-key", keys.first)
		m.Apply(t, "g", lab.Token)
		node := join(t, m, "g", "a")
		m.Admin("rotate", "data-key").Run(t)
		must.Contain(t, m.Admin("doctor").Try().Stdout, "the seal key unwraps data key")
		_, err := os.Stat(filepath.Join(m.DataDir, "token"))
		must.Equal(t, "there is no token", os.IsNotExist(err), true)

		backup := filepath.Join(t.TempDir(), "backup")
		fails(t, m.Admin("backup", "--out", backup), 0, "present seal key")
		m.Stop(t, syscall.SIGTERM)
		fails(t, m.Command(), 2, "--seal-key is missing")
		fails(t, keys.command(m.Command(), "--seal-key", keys.second), 2, "cannot decrypt the data key")

		m.DataDir = filepath.Join(t.TempDir(), "restored")
		restore := lab.Cmd("muster", "restore", "--from", backup, "--data-dir", m.DataDir)
		fails(t, restore, 2, "--seal-key is missing")
		keys.command(restore, "--seal-key", keys.first).Run(t)
		keys.start(t, m, "--seal-key", keys.first)
		lab.Agent(node, "--once").Run(t)
	})
}

func TestStoreMovesFromATokenToASealKeyToAnotherAndBack(t *testing.T) {
	t.Parallel()
	eachKindOfSealKey(t, func(t *testing.T, keys sealKeys) {
		m := lab.NewMuster(t)
		makePlainStore(t, m.DataDir, recordToken)
		token := lab.WriteFile(t, filepath.Join(m.DataDir, "token"), recordToken)
		fails(t, keys.command(m.Command(), "--seal-key", keys.first), 2, "muster store upgrade")
		lab.Cmd("muster", "store", "upgrade", "--data-dir", m.DataDir).Run(t)

		keys.start(t, m, "--seal-key", keys.first)
		pin := m.Status(t).Pin
		must.Contain(t, m.Admin("doctor").Try().Stdout, "is still there")
		m.Stop(t, syscall.SIGTERM)
		fails(t, m.Command(), 2, "--seal-key is missing")
		must.Do(os.Remove(token))

		rotate := keys.command(lab.Cmd("muster", "server", "rotate-token", "--data-dir", m.DataDir))
		for range 2 {
			rotate.With("--seal-key", keys.first, "--new-seal-key", keys.second).Run(t)
		}
		keys.start(t, m, "--seal-key", keys.second)
		m.Stop(t, syscall.SIGTERM)

		newToken := tempFile(t, "the new token of this store")
		rotate.With("--seal-key", keys.second, "--new-token-file", newToken).Run(t)
		keys.start(t, m, "--token-file", newToken)
		must.Equal(t, "the pin", m.Status(t).Pin, pin)
	})
}
