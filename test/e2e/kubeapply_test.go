package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const (
	waitingForRestart = "for the kubelet to restart the API server"
	rolledBack        = "The machine is as it was, and the API server is ready."
)

// applyLab is a kubeadm control-plane machine, and a muster server with a webhook.
type applyLab struct {
	*lab.KubeadmMachine
	muster *lab.Muster
}

func startApplyLab(t *testing.T, serverFlags ...string) applyLab {
	machine := lab.StartKubeadmMachine(t)
	serverFlags = append(serverFlags, "--kubeconfig", machine.Kubeconfig)
	serverFlags = append(serverFlags, "--webhook-listen", "127.0.0.1:"+lab.FreePort(t))
	return applyLab{machine, lab.StartMuster(t, append(serverFlags, machine.CAFlags()...)...)}
}

func startApplyLabWithEgress(t *testing.T) (l applyLab, socketDir string) {
	socketDir = must.Get(os.MkdirTemp("", "egress")) // The path of t.TempDir is too long for a socket.
	return startApplyLab(t, "--egress-socket", filepath.Join(socketDir, "sock")), socketDir
}

// atTerminal returns a command whose standard input is a terminal, at which the user types the answer.
func atTerminal(command lab.Command, answer string) lab.Command {
	line := "'" + strings.Join(command.Args, "' '") + "'"
	command.Args = []string{"script", "--quiet", "--return", "--command", line, os.DevNull}
	return command.Input(answer + "\n")
}

func (l applyLab) apply(flags ...string) lab.Command {
	return l.muster.Admin("kube", "setup", "--apply", "--root", l.Root).With(flags...)
}

// beginApply starts the command, and returns once it has changed the manifest.
func (l applyLab) beginApply(t *testing.T, flags ...string) *lab.Process {
	t.Helper()
	run := l.apply(flags...).Start(t)
	run.AwaitLog(t, waitingForRestart)
	return run
}

// applyAndRestart runs the command to its end, and returns its output.
func (l applyLab) applyAndRestart(t *testing.T, flags ...string) string {
	t.Helper()
	run := l.beginApply(t, flags...)
	l.SyncPod(t)
	must.Equal(t, "exit status", run.Wait(t), 0)
	return run.Log()
}

// files describes every file and directory under /etc/kubernetes, except for kubectl's cache.
func (l applyLab) files(t *testing.T) string {
	var list strings.Builder
	must.Do(filepath.WalkDir(l.Dir, func(path string, entry fs.DirEntry, err error) error {
		must.Do(err)
		if entry.Name() == "cache" {
			return fs.SkipDir
		}
		fmt.Fprint(&list, path, " ", must.Get(entry.Info()).Mode())
		if !entry.IsDir() {
			fmt.Fprintf(&list, " %x", sha256.Sum256([]byte(lab.ReadFile(t, path))))
		}
		list.WriteString("\n")
		return nil
	}))
	return list.String()
}

func (l applyLab) webhookKeys(t *testing.T) (names []string) {
	var list api.List[api.WebhookKey]
	must.Do(json.Unmarshal([]byte(l.muster.Admin("get", "webhook-keys", "-o", "json").Run(t)), &list))
	for _, key := range list.Items {
		names = append(names, key.Name)
	}
	return names
}

// state describes all that the command may change.
func (l applyLab) state(t *testing.T) string {
	return fmt.Sprintln(l.files(t), l.ClusterConfiguration(t), l.webhookKeys(t))
}

// mustEnforce checks that the API server accepts a new member, and refuses it once it is revoked.
func (l applyLab) mustEnforce(t *testing.T, name string) {
	t.Helper()
	l.muster.Apply(t, "g", lab.Token)
	var node holder
	// The muster server may still be reconnecting to the restarted API server.
	lab.Await(t, "a join", func() error {
		command, dir := joinCommand(t, l.muster, "g", name)
		node = holderOf(l.Cluster, dir, "kubelet")
		return command.Try().Err
	})
	node.works(t)
	l.muster.Admin("revoke", name).Run(t)
	node.awaitRefusal(t, "revoked")
}

