package install

// The files of kubeadm, k3s and the kubelet. Pass them to [Root.Path] before use.
const (
	// AdminKubeconfig is the administrator's kubeconfig that kubeadm writes.
	AdminKubeconfig = "/etc/kubernetes/admin.conf"
	// K3sKubeconfig is the administrator's kubeconfig that k3s writes.
	K3sKubeconfig = "/etc/rancher/k3s/k3s.yaml"
	// KubeletKubeconfig is the kubelet's kubeconfig that kubeadm writes.
	KubeletKubeconfig = "/etc/kubernetes/kubelet.conf"

	clusterCA         = "/etc/kubernetes/pki/ca.crt"
	clusterCAKey      = "/etc/kubernetes/pki/ca.key"
	apiServerManifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"

	kubeletConfig     = "/var/lib/kubelet/config.yaml"
	kubeletCredential = "/var/lib/kubelet/pki/kubelet-client-current.pem" //nolint:gosec // This is a path.

	// kubeadmFlagsFile sets KUBELET_KUBEADM_ARGS. The other two set KUBELET_EXTRA_ARGS, depending on the distribution.
	kubeadmFlagsFile = "/var/lib/kubelet/kubeadm-flags.env"
	debianFlagsFile  = "/etc/default/kubelet"
	redHatFlagsFile  = "/etc/sysconfig/kubelet"

	// kubeadmDropIn is relative to any of systemd's unit directories.
	kubeadmDropIn = "/kubelet.service.d/10-kubeadm.conf"
)

// The units and drop-ins that this package writes.
const (
	unitDir = "/etc/systemd/system"

	serverUnit = "muster-server.service"
	agentUnit  = "muster-agent.service"

	// kubeletDropIn sorts after kubeadmDropIn, so that its command line replaces kubeadm's.
	kubeletDropIn = unitDir + "/kubelet.service.d/20-muster.conf"
	k3sDropIn     = unitDir + "/k3s-agent.service.d/20-muster.conf"
	// fallbackDropIn starts the kubelet after an uninstall, on a machine without the kubeadm package. It sorts before
	// kubeadmDropIn, which takes over if that package is installed later.
	fallbackDropIn = unitDir + "/kubelet.service.d/05-cluster.conf"
)

// The files that this package adds to the agent's state directory. The server's data directory gets only proxyFile.
const (
	ticketFile = "ticket"
	proxyFile  = "proxy.env"
	// restartMarker exists while the kubelet still needs a restart.
	restartMarker = ".restart-kubelet"
)

// unitFile returns the path of a unit that this package writes.
func unitFile(unit string) string { return unitDir + "/" + unit }

// enableLink returns the path of the symbolic link that starts a unit at boot.
func enableLink(unit string) string { return unitDir + "/multi-user.target.wants/" + unit }
