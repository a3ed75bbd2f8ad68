package guest

import (
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/muster-k8s/muster/test/lab"
)

// The name server that [StartNameServer] starts knows this one name.
const (
	OutsideName = "outside.lab.example"
	OutsideIP   = "192.0.2.1"
)

const nameServerConfig = `. {
	bind %s
	hosts {
		%s %s
	}
}
`

// The lab has no registry. These patches make kubeadm's add-ons use [lab.Image], and mount the real programs from the
// guest. The Deployment gets one replica, which leaves more processor time for the tests.
const (
	kubeProxyPatch = `spec:
  template:
    spec:
      containers:
      - name: kube-proxy
        image: ` + lab.Image + `
        command: [/usr/bin/kube-proxy, --config=/var/lib/kube-proxy/config.conf, "--hostname-override=$(NODE_NAME)"]
        env: [{name: PATH, value: /usr/sbin:/usr/bin}]
        volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
        - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
        - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
      volumes:
      - {name: usr, hostPath: {path: /usr}}
      - {name: alternatives, hostPath: {path: /etc/alternatives}}
`
	coreDNSPatch = `spec:
  replicas: 1
  strategy: {type: Recreate, rollingUpdate: null}
  template:
    spec:
      containers:
      - name: coredns
        image: ` + lab.Image + `
        command: [/coredns]
        volumeMounts: [{name: program, mountPath: /coredns, readOnly: true}]
      volumes: [{name: program, hostPath: {path: /usr/bin/coredns}}]
`
)

// cacheOptions matches the options of the cache in kubeadm's Corefile. The lab's CoreDNS is too old to know them.
var cacheOptions = regexp.MustCompile(`(cache \d+) \{[^}]*\}`)

// AddKubeProxy creates kubeadm's DaemonSet for kube-proxy. Call it before a node joins.
func (c *Cluster) AddKubeProxy(t lab.T) {
	t.Helper()
	c.initPhase("addon", "kube-proxy").Run(t)
	c.Kubectl("-n", "kube-system", "patch", "daemonset", "kube-proxy", "--patch", kubeProxyPatch).Run(t)
}

// AddCoreDNS creates kubeadm's Deployment and Service for CoreDNS. Call it before a node joins. Pods reach the Service
// through kube-proxy.
func (c *Cluster) AddCoreDNS(t lab.T) {
	t.Helper()
	c.initPhase("addon", "coredns").Run(t)
	kubectl := c.Kubectl("-n", "kube-system")
	kubectl.With("patch", "deployment", "coredns", "--patch", coreDNSPatch).Run(t)

	corefile := kubectl.With("get", "configmap", "coredns", "-o", "jsonpath={.data.Corefile}").Run(t)
	patch := fmt.Sprintf("data: {Corefile: %q}", cacheOptions.ReplaceAllString(corefile, "$1"))
	kubectl.With("patch", "configmap", "coredns", "--patch", patch).Run(t)
}

// StartNameServer starts the name server to which the guest's systemd-resolved forwards. Call it after [Boot].
func StartNameServer(t lab.T) {
	t.Helper()
	config := fmt.Sprintf(nameServerConfig, GatewayIP, OutsideIP, OutsideName)
	corefile := lab.WriteFile(t, filepath.Join(t.TempDir(), "Corefile"), config)
	program := filepath.Join(lab.ToolsDir(), "coredns", "bin", "coredns")
	lab.Cmd(program, "-conf", corefile).Start(t).AwaitLog(t, "CoreDNS-")
}
