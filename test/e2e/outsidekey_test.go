package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/disk"
	"github.com/muster-k8s/muster/test/must"
)

// fileCA is a CA with its files.
type fileCA struct {
	pki.Keypair
	certFile, keyFile string
}

func newFileCA(t testing.TB) fileCA {
	ca := must.Get(pki.NewCA(rand.Text(), time.Now()))
	return fileCA{ca, tempFile(t, pki.EncodeCerts(ca.Cert())), tempFile(t, must.Get(pki.EncodeKey(ca.Key)))}
}

// mustSign checks that a new member gets its certificate from the CA.
func (ca fileCA) mustSign(t *testing.T, m *lab.Muster, grant, profile string) {
	t.Helper()
	name := strings.ToLower(rand.Text())
	issued := certificate(join(t, m, grant, name), profile)
	must.Equal(t, "the signature's error", issued.CheckSignatureFrom(ca.Cert()), nil)
	m.Admin("revoke", name).Run(t) // A member that never syncs again would block a rotation.
}

// musterWithHSM returns a server that can use the token, and has yet to be started.
func musterWithHSM(t testing.TB, hsm *lab.HSM, flags ...string) *lab.Muster {
	m := lab.NewMuster(t, append(flags, "--pkcs11-pin-file", hsm.PINFile)...)
	m.Env = []string{hsm.Env()}
	return m
}

// mustNotShow checks that a secret is neither in the server's log nor in the arguments of a muster or p11-kit process.
func mustNotShow(t *testing.T, m *lab.Muster, secret string) {
	t.Helper()
	shown := m.Log()
	for _, file := range must.Get(filepath.Glob("/proc/[0-9]*/cmdline")) {
		args, _ := os.ReadFile(file) // The process may have exited.
		if program, _, _ := strings.Cut(string(args), "\x00"); program == "muster" || program == "remote" {
			shown += string(args)
		}
	}
	must.Contain(t, shown, "muster\x00server")
	must.Equal(t, "the secret is shown", strings.Contains(shown, secret), false)
}

func TestKubeletJoinsWithTheCAInAnHSMAndInVault(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, slices.Concat(lab.Nodes, lab.HSMPrograms, []string{"vault"})...)
	t.Parallel()
	for _, keyType := range []string{"rsa-2048", "ecdsa-p256"} {
		t.Run(keyType, func(t *testing.T) {
			t.Parallel()
			c, key := startClusterWithCA(t, keyType)
			admit := func(m *lab.Muster, name, uri, secret string) {
				m.Flags = append(m.Flags, "--kube-ca-cert", c.CACert, "--kube-ca-key", uri)
				m.Install(t, c)
				m.Apply(t, "g", lab.Token, "networks: ["+lab.NodeNetwork+"]")
				startKubelet(t, c, m, name)

				must.Contain(t, serverDoctor(t, m).Try().Stdout, "key "+uri+" signs for keyset kubernetes")
				must.Contain(t, m.Admin("describe", "keyset", "kubernetes").Run(t), uri)
				mustNotShow(t, m, secret)
			}

			hsm := lab.NewHSM(t)
			m := musterWithHSM(t, hsm)
			admit(m, "hsm-"+keyType, hsm.Import(t, "ca", key), hsm.PIN)
			unit := lab.ReadFile(t, filepath.Join(m.Root, "etc/systemd/system/muster-server.service"))
			must.Contain(t, unit, `"--kube-ca-key=`+hsm.URI("ca")+`"`)
			must.Contain(t, unit, "RestartPreventExitStatus=2", "ProtectSystem=full")

			v := lab.StartVault(t)
			v.EnableTransit(t)
			flags := v.Flags(t, "-policy=keys")
			token := strings.TrimSpace(lab.ReadFile(t, flags[len(flags)-1]))
			admit(lab.NewMuster(t, flags...), "vault-"+keyType, v.ImportKey(t, "muster-ca", keyType, key), token)
		})
	}
}

