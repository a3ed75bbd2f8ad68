package output

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func write(d Dir, kubeletConfig string) error {
	profile := func(name string, usage api.Usage) api.Profile {
		return api.Profile{Name: name, Keyset: api.KeysetKubernetes, Usages: []api.Usage{usage}}
	}
	_, err := Machine{Dir: d, Root: string(d)}.Write(Content{
		Member: "a",
		Node:   api.Node{APIServer: "https://api.example", KubeletConfig: kubeletConfig},
		Trust:  []api.Trust{{Keyset: api.KeysetKubernetes, Bundle: "CA"}},
		Credentials: []Credential{
			{profile(api.ProfileKubelet, api.UsageClient), "client"},
			{profile(api.ProfileKubeletServer, api.UsageServer), "server"},
		},
	}, nil)
	return err
}

func TestKubeletGetsTheClustersSettingsWithMustersCredentials(t *testing.T) {
	d := Dir(t.TempDir())
	must.Do(write(d, `kind: KubeletConfiguration
authentication:
  webhook: {enabled: true}
  x509:
rotateCertificates: true
serverTLSBootstrap: true
tlsCertFile: /old
futureSetting: {size: 12345678901234567890, mode: "on"}
`))
	written := strings.ReplaceAll(lab.ReadFile(t, d.abs("kubelet.yaml")), string(d), "DIR")
	must.Equal(t, "kubelet.yaml", written, banner+`kind: KubeletConfiguration
authentication:
  webhook: {enabled: true}
  x509:
    clientCAFile: DIR/pki/ca.crt
rotateCertificates: false
serverTLSBootstrap: false
tlsCertFile: DIR/pki/kubelet-server.pem
futureSetting: {size: 12345678901234567890, mode: "on"}
tlsPrivateKeyFile: DIR/pki/kubelet-server.pem
`)
	must.Fail(t, write(d, "- a list"), "", "kubelet-config")
}

func TestPathsStayTextInEveryFile(t *testing.T) {
	d := Dir(filepath.Join(t.TempDir(), "a b: \"$HOME\" `id` \\ #'"))
	must.Do(write(d, ""))

	shell := exec.Command("sh", "-c", `. "$0" && printf %s "$KUBECONFIG"`, d.abs("node.env"))
	config := must.Get(clientcmd.BuildConfigFromFlags("", string(must.Get(shell.Output()))))
	must.Equal(t, "API server", config.Host, "https://api.example")
	must.Equal(t, "CA", lab.ReadFile(t, config.CAFile), "CA")
	must.Equal(t, "key", lab.ReadFile(t, config.KeyFile), "client")
}
