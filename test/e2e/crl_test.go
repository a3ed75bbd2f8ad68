package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// deviceEvidence returns the line of a grant that trusts a root, and has one more field with a value in YAML.
func deviceEvidence(root, field, value string) string {
	return fmt.Sprintf("evidence: {x509: {roots: %q, %s: %s}}", root, field, value)
}

func inlineCRLs(root, crls string) string {
	return deviceEvidence(root, "crls", fmt.Sprintf("%q", crls))
}

func fetchedCRLs(root, url string) string {
	return deviceEvidence(root, "crlURLs", fmt.Sprintf("[%q]", url))
}

// deviceAgent returns an agent that joins once under the grant "devices".
func deviceAgent(t testing.TB, m *lab.Muster, name, deviceFile string) lab.Command {
	return lab.Agent(t.TempDir(), "--once", "--name", name, "--ticket-file", m.TicketFile(t, "devices"),
		"--x509-cert", deviceFile, "--x509-key", deviceFile)
}

func awaitRevoked(t testing.TB, m *lab.Muster, name string) api.Member {
	t.Helper()
	return m.AwaitMember(t, name, "be revoked", func(m api.Member) bool { return m.State == api.StateRevoked })
}

// opensslCA is a CA that `openssl ca` runs in a directory.
type opensslCA struct{ dir string }

func newOpenSSLCA(t *testing.T) opensslCA {
	ca := opensslCA{dir: t.TempDir()}
	lab.WriteFile(t, ca.path("index"), "")
	lab.WriteFile(t, ca.path("number"), "01\n")
	lab.WriteFile(t, ca.path("config"), fmt.Sprintf(`[plain]
database = %[1]s/index
certificate = %[1]s/ca
private_key = %[1]s/ca.key
default_md = sha256
[numbered]
database = %[1]s/index
certificate = %[1]s/ca
private_key = %[1]s/ca.key
default_md = sha256
crlnumber = %[1]s/number
`, ca.dir))
	ca.certify(t, "ca")
	return ca
}

func (ca opensslCA) path(name string) string { return filepath.Join(ca.dir, name) }

func (ca opensslCA) certify(t *testing.T, name string, flags ...string) {
	lab.Cmd("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN="+name, "-days", "30", "-keyout", ca.path(name+".key"), "-out", ca.path(name)).
		With(flags...).Run(t)
}

// device returns a file with a new device's certificate and key.
func (ca opensslCA) device(t *testing.T, name string) string {
	ca.certify(t, name,
		"-CA", ca.path("ca"), "-CAkey", ca.path("ca.key"), "-addext", "basicConstraints=critical,CA:FALSE")
	return tempFile(t, lab.ReadFile(t, ca.path(name))+lab.ReadFile(t, ca.path(name+".key")))
}

func (ca opensslCA) run(t *testing.T, section string, flags ...string) string {
	return lab.Cmd("openssl", "ca", "-config", ca.path("config"), "-name", section).With(flags...).Run(t) + "\n"
}