// startClusterWithCA starts a cluster whose CA has the given type of key, and returns that key.
func startClusterWithCA(t *testing.T, keyType string) (*lab.Cluster, crypto.Signer) {
	c := lab.NewCluster(t)
	if keyType != "rsa-2048" {
		ca := newFileCA(t)
		lab.WriteFile(t, c.CAKey, lab.ReadFile(t, ca.keyFile))
		lab.WriteFile(t, c.CACert, pki.EncodeCerts(ca.Cert()))
		lab.WriteFile(t, c.Trust, pki.EncodeCerts(ca.Cert()))
		c.IssueCertificates(t)
	}
	c.StartAPIServer(t)
	c.StartController(t)

	key := must.Get(pki.ReadKey(c.CAKey))
	_, isRSA := key.(*rsa.PrivateKey)
	must.Equal(t, "the CA has an RSA key", isRSA, keyType == "rsa-2048")
	return c, key
}

// contentsOf returns the content of each file under a directory, which need not exist.
func contentsOf(t *testing.T, dir string) map[string]string {
	contents := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			contents[path] = lab.ReadFile(t, path)
		}
		return nil
	})
	return contents
}

func TestWrongOutsideKeyIsNamedAtStartAndNothingIsWritten(t *testing.T) {
	lab.Need(t, lab.HSMPrograms...)
	t.Parallel()
	hsm, ca := lab.NewHSM(t), newFileCA(t)
	uri := hsm.Import(t, "ca", ca.Key)
	m := musterWithHSM(t, hsm, "--kube-ca-cert", ca.certFile, "--kube-ca-key", uri)
	mistakes := map[string][]string{
		"refused the PIN":         {"--pkcs11-pin-file", tempFile(t, "wrong-pin")},
		"does not belong":         {"--kube-ca-key", hsm.Import(t, "other", newFileCA(t).Key)},
		"its type is wrong":       {"--kube-ca-key", hsm.GenerateAES(t, "aes")},
		"no such key":             {"--kube-ca-key", hsm.URI("absent")},
		"no token matches":        {"--kube-ca-key", strings.Replace(uri, "muster", "absent", 1)},
		"module-path cannot be":   {"--kube-ca-key", uri + ".absent"},
		"there is no --vault":     {"--kube-ca-key", "vault:transit/ca"},
		"must not have pin-value": {"--kube-ca-key", uri + "&pin-value=" + hsm.PIN},
	}
	tryMistakes := func() {
		before := contentsOf(t, m.DataDir)
		for want, flags := range mistakes {
			result := m.Command().With(flags...).Try()
			must.Equal(t, want+": the exit status", result.Status, 2)
			must.Contain(t, result.Stderr, "--kube-ca-key", want)
			must.Equal(t, want+": the PIN is shown", strings.Contains(result.Stderr, hsm.PIN), false)
			must.Equal(t, want+": the files are unchanged", maps.Equal(contentsOf(t, m.DataDir), before), true)
		}
	}

	tryMistakes()
	m.Restart(t)
	other := newFileCA(t)
	create := m.Admin("ca", "create", "mesh", "--cert", other.certFile, "--key")
	copied := lab.WriteFile(t, filepath.Join(t.TempDir(), "copy.so"), lab.ReadFile(t, lab.SoftHSMModule))
	fails(t, create.With("pkcs11:object=ca?module-path="+copied), 2, "not a registered PKCS #11 module")
	fails(t, create.With(uri), 2, "does not belong")
	fails(t, m.Admin("get", "keyset", "mesh"), 1, "no keyset")

	m.Stop(t, syscall.SIGTERM)
	tryMistakes()
}

