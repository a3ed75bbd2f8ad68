package kubeadm

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

var (
	webhookOnly = settings{files: "/etc/kubernetes/muster"}
	withEgress  = settings{files: "/etc/kubernetes/muster", socket: "/run/muster/egress.sock"}
)

const handEditedPod = `# Ask the platform team before changing this file.

apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
spec:
  containers:
  - name: sidecar
    command: [proxy, --authorization-mode=none]
  - command:
    - kube-apiserver
    - --advertise-address=192.0.2.7 # the second interface
    - --authorization-mode=Node,RBAC
    - "--kubelet-preferred-address-types=InternalDNS,Hostname"
    name: kube-apiserver
    fieldOfTheFuture: 010
    volumeMounts:
    - {mountPath: /var/log/audit, name: audit}
  volumes:
  - {hostPath: {path: /var/log/audit}, name: audit}
`

const configuredPod = `# Ask the platform team before changing this file.

apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
spec:
  containers:
  - name: sidecar
    command: [proxy, --authorization-mode=none]
  - command:
    - kube-apiserver
    - --advertise-address=192.0.2.7 # the second interface
    - --authorization-config=/etc/kubernetes/muster/authorization.yaml
    - --egress-selector-config-file=/etc/kubernetes/muster/egress.yaml
    - --kubelet-preferred-address-types=Hostname,InternalDNS
    name: kube-apiserver
    fieldOfTheFuture: 010
    volumeMounts:
    - {mountPath: /var/log/audit, name: audit}
    - mountPath: /etc/kubernetes/muster
      name: muster
      readOnly: true
    - mountPath: /run/muster
      name: muster-egress
      readOnly: true
  volumes:
  - {hostPath: {path: /var/log/audit}, name: audit}
  - hostPath:
      path: /etc/kubernetes/muster
      type: DirectoryOrCreate
    name: muster
  - hostPath:
      path: /run/muster
      type: DirectoryOrCreate
    name: muster-egress
`

func configurePod(content string, s settings) (edited string, changed bool, err error) {
	text, err := privateFile([]byte(content)).text("pod.yaml")
	if err != nil {
		return "", false, err
	}
	pod, err := parseStaticPod("pod.yaml", text)
	if err != nil {
		return "", false, err
	}
	if err := pod.configure(s); err != nil {
		return "", false, err
	}
	return pod.result()
}

func TestManifestKeepsHandMadeChangesInEveryEncoding(t *testing.T) {
	const mode = "    - --authorization-mode=Node,RBAC\n"
	for name, content := range map[string]string{
		"plain":            handEditedPod,
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(handEditedPod, "\n", "\r\n"),
		"trailing spaces":  strings.ReplaceAll(handEditedPod, "RBAC\n", "RBAC  \n"),
		"a separate value": strings.Replace(handEditedPod, mode, "    - --authorization_mode\n    - Node,RBAC\n", 1),
	} {
		edited, _, err := configurePod(content, withEgress)
		must.Do(err)
		must.Equal(t, name, edited, configuredPod)
	}

	_, changed, err := configurePod(configuredPod, withEgress)
	must.Do(err)
	must.Equal(t, "a second edit changes the manifest", changed, false)
}

func TestManifestInJSONIsNoLongerTakenForJSON(t *testing.T) {
	edited, _, err := configurePod(string(must.Get(yaml.YAMLToJSON([]byte(handEditedPod)))), withEgress)
	must.Do(err)
	must.Equal(t, "starts with a brace", strings.HasPrefix(edited, "{"), false)
	must.Equal(t, "data", sameYAML(privateFile([]byte(edited)), []byte(configuredPod)), true)
}

func TestFlagsInArgsStayInArgs(t *testing.T) {
	const command = "  - command:\n    - kube-apiserver\n"
	edited, _, err := configurePod(strings.Replace(handEditedPod, command, command+"    args:\n", 1), withEgress)
	must.Do(err)
	must.Equal(t, "manifest", edited, strings.Replace(configuredPod, command, command+"    args:\n", 1))
}

func TestEgressVolumeFollowsTheSocket(t *testing.T) {
	edited, _, err := configurePod(configuredPod, settings{files: withEgress.files, socket: "/run/other/sock"})
	must.Do(err)
	must.Equal(t, "manifest", edited, strings.ReplaceAll(configuredPod, "/run/muster", "/run/other"))
}

func TestManifestWithSettingsThatWouldBeLostIsRefused(t *testing.T) {
	const mode = "--authorization-mode=Node,RBAC"
	for _, c := range []struct{ old, replacement, says string }{
		{mode, "--authorization-mode=Node,RBAC,Webhook", "only Node and RBAC"},
		{mode, "--authorization-config=/own/authorization.yaml", "another authorization configuration"},
		{mode, mode + "\n    - --authorization-webhook-version=v1", "cannot be combined"},
		{mode, mode + "\n    - --egress-selector-config-file=/own/konnectivity.yaml", "another egress configuration"},
		{mode, "--v=2", "does not have kubeadm's"},
		{"name: audit", "name: muster", "conflicts"},
		{"mountPath: /var/log/audit", "mountPath: /etc/kubernetes/muster/", "conflicts"},
		{"010", "&a 010\n    copy: *a", "aliases"},
		{"kind: Pod", "kind: Deployment", "is not a Pod"},
		{"kind: Pod", "kind: Pod\n---", "2 documents"},
		{"metadata:\n", "metadata:\n  annotations: [a]\n", "invalid field"},
	} {
		_, _, err := configurePod(strings.ReplaceAll(handEditedPod, c.old, c.replacement), withEgress)
		must.Fail(t, err, api.CodeInvalid, c.says)
	}
}

