package kubeadm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
)

// These are paths on a control-plane machine.
const (
	// DefaultDir is the default directory for muster's files.
	DefaultDir = "/etc/kubernetes/muster"
	// AdminKubeconfig is the kubeconfig that kubeadm writes for administrators.
	AdminKubeconfig = "/etc/kubernetes/admin.conf"

	manifestsDir = "/etc/kubernetes/manifests"
	manifestPath = manifestsDir + "/kube-apiserver.yaml"
	journalPath  = "/etc/kubernetes/muster-rollback.json"
)

// Options are the inputs of a [Plan]. Only Muster is required.
type Options struct {
	// Muster is an administrator's client of the muster server.
	Muster *client.Client

	// Root is an absolute path to use in place of / in every default path.
	Root string
	// Kubeconfig is the path of a cluster administrator's kubeconfig.
	Kubeconfig string
	// Dir is the absolute path of the directory for muster's files.
	Dir string
	// Address is the HOST:PORT at which the API server reaches the webhook.
	Address string
	// FailClosed makes the API server refuse nodes while muster does not answer. If it is nil, the setting stays.
	FailClosed *bool
	// NewKey replaces the API server's webhook key.
	NewKey bool
}

func (o Options) path(path string) string { return filepath.Join(o.Root, path) }

// Action says what a plan does to a file or to the ConfigMap.
type Action string

// These are the actions.
const (
	Create    Action = "create"
	Update    Action = "update"
	Unchanged Action = "unchanged"
)

// Change is what a plan does to one file, or to the ConfigMap.
type Change struct {
	// Target is the file's path, or [ConfigMapName].
	Target string `json:"target"`
	Action Action `json:"action"`
	// Diff is the unified diff of an update. A file that holds a private key has none.
	Diff string `json:"diff,omitempty"`
}

// Summary describes a plan to the user.
type Summary struct {
	// Dir is the directory of muster's files.
	Dir     string   `json:"dir"`
	Changes []Change `json:"changes"`
	// Restart is whether the API server restarts.
	Restart bool `json:"restart"`
	// Webhook is the address at which the API server reaches the webhook.
	Webhook    string `json:"webhook"`
	FailClosed bool   `json:"failClosed"`
	// EgressSocket is the socket through which the API server reaches nodes, if the muster server has one.
	EgressSocket string   `json:"egressSocket,omitempty"`
	Warnings     []string `json:"warnings,omitempty"`
}

// Changed reports whether the plan changes anything.
func (s Summary) Changed() bool {
	return slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Action != Unchanged })
}

// Plan is the change that makes this machine's API server use muster.
type Plan struct {
	Summary

	options   Options
	settings  settings
	key       webhookKey
	journal   journal
	apiServer *apiServer
	configMap *configMap
	// roots has the IDs of the roots that the API server must trust.
	roots []string
	// firstPin is the pin of the muster server's first root.
	firstPin api.Pin
	// keyIsNew is whether a rollback must delete the key.
	keyIsNew bool
	unlock   func()
}

// NewPlan reads the machine, the cluster and the muster server, and changes nothing. It locks the machine against
// other runs until the plan is closed.
func NewPlan(ctx context.Context, options Options) (*Plan, error) {
	path, err := findManifest(options)
	if err != nil {
		return nil, err
	}

	unlock, err := dirlock.Lock(options.path(manifestsDir))
	if errors.Is(err, dirlock.ErrHeld) {
		return nil, errors.New("another `muster kube setup --apply` is running on this machine. Wait for it to finish")
	}
	if err != nil {
		return nil, err
	}

	p := &Plan{options: options, unlock: unlock}
	if err := p.prepare(ctx, path); err != nil {
		unlock()
		return nil, err
	}
	return p, nil
}

// Close releases the plan's lock.
func (p *Plan) Close() { p.unlock() }

// Key returns the name of the API server's webhook key.
func (p *Plan) Key() string { return p.key.id.Short() }

// OldKey returns the name of the key that [Options.NewKey] replaces, or "".
func (p *Plan) OldKey() string { return p.key.replaces }

// findManifest returns the path of the API server's manifest. If the manifest is a symbolic link, it returns the link's
// target, so that the link stays.
func findManifest(options Options) (string, error) {
	path := options.path(manifestPath)
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		const hint = "run this on a control-plane machine. If this machine is about to join the control plane, " +
			"run `muster kube setup --out %s` first, then `kubeadm join --control-plane`, and then this command"
		return "", api.Errorf(api.CodeInvalid, "%s does not exist, so kubeadm runs no API server here", path).
			WithHint(hint, cmp.Or(options.Dir, options.path(DefaultDir)))
	}
	if err != nil {
		return "", err
	}

	if info.Mode()&fs.ModeSymlink != 0 {
		return filepath.EvalSymlinks(path)
	}
	return path, nil
}

