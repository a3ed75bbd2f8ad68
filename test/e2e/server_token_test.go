package e2e

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	kubeconfigs "github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/disk"
	"github.com/muster-k8s/muster/test/must"
)

//nolint:gosec // The manifest contains no token.
const permanentTokenSecret = `apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: muster-server
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: muster-server}
`

func serverKubeconfig(m *lab.Muster) string { return filepath.Join(m.DataDir, "kubeconfig") }

func serverToken(m *lab.Muster) string {
	return must.Get(kubeconfigs.Load(serverKubeconfig(m))).Config.BearerToken
}

func kubeconfigWithToken(c *lab.Cluster, token string) string {
	config := kubeconfigs.Config{Server: c.URL, CAs: string(must.Get(os.ReadFile(c.CACert))), Token: token}
	return string(must.Get(config.Encode()))
}

func awaitTokenRejected(t *testing.T, c *lab.Cluster, token string) {
	t.Helper()
	whoami := c.KubectlAs(tempFile(t, kubeconfigWithToken(c, token)), "auth", "whoami")
	lab.Await(t, "the API server to reject a token", func() error {
		return errUnless(strings.Contains(whoami.Try().Stderr, "Unauthorized"))
	})
}

func awaitOtherToken(t *testing.T, m *lab.Muster, old string) {
	t.Helper()
	m.Await(t, "a new token", func() error { return errUnless(serverToken(m) != old) })
}

// installCommand returns `muster server install` for a server that [lab.Muster.Install] has installed.
func installCommand(m *lab.Muster, adminKubeconfig string) lab.Command {
	return lab.Cmd("muster", "server", "install", "--root", m.Root, "--kubeconfig", adminKubeconfig)
}

// expireToken stops the server, and gives it the token that it would have if it had stopped a week ago.
func expireToken(t *testing.T, c *lab.Cluster, m *lab.Muster) string {
	m.Stop(t, syscall.SIGTERM)
	var claims map[string]any
	must.Do(must.Get(jwt.ParseSigned(serverToken(m), []jose.SignatureAlgorithm{jose.RS256})).
		UnsafeClaimsWithoutVerification(&claims))
	for _, name := range []string{"iat", "nbf", "exp"} {
		claims[name] = int64(claims[name].(float64) - (7 * 24 * time.Hour).Seconds())
	}

	key := jose.SigningKey{Algorithm: jose.RS256, Key: must.Get(pki.ReadKey(c.PKI("sa.key")))}
	expired := must.Get(jwt.Signed(must.Get(jose.NewSigner(key, nil))).Claims(claims).Serialize())
	must.Do(kubeconfigs.ReplaceToken(serverKubeconfig(m), expired))
	awaitTokenRejected(t, c, expired)
	return expired
}

func TestServerRenewsItsTokenAndRecoversFromAnExpiredOne(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t)
	m.Apply(t, "g", lab.Token)

	var claims jwt.Claims
	first := serverToken(m)
	must.Do(must.Get(jwt.ParseSigned(first, []jose.SignatureAlgorithm{jose.RS256})).
		UnsafeClaimsWithoutVerification(&claims))
	must.Equal(t, "lifetime", claims.Expiry.Time().Sub(claims.IssuedAt.Time()), 24*time.Hour)
	fails(t, c.Kubectl("-n", "kube-system", "get", "secret", "muster-server"), 1, "NotFound")
	fails(t, c.KubectlAs(serverKubeconfig(m), "-n", "kube-system", "create", "token", "default"), 1, "forbidden")

	expired := expireToken(t, c, m)
	m.Restart(t)
	awaitOtherToken(t, m, expired)
	must.Contain(t, m.Log(), "the administrator's kubeconfig")
	join(t, m, "g", "a")

	recovered := serverToken(m)
	must.Contain(t, m.Admin("doctor").Try().Stdout, "renewed, and valid until", c.Kubeconfig)
	must.Equal(t, "the saved token is the same after a renewal", serverToken(m) == recovered, false)
}

func TestExpiredTokenIsReplacedWithTheCAOrElseReported(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m, admin := c.StartMuster(t), tempFile(t, lab.ReadFile(t, c.Kubeconfig))
	installCommand(m, admin).Run(t)

	// The administrator's kubeconfig now has the credentials for another cluster.
	lab.WriteFile(t, admin, strings.ReplaceAll(lab.ReadFile(t, admin), c.URL, "https://127.0.0.1:1"))
	expired := expireToken(t, c, m)
	m.Restart(t)
	doctor := m.Admin("doctor").Try()
	must.Equal(t, "doctor's exit status", doctor.Status, 1)
	must.Contain(t, strings.Join(strings.Fields(doctor.Stdout), " "),
		"rejects the server's token", "is now for", "muster server install --kubeconfig")
	must.Contain(t, strings.Join(m.Status(t).Warnings, "\n"), "rejects the server's token")

	m.Flags = append(m.Flags, c.CAFlags()...)
	m.Restart(t)
	awaitOtherToken(t, m, expired)
	must.Contain(t, m.Admin("audit", "log").Run(t), "certificate for system:serviceaccount:kube-system:muster-server")
	m.Apply(t, "g", lab.Token)
	join(t, m, "g", "a")
}

