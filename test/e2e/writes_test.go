package e2e

import (
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/integration/controlplane/etcdrecord"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/kvproxy"
	"github.com/muster-k8s/muster/test/must"
)

// The steps do not list their writes. A run without a fault discovers them. After each fault, the command runs
// again if it failed, and the outcome must be the same as without the fault.
//
// This test keeps every processor busy, so it does not run in parallel with other tests.
func TestEveryWriteCanFail(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	m := &matrix{
		slots:  make(chan struct{}, trialsAtOnce),
		etcds:  make(chan string, trialsAtOnce/2),
		counts: map[string]int{},
	}
	for range cap(m.etcds) {
		m.etcds <- lab.StartEtcd(t)
	}
	var steps sync.WaitGroup
	run := func(name string, s step, onEtcd bool) {
		steps.Go(func() { t.Run(name, func(t *testing.T) { m.run(t, s, onEtcd) }) })
	}
	for name, s := range map[string]step{
		"join": joining, "renewal": renewing, "approve": approving, "revoke": revoking,
		"stage":   rotating(api.RotateStage),
		"promote": rotating(api.RotateStage, api.RotatePromote),
		"retire":  rotating(api.RotateStage, api.RotatePromote, api.RotateRetire),
		"abort":   rotating(api.RotateStage, api.RotateAbort),
		"backup":  backingUp, "restore": restoring,
		"audit copy": copyingAudit, "scheduled backup": backingUpOnSchedule, "replay": replaying,

		"delete server": deletingServer, "update credentials": updatingCredentials,
		"apply a rule": applyingRule, "login": loggingIn,
		"cascade": cascading, "replace an expired administrator": replacingExpiredAdministrator,
	} {
		run(name, s, false)
		run(name+" on etcd", s, true)
	}
	for name, s := range map[string]step{"rotate data-key": rotatingDataKey, "store upgrade": upgradingStore} {
		run(name, s, false)
		run(name+" on etcd", s, true)
	}
	for name, s := range map[string]step{"rotate member": rotatingMemberKey, "confirm key": confirmingMemberKey} {
		run(name, s, false)
		run(name+" on etcd", s, true)
	}
	run("revoke by a CRL", revokingByFetchedCRL, false)
	run("revoke by a CRL on etcd", revokingByFetchedCRL, true)
	if len(lab.Missing(lab.TPMs...)) == 0 {
		run("prove a boot", provingBoot, false)
	}
	run("stage a root in an HSM", stagingRootInHSM, false)
	for name, s := range rootSteps {
		run(name, s, false)
		run(name+" on etcd", s, true)
	}
	run("revoke after a cut sync", revokingAfterSync, false)
	for layout, cas := range map[string][2]string{
		"kubeadm": {"ca", "front-proxy-ca"},
		"k3s":     {"tls/server-ca", "tls/client-ca"},
	} {
		run(layout+" first", firstControlPlane(layout), false)
		run(layout+" prefer record", differingControlPlane(layout, cas, etcdrecord.SideRecord), false)
		run(layout+" prefer disk", differingControlPlane(layout, cas, etcdrecord.SideDisk), false)
	}
	steps.Wait()
	for _, kind := range slices.Sorted(maps.Keys(m.counts)) {
		t.Logf("%4d %s", m.counts[kind], kind)
	}
}

func (tr *trial) joined() {
	tr.serve()
	tr.putSecret("old", "1")
	tr.do(tr.agent())
}

func joining(tr *trial) (act, check func()) {
	tr.serve()
	tr.putSecret("key", "value")
	return func() { tr.do(tr.agent()) }, func() {
		must.Equal(tr, "secret", lab.ReadFile(tr, tr.path(nodeDir, "secrets", "key")), "value")
		must.Equal(tr, "certificates", len(tr.member().Certificates), 2)
	}
}

