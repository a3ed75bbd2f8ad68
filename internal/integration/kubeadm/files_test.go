package kubeadm

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func editOf(content string) *fileEdit {
	file := privateFile([]byte(content))
	return &fileEdit{Path: "file.yaml", Original: file, Wanted: file, found: file}
}

func TestFailClosedStaysUntilItIsTurnedOff(t *testing.T) {
	files := webhookOnly.files
	edit := editOf("\ufeff" + strings.ReplaceAll(string(files.Authorization(true)), "\n", "\r\n"))
	must.Equal(t, "fails closed", must.Get(planAuthorization(edit, files, nil)), true)
	must.Equal(t, "the file changes", edit.changes(), false)

	must.Equal(t, "fails closed", must.Get(planAuthorization(edit, files, new(false))), false)
	must.Contain(t, string(edit.Wanted.Content), "NoOpinion")
}

func TestFileThatTheUserHasExtendedIsNotReplaced(t *testing.T) {
	files := webhookOnly.files
	_, err := planAuthorization(editOf(string(files.Authorization(false))+"- {type: ABAC, name: abac}\n"), files, nil)
	must.Fail(t, err, api.CodeInvalid, "muster did not write")

	egress := string(kube.Egress("/old/sock"))
	must.Fail(t, planEgress(editOf(egress+"- name: etcd\n"), "/old/sock"), api.CodeInvalid, "muster did not write")

	edit := editOf(egress)
	must.Do(planEgress(edit, "/new/sock"))
	must.Contain(t, string(edit.Wanted.Content), "/new/sock")
}

func TestDirectoryOfAnEarlierSetupIsKept(t *testing.T) {
	root := t.TempDir()
	earlier := kube.Setup(filepath.Join(root, "opt/muster"))
	pod := &staticPod{flags: []flag{{Name: authorizationConfigFlag, Value: earlier.Path(kube.AuthorizationFile)}}}
	must.Equal(t, "without muster's key", filesDir(Options{Root: root}, pod), kube.Setup(root+DefaultDir))

	must.Get(earlier.Write(api.WebhookResponse{Address: "192.0.2.1:7444"}, must.Get(pki.NewKey()), false))
	must.Equal(t, "with muster's key", filesDir(Options{Root: root}, pod), earlier)
	must.Equal(t, "outside --root", filesDir(Options{Root: "/other"}, pod), kube.Setup("/other"+DefaultDir))
	must.Equal(t, "saved address", earlier.WebhookAddress(), "192.0.2.1:7444")
}

func TestWebhookAddressOfAnEarlierRunIsKept(t *testing.T) {
	const server = "127.0.0.1:7444"
	must.Equal(t, "first run", webhookAddress("", "", server), server)
	must.Equal(t, "earlier --address", webhookAddress("", "muster.example:7444", server), "muster.example:7444")
	must.Equal(t, "new --address", webhookAddress("192.0.2.1:1", "muster.example:7444", server), "192.0.2.1:1")
	must.Equal(t, "the server's port has changed", webhookAddress("", "127.0.0.1:1", server), server)
}

func TestEgressSocketOnAnotherMachineIsRefused(t *testing.T) {
	webhook := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer webhook.Close()
	err := checkReachable(t.Context(), webhook.Addr().String(), filepath.Join(t.TempDir(), "absent"))
	must.Fail(t, err, api.CodeInvalid, "not on this machine")
}

func TestKubernetesThatNamesNoCertificateIsRefused(t *testing.T) {
	must.Fail(t, checkVersion("v1.31.4"), api.CodeInvalid, "1.32 or later")
	must.Do(checkVersion("v1.32.0-rc.1"))
}

// writtenJournal returns the journal of a run that has created one file and changed the manifest, and its path.
func writtenJournal(t *testing.T) (journal, string) {
	dir := t.TempDir()
	must.Do(os.WriteFile(filepath.Join(dir, "manifest"), []byte("original"), 0o600))

	var j journal
	for _, name := range []string{"file", "manifest"} {
		edit := must.Get(journal{}.beginEdit(filepath.Join(dir, name)))
		edit.Wanted = privateFile([]byte("wanted"))
		j.Edits = append(j.Edits, edit)
	}
	path := filepath.Join(dir, "journal")
	must.Do(j.save(path))
	must.Do(j.checkUnchanged())
	must.Do(j.write())
	return j, path
}

func TestManifestThatAnotherProgramHasRewrittenIsNotRolledBack(t *testing.T) {
	j, path := writtenJournal(t)
	must.Equal(t, "edits in the journal", len(must.Get(readJournal(path)).Edits), 2)
	must.Do(os.WriteFile(j.manifest().Path, []byte("upgraded"), 0o600))

	must.Contain(t, j.restore().Error(), "another program has changed")
	must.Equal(t, "manifest", string(must.Get(os.ReadFile(j.manifest().Path))), "upgraded")
	must.Equal(t, "the file that it names", string(must.Get(os.ReadFile(j.Edits[0].Path))), "wanted")
	must.Equal(t, "edits in the outdated journal", len(must.Get(readJournal(path)).Edits), 0)
}

func TestPlanIsRefusedOnceItsFilesHaveChanged(t *testing.T) {
	j, _ := writtenJournal(t)
	must.Contain(t, j.checkUnchanged().Error(), "has changed since the plan was made")
}

func TestDamagedJournalIsReported(t *testing.T) {
	_, path := writtenJournal(t)
	must.Do(os.WriteFile(path, []byte("{}"), 0o600))
	_, err := readJournal(path)
	must.Fail(t, err, api.CodeInvalid, "damaged")
}