func TestCRLOfOpenSSLRevokesAMemberAndAReplayRepeatsIt(t *testing.T) {
	lab.Need(t, "openssl")
	t.Parallel()
	auditDir, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	ca, m := newOpenSSLCA(t), lab.StartMuster(t, "--audit-dir", auditDir)
	root, stolen := lab.ReadFile(t, ca.path("ca")), ca.device(t, "stolen")
	m.Apply(t, "devices", inlineCRLs(root, ca.run(t, "numbered", "-gencrl", "-crldays", "30")))
	thief, kept := deviceAgent(t, m, "stolen", stolen), deviceAgent(t, m, "kept", ca.device(t, "kept"))
	thief.Run(t)
	kept.Run(t)
	m.Admin("backup", "--out", backup).Run(t)

	// Without a number and a reason, OpenSSL writes a CRL of version 1.
	ca.run(t, "plain", "-revoke", stolen)
	list := ca.run(t, "plain", "-gencrl", "-crldays", "30")
	must.Contain(t, lab.Cmd("openssl", "crl", "-noout", "-text").Input(list).Run(t), "Version 1")
	serial := strings.TrimPrefix(lab.Cmd("openssl", "x509", "-noout", "-serial", "-in", stolen).Run(t), "serial=")
	apply := m.Admin("apply", "-f", "-").Input(lab.Grant("devices", inlineCRLs(root, list)))
	must.Contain(t, apply.With("--dry-run").Try().Stderr, "member stolen would be revoked")
	apply.Run(t)
	must.Contain(t, awaitRevoked(t, m, "stolen").Reason, "revoked by server", serial, `CRL of "CN=ca"`)
	fails(t, thief, 3, "revoked")
	kept.Run(t)
	serverDoctor(t, m).Await(t, "has every entry")
	must.Contain(t, serverDoctor(t, m).Try().Stdout, `the CA "CN=ca" in x509.roots of grant devices lasts until`)

	// The backup has the earlier CRL, so only the replay can revoke the member.
	m.Stop(t, syscall.SIGKILL)
	restoreInto(t, m, backup, filepath.Join(m.DataDir, "token")).With("--replay", auditDir).Run(t)
	m.Restart(t)
	must.Contain(t, awaitRevoked(t, m, "stolen").Reason, "revoked by server", serial)
	apply = m.Admin("apply", "-f", "-").Input(lab.Grant("devices", inlineCRLs(root, list)))
	apply.Run(t)

	reissued := ca.device(t, "stolen")
	fails(t, deviceAgent(t, m, "stolen", reissued), 3, "member stolen is revoked")
	m.Admin("forget", "stolen").Run(t)
	fails(t, deviceAgent(t, m, "stolen", stolen), 3, serial, "is revoked in")
	deviceAgent(t, m, "stolen", reissued).Run(t)
}

func TestExpiredCRLIsReportedAndRefusesOnlyJoins(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	factory, metrics := lab.NewFactory(t), freeAddress(t)
	m := lab.StartMuster(t, "--metrics-listen", metrics)
	expiring := inlineCRLs(factory.Root, factory.CRL(t, 1, lab.Lasting(-30*24*time.Hour, time.Hour)))
	validate := lab.Cmd("muster", "validate", "-f", "-")
	must.Contain(t, validate.Input(lab.Grant("devices", expiring)).Try().Stderr, "expires at")
	forged := inlineCRLs(factory.Root, lab.NewFactory(t).RootCRL(t, 1))
	fails(t, validate.Input(lab.Grant("devices", forged)), 2, "x509.crls", "was not signed")

	m.Apply(t, "devices", expiring)
	must.Contain(t, fmt.Sprint(m.Status(t).Warnings), "grant devices: CRL 1", "expires at")
	awaitMetrics(t, metrics, `muster_crl_warning_seconds{grant="devices",issuer="CN=line 1,O=Acme"} 604800`)
	member, listed := deviceAgent(t, m, "a", factory.Device(t, "a")), factory.Device(t, "b")
	member.Run(t)
	deviceAgent(t, m, "b", listed).Run(t)

	expired := factory.CRL(t, 2, lab.Lasting(-time.Hour, -time.Minute), lab.Revoking(t, lab.ReadFile(t, listed), 0))
	m.Apply(t, "devices", inlineCRLs(factory.Root, expired))
	awaitRevoked(t, m, "b")
	fails(t, deviceAgent(t, m, "c", factory.Device(t, "c")), 3, "CRL 2", "expired at")
	must.Contain(t, m.Admin("audit", "log", "--action", "refuse").Run(t), "expired at")
	member.Run(t)
	diagnoses(t, serverDoctor(t, m), "crl")
}

