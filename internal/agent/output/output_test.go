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
	_, err := d.Write(Content{
		Member: "a", Node: api.Node{APIServer: "https://api.example", KubeletConfig: kubeletConfig},
		Trust: []api.Trust{{Keyset: api.KeysetKubernetes, Bundle: "CA"}},
		Credentials: []Credential{
			{api.Profile{Name: api.ProfileKubelet, Keyset: api.KeysetKubernetes, Usages: []api.Usage{api.UsageClient}}, "client"},
			{api.Profile{Name: api.ProfileKubeletServer, Keyset: api.KeysetKubernetes, Usages: []api.Usage{api.UsageServer}}, "server"},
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
	must.Equal(t, "kubelet.yaml", strings.ReplaceAll(lab.ReadFile(t, d.abs("kubelet.yaml")), string(d), "DIR"), banner+`kind: KubeletConfiguration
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
	path := string(must.Get(exec.Command("sh", "-c", `. "$0" && printf %s "$KUBECONFIG"`, d.abs("node.env")).Output()))
	config := must.Get(clientcmd.BuildConfigFromFlags("", path))
	must.Equal(t, "kubeconfig", config.Host+lab.ReadFile(t, config.CAFile)+lab.ReadFile(t, config.KeyFile), "https://api.exampleCAclient")
}