// A new ttl makes the certificates due at once, as if half of their lifetime had passed.
func renewing(tr *trial) (act, check func()) {
	tr.joined()
	tr.setGrant("ttl: 1h")
	must.Get(tr.admin.DeleteSecret(tr.Context(), api.SecretRequest{Grant: "g", Key: "old"}))
	return func() { tr.do(tr.agent()) }, func() {
		for _, profile := range []string{api.ProfileKubelet, api.ProfileKubeletServer} {
			remaining := time.Until(certificate(tr.path(nodeDir), profile).NotAfter)
			must.Equal(tr, profile+" has the new ttl", remaining < 2*time.Hour, true)
		}
		must.Equal(tr, "certificates", len(tr.member().Certificates), 4)
	}
}

func approving(tr *trial) (act, check func()) {
	tr.serve("approval: manual", "certificates: [{name: p, commonName: p}]")
	waiting := tr.agent().Start(tr)
	waiting.AwaitLog(tr, "pending approval")
	waiting.Stop(tr, syscall.SIGTERM)
	return func() {
		tr.do(tr.server.Admin("approve", trialMember))
		tr.do(tr.agent())
	}, func() { certificate(tr.path(nodeDir), "p") }
}

func (tr *trial) checkRevoked() {
	must.Equal(tr, "state", tr.member().State, api.StateRevoked)
	left, _ := os.ReadDir(tr.path(nodeDir, "secrets")) // it need not be there
	must.Equal(tr, "files among the secrets", len(left), 0)
}

func revoking(tr *trial) (act, check func()) {
	tr.joined()
	saved := must.Get(state.Dir(tr.path(nodeDir)).Load())
	member := must.Get(transport.NewClient(saved.Addresses, saved.Pin, must.Get(pki.ParseKey(saved.Key))))
	held := must.Get(link.Open(must.Get(member.Upgrade(tr.Context(), api.PathLink, api.LinkProtocol))))
	tr.Cleanup(held.Close)
	go func() {
		for held.AwaitSyncRequest() == nil {
			continue
		}
	}()
	return func() {
			tr.do(tr.server.Admin("revoke", trialMember))
			tr.runWithRetry(tr.agent(), 3, "")
		}, func() {
			tr.checkRevoked()
			select {
			case <-held.Done():
			case <-time.After(lab.Timeout):
				tr.Error("the member still has its link")
			}
		}
}

// The sync is not repeated, so nothing writes again what it left half done.
func revokingAfterSync(tr *trial) (act, check func()) {
	tr.serve()
	tr.do(tr.agent())
	tr.putSecret("key", "value")
	return func() {
		tr.attempt(tr.agent())
		tr.do(tr.server.Admin("revoke", trialMember))
		tr.runWithRetry(tr.agent(), 3, "")
	}, tr.checkRevoked
}

// rotating runs the last of the rotation steps under the fault, and then has the node sync.
func rotating(steps ...api.RotateStep) step {
	// Repeating a step that has succeeded is refused, with a message that names the next step.
	last, done, keypairs := steps[len(steps)-1], "no rotation under way", 1
	nextCommand := map[api.RotateStep]string{api.RotateStage: "rotate promote", api.RotatePromote: "rotate retire"}
	if next, ok := nextCommand[last]; ok {
		done, keypairs = next, 2
	}
	return func(tr *trial) (act, check func()) {
		tr.serve()
		tr.do(tr.agent())
		keyset := func() *api.Keyset { return must.Get(tr.admin.Keyset(tr.Context(), api.KeysetKubernetes)) }
		first := keyset().Keypairs[0].ID
		for _, earlier := range steps[:len(steps)-1] {
			request := api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: api.KeysetKubernetes}, Step: earlier}
			must.Get(tr.admin.Rotate(tr.Context(), request))
			tr.do(tr.agent())
		}
		return func() {
				tr.runWithRetry(tr.server.Admin("ca", "rotate", string(last), api.KeysetKubernetes), 0, done)
				tr.do(tr.agent())
			}, func() {
				k, trusted := keyset(), x509.NewCertPool()
				must.Equal(tr, "keypairs", len(k.Keypairs), keypairs)
				must.Equal(tr, "the node's bundle", lab.ReadFile(tr, tr.path(nodeDir, "pki", "ca.crt")), k.Bundle)
				trusted.AppendCertsFromPEM([]byte(k.Bundle))
				for _, profile := range []string{api.ProfileKubelet, api.ProfileKubeletServer} {
					options := x509.VerifyOptions{Roots: trusted, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
					chain := must.Get(certificate(tr.path(nodeDir), profile).Verify(options))[0]
					byFirstCA := pki.KeypairID(chain[1]) == first
					promoted := slices.Contains(steps, api.RotatePromote)
					must.Equal(tr, "the first CA signed "+profile, byFirstCA, !promoted)
				}
			}
	}
}

