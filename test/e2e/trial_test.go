package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/disk"
	"github.com/muster-k8s/muster/test/lab/kvproxy"
	"github.com/muster-k8s/muster/test/must"
)

// step prepares a trial. It returns the action to run under the fault, and the step's own checks to run afterwards.
type step func(*trial) (act, check func())

// trial is one run of a step, with a server, a node and files of its own.
type trial struct {
	*testing.T
	*injector
	root string
	disk *disk.Disk
	// etcd is the URL of an empty etcd, if the trial has asked for one.
	etcd   string
	etcds  chan string
	onEtcd bool

	// These are nil until [trial.serve].
	server *lab.Muster
	admin  *client.Client
	ticket string
	// excused is set once the fault has caused a command to fail.
	// revived is set once the server has been restarted after the fault killed it.
	excused, revived bool
}

// The directories of a trial, and its one member.
const serverDir, nodeDir, trialMember = "server", "node", "a"

func newTrial(t *testing.T, f fault, etcds chan string, onEtcd bool) *trial {
	tr := &trial{T: t, injector: &injector{fault: f}, root: t.TempDir(), etcds: etcds, onEtcd: onEtcd}
	tr.disk = disk.Watch(t, tr.root, tr.atDisk)
	return tr
}

func (tr *trial) path(names ...string) string {
	return filepath.Join(tr.root, filepath.Join(names...))
}

// emptyEtcd returns the trial's etcd, with no keys.
func (tr *trial) emptyEtcd() string {
	if tr.etcd == "" {
		tr.etcd = <-tr.etcds
		tr.Cleanup(func() { tr.etcds <- tr.etcd })
	}
	direct := must.Get(datastore.Config{URLs: []string{tr.etcd}}.Dial())
	defer direct.Close()
	must.Get(direct.Delete(tr.Context(), "/", clientv3.WithPrefix()))
	return tr.etcd
}

// storeFlags name a new store.
func (tr *trial) storeFlags() []string {
	flags := []string{"--token-file", tempFile(tr, recordToken)}
	if tr.onEtcd {
		return append(flags, "--datastore", kvproxy.StartForStore(tr, tr.emptyEtcd(), tr.atEtcd))
	}
	return flags
}

// serve starts the server, with a grant and a ticket of one use.
func (tr *trial) serve(spec ...string) {
	tr.newServer()
	tr.serveGrant(spec...)
}

// newServer chooses the server's data directory and a new store, and starts nothing.
func (tr *trial) newServer() {
	tr.server = lab.NewMuster(tr, tr.storeFlags()...)
	tr.server.DataDir = tr.path(serverDir)
}

// serveGrant is [trial.serve] after [trial.newServer].
func (tr *trial) serveGrant(spec ...string) {
	tr.startServer()
	tr.admin = must.Get(client.Open(tr.path(serverDir, "admin.yaml")))
	tr.Cleanup(tr.admin.Close)
	tr.setGrant(spec...)
	tr.ticket = tempFile(tr, must.Get(tr.admin.MintTicket(tr.Context(), api.TicketRequest{Grant: "g"})).Ticket)
}

func (tr *trial) startServer() {
	tr.server.Process = tr.disk.Start(tr.server.Command())
	tr.server.AwaitLog(tr, "msg=serving")
	if tr.admin != nil {
		tr.admin.Close() // The client's connection was to the previous server process.
	}
}

// revive starts the server again if the fault killed it, as systemd would.
func (tr *trial) revive() {
	if tr.fault.verdict == disk.Kill && strings.HasPrefix(tr.fault.Path, serverDir) && tr.hasInjected() && !tr.revived {
		tr.revived = true
		tr.server.Wait(tr)
		tr.startServer()
	}
}

func (tr *trial) setGrant(spec ...string) {
	grant := rostertest.Document("g", append(spec, lab.Token)...)
	must.Get(tr.admin.Apply(tr.Context(), api.ApplyRequest{Grants: []api.Grant{grant}}))
}

func (tr *trial) putSecret(key, value string) {
	must.Get(tr.admin.PutSecret(tr.Context(), api.SecretRequest{Grant: "g", Key: key, Value: []byte(value)}))
}

func (tr *trial) agent() lab.Command {
	return lab.Agent(tr.path(nodeDir), "--once", "--name", trialMember, "--ticket-file", tr.ticket)
}

func (tr *trial) member() *api.Member { return must.Get(tr.admin.Member(tr.Context(), trialMember)) }