func TestDeletingTheServiceAccountEndsEveryTokenThatCameFromIt(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	copied := serverToken(m)
	longLived := c.KubectlAs(serverKubeconfig(m),
		"-n", "kube-system", "create", "token", "muster-server", "--duration", "87600h").Run(t)

	c.Kubectl("-n", "kube-system", "delete", "serviceaccount", "muster-server").Run(t)
	awaitTokenRejected(t, c, copied)
	awaitTokenRejected(t, c, longLived)
	m.Await(t, "doctor to report the token", func() error {
		return errUnless(strings.Contains(m.Admin("doctor").Try().Stdout, "rejects the server's token"))
	})
	fails(t, c.Kubectl("-n", "kube-system", "get", "serviceaccount", "muster-server"), 1, "NotFound")

	// This is what an installation on another server does. The running server then recovers by itself.
	rejected := serverToken(m)
	c.Kubectl("-n", "kube-system", "create", "serviceaccount", "muster-server").Run(t)
	awaitOtherToken(t, m, rejected)
	join(t, m, "g", "a")
	awaitTokenRejected(t, c, longLived)
}

// givePermanentToken restarts servers with the kubeconfig that earlier versions of `muster server install` wrote.
func givePermanentToken(t *testing.T, c *lab.Cluster, servers ...*lab.Muster) (token string) {
	c.Kubectl("create", "-f", "-").Input(permanentTokenSecret).Run(t)
	lab.Await(t, "the Secret's token", func() error {
		encoded := c.Kubectl("-n", "kube-system", "get", "secret", "muster-server", "-o", "jsonpath={.data.token}")
		token = string(must.Get(base64.StdEncoding.DecodeString(encoded.Run(t))))
		return errUnless(token != "")
	})

	for _, m := range servers {
		m.Stop(t, syscall.SIGTERM)
		lab.WriteFile(t, serverKubeconfig(m), kubeconfigWithToken(c, token))
		m.Restart(t)
	}
	return token
}

func TestInstallReplacesThePermanentTokenOfASingleServer(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t)
	permanent := givePermanentToken(t, c, m)
	must.Contain(t, m.Admin("doctor").Try().Stdout, "never expires")
	must.Equal(t, "the token is left alone", serverToken(m) == permanent, true)

	// A new server on the same cluster cannot know who uses the token.
	other := lab.Cmd("muster", "server", "install", "--root", t.TempDir(), "--data-dir", t.TempDir())
	fails(t, other.With("--kubeconfig", c.Kubeconfig), 0, "may belong to another server")

	fails(t, installCommand(m, c.Kubeconfig), 0, "Deleted Secret")
	awaitTokenRejected(t, c, permanent)
	m.Restart(t)
	must.Contain(t, m.Admin("doctor").Try().Stdout, "renewed, and valid until")
	must.Equal(t, "another installation", installCommand(m, c.Kubeconfig).Run(t), "nothing to change")
}

func TestPermanentTokenIsDeletedOnlyWithTheLastServerThatUsesIt(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	shared := []string{"--datastore", lab.StartEtcd(t), "--token-file", tempFile(t, recordToken)}
	first, second := c.StartMuster(t, slices.Clone(shared)...), c.StartMuster(t, slices.Clone(shared)...)
	permanent := givePermanentToken(t, c, first, second)

	fails(t, installCommand(first, c.Kubeconfig), 0, "may still use it", second.Status(t).ID)
	first.Restart(t)
	second.Apply(t, "g", lab.Token)
	c.KubectlAs(serverKubeconfig(second), "get", "nodes").Run(t)

	fails(t, installCommand(second, c.Kubeconfig), 0, "Deleted Secret")
	awaitTokenRejected(t, c, permanent)
}

func TestUsersOwnKubeconfigIsNeverRewritten(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	own := kubeconfigWithToken(c, serverToken(c.StartMuster(t)))
	path := tempFile(t, own)

	doctor := lab.StartMuster(t, "--kubeconfig", path).Admin("doctor").Try().Stdout
	must.Contain(t, doctor, "has the rights that it needs")
	must.Equal(t, "doctor has a check of the token", strings.Contains(doctor, "new token"), false)
	must.Equal(t, "the file has changed", lab.ReadFile(t, path) != own, false)
}

// Each system call that saves a renewed token fails once, and kills the server once.
func TestEveryWriteOfARenewedTokenCanFail(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartMuster(t)
	m.Stop(t, syscall.SIGTERM)

	var due atomic.Pointer[fault]
	var isSaving atomic.Bool
	watched := disk.Watch(t, m.DataDir, func(call disk.Call) disk.Verdict {
		// The sync of the directory belongs to the file that was last written.
		if call.Op != disk.SyncDir && call.Op != disk.SyncData {
			isSaving.Store(strings.Contains(call.Path, "kubeconfig"))
		}
		if f := due.Load(); f != nil && isSaving.Load() && f.Op == call.Op {
			due.Store(nil)
			return f.verdict
		}
		return disk.Pass
	})

	for _, op := range []disk.Op{disk.Write, disk.SyncFile, disk.Rename, disk.SyncDir} {
		for _, verdict := range []disk.Verdict{disk.Fail, disk.Kill} {
			before := serverToken(m)
			isSaving.Store(false)
			due.Store(&fault{point{Call: disk.Call{Op: op}}, verdict})
			m.Process = watched.Start(m.Command())
			if verdict == disk.Kill {
				must.Equal(t, "exit status", m.Wait(t), diedOfSignal)
				c.KubectlAs(serverKubeconfig(m), "get", "nodes").Run(t)
				m.Process = m.Command().Start(t)
			} else {
				m.AwaitLog(t, "cannot save the new token")
			}

			m.AwaitLog(t, "msg=serving")
			awaitOtherToken(t, m, before)
			m.Stop(t, syscall.SIGTERM)
			c.KubectlAs(serverKubeconfig(m), "get", "nodes").Run(t)
		}
	}
	_, err := os.Stat(filepath.Join(m.DataDir, ".kubeconfig.tmp"))
	must.Equal(t, "the temporary file is gone", errors.Is(err, os.ErrNotExist), true)
}