func TestFetchedCRLAppliesOnEveryServerAndIsNeverRolledBack(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd", "openssl")
	t.Parallel()
	factory, site := lab.NewFactory(t), lab.StartCRLServer(t)
	servers := lab.StartMusters(t, 3, lab.StartEtcd(t))
	m, spec := servers[0], fetchedCRLs(factory.Root, site.URL+"?token=hunter2")
	publish := func(list string) {
		site.Publish(list)
		m.Apply(t, "devices", spec)
	}

	m.Apply(t, "devices", spec)
	m.Admin("status").Await(t, "status 404")
	device, unjoined := factory.Device(t, "a"), factory.Device(t, "b")
	waiting := deviceAgent(t, servers[1], "a", device).Start(t)
	waiting.AwaitLog(t, "has not yet fetched a CRL")
	der := filepath.Join(t.TempDir(), "der")
	lab.Cmd("openssl", "crl", "-outform", "DER", "-out", der).Input(factory.CRL(t, 1)).Run(t)
	publish(lab.ReadFile(t, der))
	must.Equal(t, "the waiting agent's exit status", waiting.Wait(t), 0)

	publish(factory.CRL(t, 3,
		lab.Revoking(t, lab.ReadFile(t, device), 1), lab.Revoking(t, lab.ReadFile(t, unjoined), 1)))
	must.Contain(t, awaitRevoked(t, servers[2], "a").Reason, "CRL 3")

	publish(factory.Line(t, "line 1").CRL(t, 4))
	servers[1].Admin("status").Await(t, "was not signed by the CA")
	site.Publish(factory.CRL(t, 2))
	for _, server := range servers {
		must.Equal(t, "the log has the URL's secret", strings.Contains(server.Log(), "hunter2"), false)
		server.Restart(t)
	}
	servers[2].Admin("status").Await(t, "is older than CRL 3")
	for _, server := range servers {
		fails(t, deviceAgent(t, server, "b", unjoined), 3, "is revoked in CRL 3")
	}
}

func TestRevokedIntermediateRevokesItsMembers(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	factory, m := lab.NewFactory(t), lab.StartMuster(t)
	m.Apply(t, "devices", inlineCRLs(factory.Root, factory.RootCRL(t, 1)))
	other := deviceAgent(t, m, "other", factory.Line(t, "line 2").Device(t, "other"))
	other.Run(t)
	deviceAgent(t, m, "a", factory.Device(t, "a")).Run(t)
	must.Contain(t, serverDoctor(t, m).Run(t), "these members are not checked")

	m.Apply(t, "devices", inlineCRLs(factory.Root, factory.RootCRL(t, 2, lab.Revoking(t, factory.Intermediate(), 2))))
	must.Contain(t, awaitRevoked(t, m, "a").Reason, "intermediate CA")
	fails(t, deviceAgent(t, m, "b", factory.Device(t, "b")), 3, "intermediate CA")
	other.Run(t)
}

func TestApplyRefusesCRLsWhileAServerWouldIgnoreThem(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	url, factory := lab.StartEtcd(t), lab.NewFactory(t)
	raw := openEtcd(t, url)
	putRaw(t, raw, datakey.HeaderKey, plainHeader(recordToken)) // In format 1, the test can write a heartbeat.
	m := lab.StartMuster(t, "--datastore", url, "--token-file", tempFile(t, recordToken))
	apply := m.Admin("apply", "-f", tempFile(t, lab.Grant("devices", inlineCRLs(factory.Root, factory.CRL(t, 1)))))
	apply.Run(t)

	// This server can use the newest format of the store, but its heartbeat lacks the field grantLevel.
	const record = `{"id":"older","addresses":["127.0.0.1:1"],"version":"v0.2.0","storeFormat":2,"seenAt":%q}`
	awaitWithHeartbeat := func(command lab.Command, says string) {
		lab.Await(t, says, func() error {
			heartbeat := fmt.Appendf(nil, record, time.Now().Format(time.RFC3339Nano))
			putRaw(t, raw, replicas.Prefix+"servers/older", heartbeat)
			if result := command.Try(); !strings.Contains(result.Stdout+result.Stderr, says) {
				return fmt.Errorf("the output is: %s%s", result.Stdout, result.Stderr)
			}
			return nil
		})
	}
	awaitWithHeartbeat(apply, `would ignore x509.crls in grant "devices": older`)
	awaitWithHeartbeat(m.Admin("status"), "server older runs an earlier release of muster, which ignores CRLs")
}
