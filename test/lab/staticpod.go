package lab

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// KubeadmMachine is a control-plane machine in a directory. kubeadm generates its API server's static pod manifest,
// its admin.conf and its ConfigMap kubeadm-config.
//
// No kubelet watches the manifest. A test calls [KubeadmMachine.SyncPod] at the moment when a kubelet would act, and so
// decides how long the old API server keeps answering.
type KubeadmMachine struct {
	*Cluster
	// Root is the directory that stands for the machine's /.
	Root string
	// Manifest is the path of kube-apiserver.yaml.
	Manifest string
}

const (
	initConfiguration = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s, bindPort: %s}
nodeRegistration: {name: cp-1, criSocket: "unix:///run/none.sock"}
---
`
	clusterConfiguration = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
certificatesDir: %q
etcd: {external: {endpoints: [%q]}}
`
)

// StartKubeadmMachine starts etcd and an API server. The machine's admin.conf names a port on which nothing listens,
// like a load balancer that is down. [Cluster.Kubeconfig] names the API server itself.
func StartKubeadmMachine(t T) *KubeadmMachine {
	t.Helper()
	m := NewKubeadmMachine(t, StartEtcd(t))
	m.SyncPod(t)
	m.createKubeadmObjects(t)
	m.UploadConfig().Run(t)
	return m
}

// UploadConfig returns the command that creates ConfigMap kubeadm-config.
func (m *KubeadmMachine) UploadConfig() Command {
	return Cmd("kubeadm", "init", "phase", "upload-config", "kubeadm",
		"--config", filepath.Join(m.Root, "kubeadm.yaml"), "--kubeconfig", m.Kubeconfig)
}

// NewKubeadmMachine writes a machine's files, and starts nothing.
func NewKubeadmMachine(t T, etcdURL string) *KubeadmMachine {
	t.Helper()
	root := t.TempDir()
	dir := filepath.Join(root, "etc/kubernetes")
	m := &KubeadmMachine{
		Cluster:  NewClusterIn(t, dir),
		Root:     root,
		Manifest: filepath.Join(dir, "manifests/kube-apiserver.yaml"),
	}
	if Isolated() {
		// As on a real machine, the API server's certificate is then not valid for a loopback address.
		m.host = APIServerIP
		m.URL = "https://" + m.host + ":" + m.port
		m.IssueCertificates(t)
	}
	Kubeadm(t, "kubeconfig", "admin", "--kubeconfig-dir", dir, "--cert-dir", m.PKI(""),
		"--apiserver-advertise-address", APIServerIP, "--control-plane-endpoint", m.host+":"+FreePort(t)).Run(t)

	version := Cmd("kubeadm", "version", "-o", "short").Run(t)
	cluster := fmt.Sprintf(clusterConfiguration, version, m.PKI(""), etcdURL)
	if !Isolated() {
		cluster += "apiServer: {extraArgs: [{name: bind-address, value: 127.0.0.1}]}\n"
	}
	WriteFile(t, filepath.Join(root, "kubeadm.yaml"), m.withInitConfiguration(cluster))
	WriteFile(t, m.Manifest, m.GenerateManifest(t, cluster))
	return m
}

func (m *KubeadmMachine) withInitConfiguration(cluster string) string {
	return fmt.Sprintf(initConfiguration, APIServerIP, m.port) + cluster
}

// ClusterConfiguration returns the ClusterConfiguration in ConfigMap kubeadm-config.
func (m *KubeadmMachine) ClusterConfiguration(t T) string {
	t.Helper()
	return m.Kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config",
		"-o", "jsonpath={.data.ClusterConfiguration}").Run(t)
}

// GenerateManifest returns the API server's manifest that kubeadm generates for this machine from a
// ClusterConfiguration. `kubeadm upgrade` and `kubeadm join` use the same generator.
func (m *KubeadmMachine) GenerateManifest(t T, cluster string) (manifest string) {
	t.Helper()
	config := WriteFile(t, filepath.Join(t.TempDir(), "config"), m.withInitConfiguration(cluster))
	output := t.TempDir()
	kubeadm := Cmd("kubeadm", "init", "phase", "control-plane", "apiserver", "--dry-run", "--config", config)
	kubeadm.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + output}
	kubeadm.Run(t)

	check(t, filepath.WalkDir(output, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == filepath.Base(m.Manifest) {
			manifest = ReadFile(t, path)
		}
		return err
	}))
	return manifest
}

// SyncPod does the kubelet's job once. It stops the API server, runs the command in the manifest, and waits until the
// new process is ready. It fails the test if the kubelet would find a second static pod.
func (m *KubeadmMachine) SyncPod(t T) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(m.Manifest))
	check(t, err)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && entry.Name() != filepath.Base(m.Manifest) {
			t.Fatalf("the kubelet would run %s as a static pod", entry.Name())
		}
	}

	if m.apiServer != nil {
		m.StopAPIServer(t)
	}
	container := ParsePod(t, ReadFile(t, m.Manifest)).Spec.Containers[0]
	m.apiServer = Cmd(container.Command...).With(container.Args...).Start(t)
	m.apiServer.Await(t, "the API server", func() error { return m.checkPaths("/readyz") })
}

// ParsePod parses a Pod's manifest, and fails the test if the manifest has an unknown field.
func ParsePod(t T, manifest string) (pod core.Pod) {
	t.Helper()
	check(t, yaml.UnmarshalStrict([]byte(manifest), &pod))
	return pod
}