func (p *Plan) prepare(ctx context.Context, path string) error {
	earlier, err := readJournal(p.options.path(journalPath))
	if err != nil {
		return err
	}
	podEdit, err := earlier.beginEdit(path)
	if err != nil {
		return err
	}
	text, err := podEdit.Original.text(path)
	if err != nil {
		return err
	}
	pod, err := parseStaticPod(path, text)
	if err != nil {
		return err
	}

	if err := p.chooseSettings(ctx, pod); err != nil {
		return err
	}
	if err := pod.configure(p.settings); err != nil {
		return err
	}
	if err := p.planFiles(ctx, earlier); err != nil {
		return err
	}
	if err := p.planManifest(pod, podEdit); err != nil {
		return err
	}
	if err := checkReachable(ctx, p.Webhook, p.EgressSocket); err != nil {
		return err
	}
	return p.planCluster(ctx, pod, earlier)
}

// chooseSettings asks the muster server what it offers.
func (p *Plan) chooseSettings(ctx context.Context, pod *staticPod) error {
	status, err := p.options.Muster.Status(ctx)
	if err != nil {
		return err
	}
	if status.Webhook == "" {
		return api.Errorf(api.CodeInvalid, "the muster server has no webhook for the API server to ask").
			WithHint("run `muster server install --webhook-listen 127.0.0.1:7444`, and then this command again")
	}

	files := filesDir(p.options, pod)
	if isWithin(string(files), p.options.path(manifestsDir)) {
		return api.Errorf(api.CodeInvalid, "%s is in the directory from which the kubelet reads static pods", files).
			WithHint("leave out --out, or name another directory")
	}

	p.settings = settings{files: files, socket: status.EgressSocket}
	p.firstPin = status.Pins.First
	p.Dir = string(files)
	p.EgressSocket = status.EgressSocket
	p.Webhook = webhookAddress(p.options.Address, files.WebhookAddress(), status.Webhook)
	return nil
}

// planFiles adds the edits of muster's own files.
func (p *Plan) planFiles(ctx context.Context, earlier journal) error {
	files := p.settings.files
	if _, err := os.Stat(p.Dir); errors.Is(err, fs.ErrNotExist) || earlier.NewDir == p.Dir {
		p.journal.NewDir = p.Dir
	}

	// A running API server reloads the authorization configuration, so the kubeconfig that it names is written first.
	kubeconfig, err := earlier.beginEdit(files.Path(kube.WebhookKubeconfig))
	if err != nil {
		return err
	}
	if err := p.planKubeconfig(ctx, &kubeconfig); err != nil {
		return err
	}
	p.addEdit(kubeconfig)

	authorization, err := earlier.beginEdit(files.Path(kube.AuthorizationFile))
	if err != nil {
		return err
	}
	p.FailClosed, err = planAuthorization(&authorization, files, p.options.FailClosed)
	if err != nil {
		return err
	}
	p.addEdit(authorization)

	if p.EgressSocket == "" {
		return nil
	}
	egress, err := earlier.beginEdit(files.Path(kube.EgressFile))
	if err != nil {
		return err
	}
	if err := planEgress(&egress, p.EgressSocket); err != nil {
		return err
	}
	p.addEdit(egress)
	return nil
}

func (p *Plan) planKubeconfig(ctx context.Context, edit *fileEdit) error {
	root, err := p.options.Muster.Keyset(ctx, api.KeysetRoot)
	if err != nil {
		return err
	}
	p.key, err = chooseKey(ctx, p.options.Muster, p.settings.files.Key(), p.options.NewKey)
	if err != nil {
		return err
	}
	p.roots = keypairIDs(root)
	p.keyIsNew = !p.key.isIn(edit.Original)

	serverName := kube.WebhookServerName(root, p.firstPin)
	webhook := api.WebhookResponse{Address: p.Webhook, ServerName: serverName, CABundle: root.Bundle}
	content, err := p.settings.files.Kubeconfig(webhook, p.key.signer)
	if err != nil {
		return err
	}
	if !sameYAML(edit.Original, content) {
		edit.Wanted = privateFile(content)
	}
	return nil
}