// attempt runs a command under the fault, and returns its exit status and its output.
func (tr *trial) attempt(command lab.Command) (status int, said string) {
	p := tr.disk.Start(command)
	for deadline := time.Now().Add(lab.Timeout); !p.Ended(); time.Sleep(5 * time.Millisecond) {
		tr.revive()
		if time.Now().After(deadline) {
			tr.Fatalf("%s does not end", command.Args)
		}
	}
	tr.revive()
	return p.Wait(tr), p.Log()
}

// runWithRetry runs a command and expects the usual exit status. If the fault caused another status, it runs the
// command once more. If done is not "", the second run may instead fail with a message that contains done.
func (tr *trial) runWithRetry(command lab.Command, usual int, done string) {
	tr.Helper()
	status, said := tr.attempt(command)
	if status != usual && tr.hasInjected() && !tr.excused {
		tr.excused = true
		if tr.server != nil && !tr.server.Ended() {
			tr.checkNode()
		}
		if status, said = tr.attempt(command); done != "" && strings.Contains(said, done) {
			return
		}
	}
	if status != usual {
		tr.Fatalf("%s: exit status %d, want %d\n%s", command.Args, status, usual, said)
	}
}

func (tr *trial) do(command lab.Command) { tr.runWithRetry(command, 0, "") }

// play runs a step, checks what must hold after every step, and returns a description of the outcome.
func (tr *trial) play(s step) string {
	act, check := s(tr)
	tr.arm(true)
	act()
	tr.arm(false)
	tr.revive()
	files := tr.files()
	check()
	if tr.server == nil {
		return files
	}

	tr.checkNode()
	members, tickets := must.Get(tr.admin.Members(tr.Context())), must.Get(tr.admin.Tickets(tr.Context()))
	must.Equal(tr, "members", len(members), 1)
	must.Equal(tr, "uses of the token", tickets[0].Used, 1)
	if members[0].State != api.StateRevoked {
		must.Contain(tr, lab.Agent(tr.path(nodeDir), "--once").Run(tr), "up to date")
		must.Equal(tr, "state", tr.member().State, api.StateActive)
	}
	must.Get(tr.admin.VerifyAudit(tr.Context(), nil))
	return fmt.Sprintf("%s%d certificates\naudited: %s", files, len(members[0].Certificates), tr.audited())
}

func (tr *trial) checkNode() {
	if paths := credentialsIn(tr.path(nodeDir)); len(paths) > 0 {
		if err := checkRecorded(paths, tr.member().Certificates); err != nil {
			tr.Fatal(err)
		}
	}
}

// files lists the trial's files. It fails the test if a temporary file is left. A server writes some files in the
// background, so a temporary file counts as left only if it does not go away.
func (tr *trial) files() string {
	var list []string
	lab.Await(tr, "the last temporary file to go away", func() error {
		list = nil
		return fs.WalkDir(os.DirFS(tr.root), ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			if strings.HasPrefix(entry.Name(), ".") {
				return fmt.Errorf("%s is left behind", path)
			}

			info, err := entry.Info()
			if err == nil {
				list = append(list, fmt.Sprintln(variableParts.ReplaceAllString(path, ""), info.Mode()))
			}
			return err
		})
	})
	slices.Sort(list)
	return strings.Join(slices.Compact(list), "")
}

// audited lists the audit log's actions, except for those that every retry adds again.
func (tr *trial) audited() (actions []string) {
	for _, entry := range must.Get(tr.admin.AuditLog(tr.Context(), api.AuditFilter{})) {
		action := audit.Action(entry.Action)
		isRepeatable := action == audit.Backup || action == audit.RotateDataKey
		if action != audit.Refuse && (!isRepeatable || !slices.Contains(actions, entry.Action)) {
			actions = append(actions, entry.Action)
		}
	}
	return actions
}

func credentialsIn(stateDir string) []string {
	return must.Get(filepath.Glob(filepath.Join(stateDir, "pki", "*.pem")))
}

// checkRecorded checks that each file has a certificate with the matching key, and that the record lists it.
func checkRecorded(paths []string, record []api.Certificate) (faults error) {
	for _, path := range paths {
		pair, err := tls.LoadX509KeyPair(path, path)
		if err != nil {
			faults = errors.Join(faults, fmt.Errorf("%s: %w", path, err))
			continue
		}
		isSame := func(c api.Certificate) bool { return c.Fingerprint == pki.Fingerprint(pair.Leaf) }
		if !slices.ContainsFunc(record, isSame) {
			faults = errors.Join(faults, fmt.Errorf("the server has no record of %s", path))
		}
	}
	return faults
}