// restoreCommand stops the server, and readies its successor on a new store.
func (tr *trial) restoreCommand() lab.Command {
	tr.server.Stop(tr, syscall.SIGKILL)
	tr.server.DataDir, tr.server.Flags = tr.path("restored"), tr.storeFlags()
	return lab.Cmd("muster", "restore", "--from", tr.path("backup"), "--data-dir", tr.server.DataDir).
		With(tr.server.Flags...)
}

func backingUp(tr *trial) (act, check func()) {
	tr.joined()
	return func() { tr.do(tr.server.Admin("backup", "--out", tr.path("backup"))) }, func() {
		tr.restoreCommand().Run(tr)
		tr.startServer()
	}
}

func restoring(tr *trial) (act, check func()) {
	tr.joined()
	tr.do(tr.server.Admin("backup", "--out", tr.path("backup")))
	restore := tr.restoreCommand()
	return func() { tr.runWithRetry(restore, 0, "already has data") }, tr.startServer
}

// checkShared checks that the trial's control-plane files are consistent, and that a second machine gets the same.
func (tr *trial) checkShared(layout string) controlplane.Bundle {
	other, l := tr.TempDir(), must.Get(controlplane.LayoutNamed(layout))
	recordSync(tr, tr.etcd, layout, other).Run(tr)
	own := must.Get(l.Read(tr.path("pki")))
	same := len(own) > 0 && maps.EqualFunc(own, must.Get(l.Read(other)), slices.Equal)
	must.Equal(tr, "both have the same files", same, true)
	return own
}

func firstControlPlane(layout string) step {
	return func(tr *trial) (act, check func()) {
		command := recordSync(tr, kvproxy.Start(tr, tr.emptyEtcd(), tr.atEtcd), layout, tr.path("pki"))
		return func() { tr.do(command) }, func() { tr.checkShared(layout) }
	}
}

// differingControlPlane gives a server the second of the CAs in place of the first.
func differingControlPlane(layout string, cas [2]string, prefer etcdrecord.Side) step {
	return func(tr *trial) (act, check func()) {
		command := recordSync(tr, kvproxy.Start(tr, tr.emptyEtcd(), tr.atEtcd), layout, tr.path("pki"))
		tr.do(command)
		wins, loses := map[string]string{}, map[string]string{}
		for _, suffix := range []string{".crt", ".key"} {
			file := cas[0] + suffix
			wins[file] = lab.ReadFile(tr, tr.path("pki", file))
			loses[file] = lab.ReadFile(tr, tr.path("pki", cas[1]+suffix))
			lab.WriteFile(tr, tr.path("pki", file), loses[file])
		}
		if prefer == etcdrecord.SideDisk {
			wins, loses = loses, wins
		}
		return func() { tr.do(command.With("--prefer", string(prefer))) }, func() {
			files, backups := tr.checkShared(layout), must.Get(filepath.Glob(tr.path("pki", "muster-backup", "*")))
			for file := range wins {
				must.Equal(tr, fmt.Sprint(file, " is the ", prefer, "'s"), string(files[file]) == wins[file], true)
				backups = slices.DeleteFunc(backups, func(dir string) bool {
					// A second run saves only the files that the first run has not replaced.
					saved, _ := os.ReadFile(filepath.Join(dir, file))
					return string(saved) != loses[file]
				})
			}
			must.Equal(tr, "whole backups of the other", len(backups), 1)
		}
	}
}