func TestKeysetRotatesToAnHSMAndBackAndTheServerStartsWithEarlierFlags(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.HSMPrograms...)
	t.Parallel()
	hsm, first, outside, last := lab.NewHSM(t), newFileCA(t), newFileCA(t), newFileCA(t)
	m := musterWithHSM(t, hsm, "--kube-ca-cert", first.certFile, "--kube-ca-key", first.keyFile)
	m.Restart(t)
	m.Apply(t, "g", lab.Token)
	dir := join(t, m, "g", "a")
	rotateTo := func(ca fileCA, key string) {
		m.Admin("ca", "rotate", "stage", "kubernetes", "--cert", ca.certFile, "--key", key).Run(t)
		for _, step := range []string{"promote", "retire"} {
			m.Restart(t)
			lab.Agent(dir, "--once").Run(t)
			m.Admin("ca", "rotate", step, "kubernetes").Run(t)
		}
		must.Do(certificate(dir, "kubelet").CheckSignatureFrom(ca.Cert()))
		m.Restart(t)
		ca.mustSign(t, m, "g", "kubelet")
	}

	uri := hsm.Import(t, "outside", outside.Key)
	rotateTo(outside, uri)
	m.Flags = append(m.Flags, "--kube-ca-cert", outside.certFile, "--kube-ca-key", uri)
	rotateTo(last, last.keyFile)

	// The flags still name the retired key.
	hsm.Tool("--delete-object", "--type", "privkey", "--label", "outside").Run(t)
	m.Restart(t)
	last.mustSign(t, m, "g", "kubelet")
	diagnoses(t, serverDoctor(t, m))

	// The key that signs moves into the token, and the store's copy is no longer used.
	m.Flags = append(m.Flags, "--kube-ca-cert", last.certFile, "--kube-ca-key", hsm.Import(t, "last", last.Key))
	m.Restart(t)
	last.mustSign(t, m, "g", "kubelet")
	hsm.Tool("--delete-object", "--type", "privkey", "--label", "last").Run(t)
	diagnoses(t, serverDoctor(t, m), "signer")
}

func TestServerWithOnlyAPINTakesKeysInAnHSMAndRestartsWithoutTheHSM(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.HSMPrograms...)
	t.Parallel()
	hsm, mesh, root := lab.NewHSM(t), newFileCA(t), newFileCA(t)
	m := musterWithHSM(t, hsm, "--webhook-listen", freeAddress(t))
	m.Restart(t)
	m.Admin("ca", "create", "mesh", "--cert", mesh.certFile, "--key", hsm.Import(t, "mesh", mesh.Key)).Run(t)
	m.Apply(t, "mesh", lab.Token, "certificates: [{name: p, commonName: p, keyset: mesh}]")
	mesh.mustSign(t, m, "mesh", "p")

	m.Admin("ca", "rotate", "stage", "root", "--cert", root.certFile, "--key", hsm.Import(t, "root", root.Key)).Run(t)
	m.Admin("ca", "rotate", "promote", "root").Await(t, "signs")
	m.Admin("ca", "rotate", "retire", "root").Await(t, "leaves")
	must.Equal(t, "the pin", m.Status(t).Pin, root.Pin())
	mesh.mustSign(t, m, "mesh", "p")

	must.Do(os.Rename(hsm.TokenDir, hsm.TokenDir+".away"))
	m.Restart(t)
	m.AwaitLog(t, "of keyset mesh cannot sign")
	m.Apply(t, "g", lab.Token)
	join(t, m, "g", "a")
	must.Contain(t, serverDoctor(t, m).Try().Stdout, "of keyset root cannot sign")

	must.Do(os.Rename(hsm.TokenDir+".away", hsm.TokenDir))
	mesh.mustSign(t, m, "mesh", "p")
}

