package output

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeletconfig"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func newMachine(t *testing.T) Machine { return Machine{Dir: Dir(t.TempDir()), Root: t.TempDir()} }

func nodeContent(node api.Node) Content {
	kubelet := api.Profile{Name: api.ProfileKubelet, Keyset: api.KeysetKubernetes}
	serving := api.Profile{Name: api.ProfileKubeletServer, Keyset: api.KeysetKubernetes}
	return Content{Member: "a", Node: node, Credentials: []Credential{{kubelet, "client"}, {serving, "server"}}}
}

// configOf writes the files for a node, and returns its kubelet.yaml.
func configOf(t *testing.T, m Machine, node api.Node) *kubeletconfig.Config {
	must.Get(m.Write(nodeContent(node), nil))
	return must.Get(kubeletconfig.Parse(lab.ReadFile(t, m.KubeletConfigFile())))
}

func TestKubeletGetsTheRealNameServersUnderSystemdResolved(t *testing.T) {
	m := newMachine(t)
	must.Equal(t, "resolvConf is set without resolved", configOf(t, m, api.Node{}).Has("resolvConf"), false)

	lab.WriteFile(t, filepath.Join(m.Root, "run/systemd/resolve/resolv.conf"), "nameserver 192.0.2.53\n")
	for config, want := range map[string]string{
		"maxPods: 1":              "/run/systemd/resolve/resolv.conf",
		"resolvConf: null":        "/run/systemd/resolve/resolv.conf",
		"resolvConf: /etc/pods":   "/etc/pods",
		`{"resolvConf": ""}`:      "",
		"resolvConf: resolv.conf": filepath.Join(m.Root, "var/lib/kubelet/resolv.conf"),
	} {
		got := configOf(t, m, api.Node{KubeletConfig: config}).Text("resolvConf")
		must.Equal(t, "resolvConf for "+config, got, want)
	}
}

func TestRelativePathsStartAtTheMachinesOwnFile(t *testing.T) {
	m := newMachine(t)
	dir := t.TempDir()
	lab.WriteFile(t, filepath.Join(dir, "config.yaml"),
		"staticPodPath: manifests\nvolumePluginDir: ../plugins\npodLogsDir: /logs\n")
	t.Chdir(dir)
	m.Base = "config.yaml"

	config := configOf(t, m, api.Node{})
	must.Equal(t, "staticPodPath", config.Text("staticPodPath"), filepath.Join(dir, "manifests"))
	must.Equal(t, "volumePluginDir", config.Text("volumePluginDir"), filepath.Join(filepath.Dir(dir), "plugins"))
	must.Equal(t, "podLogsDir", config.Text("podLogsDir"), "/logs")
}

func TestMachinesPatchIsAppliedAfterTheGrantsAndNeitherChangesTheCredentials(t *testing.T) {
	m := newMachine(t)
	m.Patch = lab.WriteFile(t, filepath.Join(t.TempDir(), "patch.yaml"), "maxPods: 30\n")

	config := configOf(t, m, api.Node{
		KubeletConfig: "maxPods: 110\npodPidsLimit: 1\nkubeAPIQPS: 1\n",
		KubeletPatch:  json.RawMessage(`{"maxPods": 60, "podPidsLimit": 2, "tlsCertFile": "/other"}`),
	})
	got := []string{config.Text("maxPods"), config.Text("podPidsLimit"), config.Text("kubeAPIQPS")}
	must.Equal(t, "the machine's, the grant's and the cluster's value", [3]string(got), [3]string{"30", "2", "1"})
	must.Equal(t, "tlsCertFile", config.Text("tlsCertFile"), m.abs("pki/kubelet-server.pem"))
}

func TestHeldConfigurationKeepsTheFilesThatItRefersTo(t *testing.T) {
	m := newMachine(t)
	content := nodeContent(api.Node{})
	first := must.Get(m.Write(content, nil))

	content.Credentials = content.Credentials[:1]
	content.HoldKubeletConfig = true
	held := must.Get(m.Write(content, first.Files))
	must.Equal(t, "the held file", lab.ReadFile(t, m.KubeletConfigFile()), first.Kubelet.Current)

	content.KubeletConfig, content.OnTrial = held.Kubelet.Wanted, true
	tried := must.Get(m.Write(content, held.Files))
	must.Equal(t, "the serving certificate during the trial", m.Credential(api.ProfileKubeletServer), "server")

	content.OnTrial = false
	must.Get(m.Write(content, tried.Files))
	must.Equal(t, "the serving certificate afterwards", m.Credential(api.ProfileKubeletServer), "")
}