func TestEgressConfigurationOfTheUserStaysIfMusterHasNoSocket(t *testing.T) {
	const mode, egress = "--authorization-mode=Node,RBAC", "--egress-selector-config-file=/own/konnectivity.yaml"
	edited, _, err := configurePod(strings.Replace(handEditedPod, mode, mode+"\n    - "+egress, 1), webhookOnly)
	must.Do(err)
	must.Contain(t, edited, egress, "types=InternalDNS,Hostname")
}

func TestLocalAddressIsNeverTheAdvertisedOne(t *testing.T) {
	for flags, want := range map[string]string{
		"--v=2":                  "127.0.0.1:6443",
		"--bind-address=0.0.0.0": "127.0.0.1:6443",
		"--bind-address=2001:db8::1\n    - --secure-port=8443": "[2001:db8::1]:8443",
	} {
		content := strings.Replace(handEditedPod, "--authorization-mode=Node,RBAC", flags, 1)
		must.Equal(t, flags, must.Get(parseStaticPod("pod.yaml", content)).localAddress(), want)
	}
}

const musterVolume = `  extraVolumes:
  - name: muster
    hostPath: /etc/kubernetes/muster
    mountPath: /etc/kubernetes/muster
    readOnly: true
    pathType: DirectoryOrCreate
`

func TestClusterConfigurationOfBothVersionsKeepsOtherFields(t *testing.T) {
	const path = "/etc/kubernetes/muster/authorization.yaml"
	const listItem = "  - name: authorization-config\n    value: " + path + "\n"
	for _, c := range []struct{ version, before, after string }{
		{v1beta4, "apiServer: {}\n", "apiServer:\n  extraArgs:\n" + listItem},
		{v1beta4, "apiServer:\n", "apiServer:\n  extraArgs:\n" + listItem},
		{
			v1beta4,
			"apiServer:\n  extraArgs:\n" +
				"  - {name: authorization-mode, value: 'Node,RBAC'}\n  - {name: v, value: \"2\"}\n",
			"apiServer:\n  extraArgs:\n  - {name: v, value: \"2\"}\n" + listItem,
		},
		{
			v1beta3,
			"apiServer:\n  extraArgs:\n    authorization-mode: Node,RBAC\n    profiling: \"false\"\n",
			"apiServer:\n  extraArgs:\n    profiling: \"false\"\n    authorization-config: " + path + "\n",
		},
	} {
		rest := "apiVersion: " + c.version + "\nfieldOfTheFuture: 1.10\n"
		edited := must.Get(configureCluster(c.before+rest, webhookOnly))
		must.Equal(t, "configuration", edited, c.after+musterVolume+rest)

		// An edit that changes nothing also leaves the layout alone.
		spaced := strings.Replace(edited, "apiVersion", "\n\napiVersion", 1)
		must.Equal(t, "a second edit", must.Get(configureCluster(spaced, webhookOnly)), spaced)
	}
}

func TestClusterConfigurationWithSettingsThatWouldBeLostIsRefused(t *testing.T) {
	for _, c := range []struct{ version, apiServer, says string }{
		{v1beta3, "{extraArgs: {authorization-config: /own.yaml}}", "another authorization configuration"},
		{v1beta4, "{extraArgs: [{name: authorization-mode, value: ABAC}]}", "only Node and RBAC"},
		{v1beta4, "{extraArgs: {v: '2'}}", "is not valid for"},
		{v1beta4, "{extraVolumes: [{name: muster, hostPath: /a, mountPath: /a}]}", "conflicts"},
		{"kubeadm.k8s.io/v2", "{}", "can edit only"},
	} {
		_, err := configureCluster("apiVersion: "+c.version+"\napiServer: "+c.apiServer+"\n", webhookOnly)
		must.Fail(t, err, api.CodeInvalid, c.says)
	}
}

func FuzzASecondEditOfAManifestChangesNothing(f *testing.F) {
	f.Add(handEditedPod)
	f.Add(configuredPod)
	f.Fuzz(func(t *testing.T, content string) {
		edited, _, err := configurePod(content, withEgress)
		if err != nil {
			return
		}
		if _, changed, err := configurePod(edited, withEgress); err != nil || changed {
			t.Fatalf("changed: %t, error: %v, manifest:\n%s", changed, err, edited)
		}
	})
}

func FuzzASecondEditOfAClusterConfigurationChangesNothing(f *testing.F) {
	f.Add("apiVersion: " + v1beta3 + "\napiServer: {extraArgs: {v: '2'}}\n")
	f.Add("apiVersion: " + v1beta4 + "\napiServer:\n  extraArgs: [{name: v, value: '2'}]\n" + musterVolume)
	f.Fuzz(func(t *testing.T, content string) {
		edited, err := configureCluster(content, withEgress)
		if err != nil {
			return
		}
		if again, err := configureCluster(edited, withEgress); err != nil || again != edited {
			t.Fatalf("error: %v, first edit:\n%s\nsecond edit:\n%s", err, edited, again)
		}
	})
}