// flagsAndMounts lists a manifest's command, mounts and volumes, in sorted order.
func flagsAndMounts(t *testing.T, manifest string) string {
	pod := lab.ParsePod(t, manifest)
	lines := slices.Clone(pod.Spec.Containers[0].Command)
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		lines = append(lines, string(must.Get(json.Marshal(mount))))
	}
	for _, volume := range pod.Spec.Volumes {
		lines = append(lines, string(must.Get(json.Marshal(volume))))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestKubeSetupApplyEnablesRevocation(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	lab.Need(t, "script")
	t.Parallel()
	l, socketDir := startApplyLabWithEgress(t)
	dir := filepath.Join(l.Dir, "muster")

	before := l.state(t)
	plan := l.apply("--dry-run").Run(t)
	must.Contain(t, plan, "create "+dir+"/webhook.kubeconfig", "create "+dir+"/egress.yaml", "update "+l.Manifest,
		"-    - --authorization-mode=Node,RBAC", "+    - --authorization-config="+dir+"/authorization.yaml",
		"update ConfigMap kube-system/kubeadm-config", "+  - name: authorization-config")
	must.Contain(t, l.apply("--dry-run", "-o", "yaml").Run(t), "changed: true", "dryRun: true", "restart: true")
	declined := atTerminal(l.apply("--timeout", "1s"), "n").Try()
	must.Contain(t, declined.Stdout, "update "+l.Manifest, "Apply this plan?", "was not confirmed")
	must.Equal(t, "exit status without confirmation", declined.Status, 1)
	must.Equal(t, "state after a dry run", l.state(t), before)

	output := l.applyAndRestart(t, "--fail-closed")
	must.Contain(t, output, "update "+l.Manifest, "enforces revocation",
		"kubeadm join --control-plane", "muster kube setup --out "+dir+" --fail-closed")
	l.mustEnforce(t, "a")

	manifest := lab.ReadFile(t, l.Manifest)
	must.Contain(t, manifest, "--advertise-address="+lab.APIServerIP, "mountPath: "+socketDir)
	regenerated := l.GenerateManifest(t, l.ClusterConfiguration(t))
	must.Equal(t, "kubeadm's flags and mounts", flagsAndMounts(t, regenerated), flagsAndMounts(t, manifest))

	// A repeated run keeps --fail-closed. It also accepts the manifest that an upgrade would write.
	for _, content := range []string{manifest, regenerated} {
		lab.WriteFile(t, l.Manifest, content)
		before = l.state(t)
		must.Contain(t, l.apply().Run(t), "nothing to change")
		must.Contain(t, l.apply("-o", "json").Run(t), `"changed": false`, `"failClosed": true`)
		must.Equal(t, "state after a repeated run", l.state(t), before)
	}

	// The old process asks muster too, but that must not count as proof that a new key is in use.
	confirmed := atTerminal(l.apply("--new-key", "--timeout", "3s"), "y").Try()
	must.Contain(t, confirmed.Stdout, "Apply this plan?", rolledBack)
	must.Equal(t, "exit status without a restart", confirmed.Status, 4)
	must.Equal(t, "state after a rollback", l.state(t), before)
}

func TestKubeSetupApplyRollsBackWhileTheAPIServerIsDown(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	l := startApplyLab(t)
	// The rollback must restore these exact bytes, and the mode.
	lab.WriteFile(t, l.Manifest, "\ufeff"+strings.ReplaceAll(lab.ReadFile(t, l.Manifest), "\n", "\r\n"))
	must.Do(os.Chmod(l.Manifest, 0o400))
	before := l.state(t)

	finishRollback := func(run *lab.Process, status int, says string) {
		t.Helper()
		run.AwaitLog(t, "The original files are back")
		// A kubelet that is still starting the changed pod creates the directory of the pod's volume again.
		must.Do(os.Mkdir(filepath.Join(l.Root, "etc/kubernetes/muster"), 0o700))
		l.SyncPod(t)
		must.Equal(t, "exit status", run.Wait(t), status)
		must.Contain(t, run.Log(), says, rolledBack)
		must.Equal(t, "state", l.state(t), before)
	}

	run := l.beginApply(t)
	l.StopAPIServer(t)
	fails(t, l.apply(), 1, "is running on this machine")
	run.Signal(t, syscall.SIGINT)
	finishRollback(run, 1, "interrupted")

	// After a kill, the next run still knows the original files.
	run = l.beginApply(t)
	l.StopAPIServer(t)
	run.Stop(t, syscall.SIGKILL)
	finishRollback(l.beginApply(t, "--timeout", "2s"), 4, "An earlier run was interrupted")

	// This address accepts connections, but is not the webhook. The API server returns, and enforces nothing.
	run = l.beginApply(t, "--address", l.muster.Address)
	l.SyncPod(t)
	run.Stop(t, syscall.SIGKILL)
	finishRollback(l.beginApply(t, "--timeout", "10s"), 4, "gets no answer from muster's webhook")
}

func TestKubeSetupApplyFinishesAKilledRunAndReplacesAKey(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	l := startApplyLab(t)

	l.beginApply(t).Stop(t, syscall.SIGKILL)
	l.applyAndRestart(t)
	must.Contain(t, l.ClusterConfiguration(t), "authorization-config")
	must.Equal(t, "has a journal", strings.Contains(l.files(t), "rollback"), false)
	keys := l.webhookKeys(t)
	must.Equal(t, "keys", len(keys), 1)

	manifest := lab.ReadFile(t, l.Manifest)
	must.Contain(t, l.applyAndRestart(t, "--new-key"), "muster delete webhook-key "+keys[0])
	must.Equal(t, "the kubelet sees the same manifest", lab.ReadFile(t, l.Manifest) == manifest, false)
	l.muster.Admin("delete", "webhook-key", keys[0], "--force").Run(t)
	l.mustEnforce(t, "a")
}

// denyConfigMapUpdates lets the dry run of an update of kubeadm-config pass, and refuses the real update.
const denyConfigMapUpdates = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps]}]
  validations: [{expression: "request.dryRun || object.metadata.name != 'kubeadm-config'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen}
spec: {policyName: frozen, validationActions: [Deny]}
`

func TestKubeSetupApplyRollsBackIfTheConfigMapCannotBeUpdated(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	l := startApplyLab(t)
	l.Kubectl("create", "-f", "-").Input(denyConfigMapUpdates).Run(t)
	before := l.state(t)

	run := l.beginApply(t)
	l.SyncPod(t)
	run.AwaitLog(t, "The original files are back")
	l.SyncPod(t)
	must.Equal(t, "exit status", run.Wait(t), 1)
	must.Contain(t, run.Log(), "cannot update ConfigMap kube-system/kubeadm-config", rolledBack)
	must.Equal(t, "state", l.state(t), before)

	l.Kubectl("-n", "kube-system", "delete", "configmap", "kubeadm-config").Run(t)
	fails(t, l.apply(), 2, "kubeadm does not manage it")
}

func TestControlPlaneMachineThatJoinsLaterEnforcesRevocation(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	l, socketDir := startApplyLabWithEgress(t)
	l.applyAndRestart(t)
	joined := l.GenerateManifest(t, l.ClusterConfiguration(t))
	dir := filepath.Join(l.Dir, "muster")

	// The machine becomes one that has not joined yet.
	l.StopAPIServer(t)
	must.Do(os.RemoveAll(dir))
	must.Do(os.RemoveAll(filepath.Dir(l.Manifest)))
	fails(t, l.apply(), 2, "muster kube setup --out "+dir)

	l.muster.Admin("kube", "setup", "--out", dir).Run(t)
	lab.WriteFile(t, l.Manifest, joined)
	// The API server must start although the machine has no muster server yet, and so no egress socket.
	must.Do(os.Rename(socketDir, socketDir+".hidden"))
	l.SyncPod(t)
	must.Do(os.Rename(socketDir+".hidden", socketDir))
	must.Contain(t, l.apply().Run(t), "nothing to change")
	l.mustEnforce(t, "a")

	// If the machine joined without the files, its API server is down, and --apply fixes that.
	l.StopAPIServer(t)
	must.Do(os.RemoveAll(dir))
	must.Contain(t, l.applyAndRestart(t), "The API server does not answer")
	l.mustEnforce(t, "b")

	l.muster.Flags = slices.DeleteFunc(l.muster.Flags, func(flag string) bool {
		return flag == "--egress-socket" || strings.HasPrefix(flag, socketDir)
	})
	l.muster.Restart(t)
	fails(t, l.apply("--dry-run"), 0, "this muster server has no --egress-socket")
}

func TestKubeSetupApplyRefusesBadInputAndChangesNothing(t *testing.T) {
	lab.Need(t, "kubeadm")
	t.Parallel()
	machine := lab.NewKubeadmMachine(t, "http://127.0.0.1:"+lab.FreePort(t))
	l := applyLab{machine, lab.StartMuster(t, "--webhook-listen", "127.0.0.1:"+lab.FreePort(t))}
	refuses := func(command lab.Command, status int, says ...string) {
		t.Helper()
		before := l.files(t)
		fails(t, command, status, says...)
		must.Equal(t, "files", l.files(t), before)
	}

	refuses(l.muster.Admin("kube", "setup", "--out", l.PKI("muster"), "--dry-run"), 2, "only with --apply")
	refuses(applyLab{machine, lab.StartMuster(t)}.apply(), 2, "muster server install --webhook-listen 127.0.0.1:7444")
	refuses(l.apply("--timeout", "0"), 2, "--timeout")
	refuses(l.apply("--out", filepath.Dir(l.Manifest)), 2, "static pods")
	refuses(l.apply("--kubeconfig", l.PKI("absent")), 2, "cannot use the kubeconfig")
	refuses(l.apply("--address", "127.0.0.1:"+lab.FreePort(t)), 1, "cannot reach muster's webhook")
	refuses(l.apply(), 1, "must be running")

	edited := lab.WriteFile(t, filepath.Join(l.Dir, "muster/authorization.yaml"), "authorizers: [{type: ABAC}]\n")
	refuses(l.apply(), 2, edited+" has settings that muster did not write")

	stock := lab.ReadFile(t, l.Manifest)
	foreign := strings.Replace(stock, "--authorization-mode=Node,RBAC", "--authorization-config=/etc/own.yaml", 1)
	lab.WriteFile(t, l.Manifest, foreign)
	refuses(l.apply(), 2, "another authorization configuration", "/etc/own.yaml", "Set it up by hand")

	lab.WriteFile(t, l.Manifest, stock+"\t- broken")
	refuses(l.apply(), 2, "not valid YAML")

	must.Do(os.Remove(l.Manifest))
	refuses(l.apply(), 2, "kube-apiserver.yaml does not exist")
	must.Equal(t, "webhook keys", len(l.webhookKeys(t)), 0)
}
