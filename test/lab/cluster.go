package lab

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// KubeletConfig is what kubeadm would publish, with the settings that a
// kubelet needs to run in a namespace. Nodes get it only through muster.
const KubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization: {mode: Webhook}
clusterDNS: [10.96.0.10]
clusterDomain: lab.internal
rotateCertificates: true
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: "0%"
  nodefs.available: "0%"
  imagefs.available: "0%"
  nodefs.inodesFree: "0%"
  imagefs.inodesFree: "0%"
resolvConf: ""
makeIPTablesUtilChains: false
`

// Cluster is etcd, an API server and a controller manager, with kubeadm's certificates.
type Cluster struct {
	// Dir is the cluster's /etc/kubernetes.
	Dir string
	// URL is the API server's URL.
	URL string
	// Kubeconfig is the path of an administrator's kubeconfig.
	Kubeconfig string
	// CACert and CAKey are the files of the cluster's CA.
	CACert, CAKey string
	// Trust is the file of CAs whose client and kubelet certificates the API
	// server accepts. It starts as a copy of CACert.
	Trust string

	// Admission, if set, replaces NodeRestriction as the list of admission plugins to enable.
	Admission string
	// APIServerFlags and ControllerFlags come last, so they override the lab's own.
	APIServerFlags, ControllerFlags []string

	host, port            string
	etcd                  *Etcd
	apiServer, controller *Process
	// shared is set for a cluster from [SharedCluster].
	shared bool
}

// NewCluster makes a cluster's files, and starts nothing.
func NewCluster(t T) *Cluster {
	t.Helper()
	c := &Cluster{Dir: t.TempDir(), host: "127.0.0.1", port: FreePort(t)}
	if Isolated() {
		c.host = APIServerIP
	}
	c.URL = "https://" + net.JoinHostPort(c.host, c.port)
	c.Kubeconfig = filepath.Join(c.Dir, "super-admin.conf")
	c.CACert, c.CAKey = c.PKI("ca.crt"), c.PKI("ca.key")
	c.createPKI(t)
	c.Trust = WriteFile(t, c.PKI("trust.crt"), ReadFile(t, c.CACert))
	return c
}

// NewClusterIn is like [NewCluster], for a directory whose pki subdirectory already has the CAs.
func NewClusterIn(t T, dir string) *Cluster {
	t.Helper()
	c := &Cluster{Dir: dir, host: "127.0.0.1", port: FreePort(t)}
	c.URL = "https://" + net.JoinHostPort(c.host, c.port)
	c.Kubeconfig = filepath.Join(dir, "super-admin.conf")
	c.CACert, c.CAKey = c.PKI("ca.crt"), c.PKI("ca.key")
	c.Trust = c.CACert
	c.IssueCertificates(t)
	return c
}

// IssueCertificates has kubeadm replace the control plane's certificates and kubeconfigs. They are signed by the CA in
// CACert and CAKey. If those files do not exist, kubeadm creates a CA.
func (c *Cluster) IssueCertificates(t T) {
	t.Helper()
	for _, file := range strings.Fields(`pki/apiserver.crt pki/apiserver.key pki/apiserver-kubelet-client.crt
			pki/apiserver-kubelet-client.key super-admin.conf controller-manager.conf`) {
		check(t, os.RemoveAll(filepath.Join(c.Dir, file)))
	}
	common := []string{
		"--cert-dir", c.PKI(""),
		"--apiserver-advertise-address", APIServerIP,
		"--control-plane-endpoint", net.JoinHostPort(c.host, c.port),
	}
	Kubeadm(t, "certs", "all", "--apiserver-cert-extra-sans", "api.lab.example").With(common...).Run(t)
	for _, user := range []string{"super-admin", "controller-manager"} {
		Kubeadm(t, "kubeconfig", user, "--kubeconfig-dir", c.Dir).With(common...).Run(t)
	}
}

// Kubeadm returns the command for a phase of `kubeadm init`. It passes the version, so that kubeadm works offline.
func Kubeadm(t T, phase ...string) Command {
	t.Helper()
	version := kubeadmVersion()
	check(t, version.Err)
	command := Cmd("kubeadm", "init", "phase").With(phase...)
	return command.With("--kubernetes-version", strings.TrimSpace(version.Stdout))
}

var kubeadmVersion = sync.OnceValue(Cmd("kubeadm", "version", "-o", "short").Try)

// StartCluster starts a whole control plane.
func StartCluster(t T) *Cluster {
	t.Helper()
	c := NewCluster(t)
	c.StartAPIServer(t)
	c.StartController(t)
	return c
}

// PKI returns the path of a file in kubeadm's pki directory.
func (c *Cluster) PKI(file string) string { return filepath.Join(c.Dir, "pki", file) }

// Kubectl returns kubectl, run as an administrator.
func (c *Cluster) Kubectl(args ...string) Command { return c.KubectlAs(c.Kubeconfig, args...) }

// KubectlAs returns kubectl, run with another kubeconfig.
func (c *Cluster) KubectlAs(kubeconfig string, args ...string) Command {
	return Cmd("kubectl", "--kubeconfig", kubeconfig, "--cache-dir", filepath.Join(c.Dir, "cache")).With(args...)
}

// StartAPIServer starts the API server, or restarts it with the current flags.
func (c *Cluster) StartAPIServer(t T) {
	t.Helper()
	c.mustOwn(t)
	first := c.apiServer == nil
	if first {
		c.etcd = StartEtcdCluster(t, 1, "http")
	} else {
		c.StopAPIServer(t)
	}
	c.apiServer = Cmd("kube-apiserver",
		"--etcd-servers", c.etcd.URLs(), "--bind-address", c.host, "--secure-port", c.port,
		// The API server refuses to advertise a loopback address. Without root, nothing dials this address.
		"--advertise-address", APIServerIP, "--service-cluster-ip-range", "10.96.0.0/12",
		"--tls-cert-file", c.PKI("apiserver.crt"), "--tls-private-key-file", c.PKI("apiserver.key"),
		"--client-ca-file", c.Trust,
		"--enable-admission-plugins", cmp.Or(c.Admission, "NodeRestriction"), "--enable-bootstrap-token-auth",
		"--kubelet-certificate-authority", c.Trust,
		"--kubelet-client-certificate", c.PKI("apiserver-kubelet-client.crt"),
		"--kubelet-client-key", c.PKI("apiserver-kubelet-client.key"),
		"--service-account-issuer", "https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file", c.PKI("sa.pub"), "--service-account-signing-key-file", c.PKI("sa.key"),
	).With(c.defaultFlags()...).With(c.APIServerFlags...).Start(t)
	c.apiServer.Await(t, "the API server", func() error { return c.checkPaths("/readyz") })
	if first {
		c.createKubeadmObjects(t)
	}
}

// createKubeadmObjects creates the role bindings and the kubelet configuration that `kubeadm init` would create.
func (c *Cluster) createKubeadmObjects(t T) {
	t.Helper()
	for group, role := range map[string]string{
		"kubeadm:cluster-admins": "cluster-admin",
		"system:nodes":           "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
	} {
		c.Kubectl("create", "clusterrolebinding", "lab:"+group, "--clusterrole", role, "--group", group).Run(t)
	}
	c.Kubectl("-n", "kube-system", "create", "configmap", "kubelet-config",
		"--from-literal", "kubelet="+KubeletConfig).Run(t)
}

// StartAPIServerBeside starts this cluster's API server on the etcd of a running cluster. The second API server has
// the same flags as the first, but its own files and port.
func (c *Cluster) StartAPIServerBeside(t T, first *Cluster) {
	t.Helper()
	args := slices.Clone(first.apiServer.command.Args)
	for i, arg := range args {
		args[i] = strings.Replace(arg, first.Dir, c.Dir, 1)
	}
	c.apiServer = Cmd(args...).With("--secure-port", c.port).Start(t)
	c.apiServer.Await(t, "the API server", func() error { return c.checkPaths("/readyz") })
}

// defaultFlags returns kubeadm's default flags, except for those that APIServerFlags replaces.
func (c *Cluster) defaultFlags() (flags []string) {
	for replacement, flag := range map[string]string{
		"--authorization-config":            "--authorization-mode=Node,RBAC",
		"--kubelet-preferred-address-types": "--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname",
	} {
		if !strings.Contains(strings.Join(c.APIServerFlags, " "), replacement) {
			flags = append(flags, flag)
		}
	}
	return flags
}

// StopAPIServer kills the API server. Its data stays in etcd.
func (c *Cluster) StopAPIServer(t T) {
	t.Helper()
	c.mustOwn(t)
	c.apiServer.Stop(t, syscall.SIGKILL)
}

// StartController starts the controller manager, which signs CSRs, or restarts it.
func (c *Cluster) StartController(t T) {
	t.Helper()
	c.mustOwn(t)
	if c.controller != nil {
		c.controller.Stop(t, syscall.SIGKILL)
	}
	c.controller = Cmd("kube-controller-manager",
		"--kubeconfig", filepath.Join(c.Dir, "controller-manager.conf"), "--master", c.URL,
		"--secure-port", "0", "--leader-elect=false", "--use-service-account-credentials",
		"--controllers", "csrsigning,csrapproving,serviceaccount,serviceaccount-token,root-ca-cert-publisher,"+
			"clusterrole-aggregation,nodelifecycle",
		"--cluster-signing-cert-file", c.CACert, "--cluster-signing-key-file", c.CAKey,
		"--service-account-private-key-file", c.PKI("sa.key"), "--root-ca-file", c.Trust,
	).With(c.ControllerFlags...).Start(t)
	c.controller.Await(t, "the controller manager", func() error {
		const namespace = "/api/v1/namespaces/default"
		return c.checkPaths(namespace+"/serviceaccounts/default", namespace+"/configmaps/kube-root-ca.crt")
	})
}

// Processes returns etcd, the API server and the controller manager.
func (c *Cluster) Processes() []*Process {
	return []*Process{c.etcd.Members[0].Process, c.apiServer, c.controller}
}

// BootstrapToken sets up Kubernetes' own TLS bootstrap, as kubeadm does, and returns its token.
func (c *Cluster) BootstrapToken(t T) string {
	t.Helper()
	c.Kubectl("-n", "kube-system", "create", "secret", "generic", "bootstrap-token-abcdef",
		"--type", "bootstrap.kubernetes.io/token",
		"--from-literal", "token-id=abcdef",
		"--from-literal", "token-secret=0123456789abcdef",
		"--from-literal", "usage-bootstrap-authentication=true").Run(t)
	for i, role := range []string{
		"system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
	} {
		c.Kubectl("create", "clusterrolebinding", fmt.Sprint("bootstrap", i),
			"--clusterrole", role, "--group", "system:bootstrappers").Run(t)
	}
	return "abcdef.0123456789abcdef"
}