func TestLinksRevocationAndSecretsGoOnWhileVaultIsFrozen(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, append([]string{"vault"}, lab.ControlPlane...)...)
	t.Parallel()
	c, v, metrics := lab.SharedCluster(t), lab.StartVault(t), freeAddress(t)
	v.EnableTransit(t)
	uri := v.ImportKey(t, "muster-ca", "rsa-2048", must.Get(pki.ReadKey(c.CAKey)))
	keyFlags := append(v.Flags(t, "-policy=keys"), "--kube-ca-cert", c.CACert, "--kube-ca-key", uri)
	m := c.StartEnforced(t, append([]string{"--vault-keys-only", "--metrics-listen", metrics}, keyFlags...)...)
	m.Apply(t, "g", lab.Token)
	linked, stolen := join(t, m, "g", "linked"), holderOf(c, join(t, m, "g", "stolen"), "kubelet")
	lab.Agent(linked).Start(t).AwaitLog(t, "msg=ready")
	diagnoses(t, serverDoctor(t, m))
	signerUp := `muster_signer_up{keypair="` + pki.KeypairID(must.Get(pki.ReadCerts(c.CACert))[0]) +
		`",keyset="kubernetes"} `
	awaitPage(t, metrics, "/metrics", 200, signerUp+"1")

	v.Signal(t, syscall.SIGSTOP)
	command, _ := joinCommand(t, m, "g", "waiting")
	waiting := command.Start(t)
	must.Contain(t, serverDoctor(t, m).Try().Stdout, "key "+uri+" is unavailable")
	awaitPage(t, metrics, "/metrics", 200, signerUp+"0")
	must.Contain(t, strings.Join(m.Status(t).Warnings, "\n"), uri)
	waiting.AwaitLog(t, "the signer of keyset kubernetes is unavailable")

	first := lab.NewMuster(t, keyFlags...)
	fails(t, first.Command(), 1, "--kube-ca-key", "unavailable")
	must.Equal(t, "files after a first start", len(contentsOf(t, first.DataDir)), 0)

	m.Restart(t)
	awaitPage(t, metrics, "/readyz", 200, "ok")
	m.AwaitMember(t, "linked", "connected", func(member api.Member) bool { return member.Connected })
	m.Admin("secret", "put", "--member", "linked", "key").Input("value").Run(t)
	awaitSecret(t, linked, "key", "value")
	stolen.works(t)
	m.Admin("revoke", "stolen").Run(t)
	stolen.awaitRefusal(t, "revoked")

	v.Signal(t, syscall.SIGCONT)
	must.Equal(t, "the waiting agent's exit status", waiting.Wait(t), 0)
	awaitPage(t, metrics, "/metrics", 200, signerUp+"1")
}

// stagingRootInHSM is a step of [TestEveryWriteCanFail]. It covers the file in which the server saves its certificate.
func stagingRootInHSM(tr *trial) (act, check func()) {
	lab.Need(tr, lab.HSMPrograms...)
	hsm, root := lab.NewHSM(tr), newFileCA(tr)
	uri := hsm.Import(tr, "root", root.Key)
	tr.newServer()
	tr.server.Flags = append(tr.server.Flags, "--pkcs11-pin-file", hsm.PINFile)
	tr.server.Env = []string{hsm.Env()}
	tr.serveGrant()
	tr.do(tr.agent())

	act = func() {
		stage := tr.server.Admin("ca", "rotate", "stage", "root", "--cert", root.certFile, "--key", uri)
		tr.runWithRetry(stage, 0, "rotate promote")
		lab.Await(tr, "the saved certificate", func() error {
			if tr.server.Ended() {
				tr.revive()
			}
			if !strings.Contains(tr.server.Log(), "saved the serving certificates") {
				return errors.New("the server has not saved it")
			}
			// The server also writes the new pin to admin.yaml. Every run must get that far, or to its fault.
			tr.mu.Lock()
			defer tr.mu.Unlock()
			if !tr.injected && !slices.Contains(tr.passed, point{disk.Call{Op: disk.SyncDir, Path: serverDir}, 2}) {
				return errors.New("the server has written only one file")
			}
			return nil
		})
	}
	check = func() {
		must.Do(os.Rename(hsm.TokenDir, hsm.TokenDir+".away"))
		tr.server.Stop(tr, syscall.SIGTERM)
		tr.startServer()

		config := must.Get(transport.ClientConfig(root.Pin(), must.Get(pki.NewKey())))
		must.Do(must.Get(transport.DialTLS(tr.Context(), tr.server.Address, config)).Close())
	}
	return act, check
}