// planManifest adds the edit of the manifest. If neither the manifest nor a file changes, and the running API server
// trusts the right roots, it leaves out the annotation. So a manifest from `kubeadm upgrade` or `kubeadm join` causes
// no restart.
func (p *Plan) planManifest(pod *staticPod, edit fileEdit) error {
	_, podChanges, err := pod.result()
	if err != nil {
		return err
	}

	hasOtherRoots := trustsOtherRoots(p.key.trustedRoots, p.roots)
	if podChanges || p.Changed() || hasOtherRoots {
		hash := sha256.New()
		if hasOtherRoots {
			// The annotation must change even if an earlier run wrote the same files.
			hash.Write(fmt.Append(nil, p.key.trustedRoots))
		}
		for _, file := range p.journal.Edits {
			hash.Write(file.Wanted.Content)
		}
		pod.setFilesHash(hex.EncodeToString(hash.Sum(nil)[:8]))
	}

	text, podChanges, err := pod.result()
	if podChanges {
		edit.Wanted.Content = []byte(text)
	}
	p.Restart = edit.changes() || edit.needsWrite()
	p.addEdit(edit)
	return err
}

// planCluster checks the API server, and adds the change of the ConfigMap.
func (p *Plan) planCluster(ctx context.Context, pod *staticPod, earlier journal) error {
	var err error
	p.apiServer, err = connectLocally(cmp.Or(p.options.Kubeconfig, p.options.path(AdminKubeconfig)), pod.localAddress())
	if err != nil {
		return err
	}
	p.configMap = &configMap{client: p.apiServer.client, settings: p.settings}

	resumes := len(earlier.Edits) > 0
	if resumes {
		p.warn("An earlier run was interrupted. This run finishes the change, or rolls it back.")
	}

	running, err := p.apiServer.process(ctx)
	p.journal.OldProcess = earlier.OldProcess
	if p.journal.manifest().needsWrite() {
		p.journal.OldProcess = running
	}

	// The API server may be down because of an interrupted run, or because its manifest names files that are missing.
	// This run can fix both.
	mayRepair := resumes || (p.Changed() && lastValue(pod.flags, authorizationConfigFlag) != "")
	switch {
	case isRefusal(err):
		return api.Errorf(api.CodeInvalid, "%v", err).WithHint("give a cluster administrator's --kubeconfig")
	case err != nil && mayRepair:
		p.warn("The API server does not answer. %s will be updated, if necessary, once it does.", ConfigMapName)
		return nil
	case err != nil:
		return api.Errorf(api.CodeUnavailable, "%v", err).
			WithHint("nothing was changed. This machine's API server must be running before it is set up")
	}

	if err := p.apiServer.checkVersion(ctx); err != nil {
		return err
	}
	edit, err := p.configMap.preview(ctx)
	if err != nil {
		return err
	}
	p.Changes = append(p.Changes, describeUpdate(ConfigMapName, edit))

	egressFile := p.settings.files.Path(kube.EgressFile)
	usesEgress := lastValue(pod.flags, egressConfigFlag) == egressFile || strings.Contains(edit.before, egressFile)
	if usesEgress && p.EgressSocket == "" {
		p.warn("The cluster is set up to reach nodes through muster, but this muster server has no --egress-socket. "+
			"Give it that flag and run this command again, or remove --%s from the manifest and from %s.",
			egressConfigFlag, ConfigMapName)
	}
	return nil
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// addEdit adds an edit to the journal and to the summary.
func (p *Plan) addEdit(edit fileEdit) {
	p.journal.Edits = append(p.journal.Edits, edit)

	change := Change{Target: edit.Path, Action: Update}
	switch {
	case !edit.Original.Exists:
		change.Action = Create
	case !edit.changes() && !edit.needsWrite():
		change.Action = Unchanged
	case filepath.Base(edit.Path) != kube.WebhookKubeconfig:
		before, _ := edit.Original.text(edit.Path) // The file has already been parsed as text.
		after, _ := edit.Wanted.text(edit.Path)
		change.Diff = unifiedDiff(textEdit{before: before, after: after})
	}
	p.Changes = append(p.Changes, change)
}

func describeUpdate(target string, edit textEdit) Change {
	if !edit.changes() {
		return Change{Target: target, Action: Unchanged}
	}
	return Change{Target: target, Action: Update, Diff: unifiedDiff(edit)}
}

// unifiedDiff returns the hunks of a diff, without the header that would name the files.
func unifiedDiff(edit textEdit) string {
	full := diff.Diff("old", []byte(edit.before), "new", []byte(edit.after))
	_, hunks, _ := strings.Cut(string(full), "+++ new\n")
	return hunks
}
