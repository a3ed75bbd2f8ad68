package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

const cniPlugins = "/usr/lib/cni"

// bootScript is a node's process 1. It gives the node its own copies of the
// directories that Kubernetes writes to, and then reaps orphans.
const bootScript = `set -e
mount -t proc proc /proc
for dir in /run /var/lib /var/log; do mount -t tmpfs tmpfs $dir; done
mount --make-rshared /
echo "$1" > /proc/sys/kernel/hostname

# No name server is reachable, and a kubelet would wait for one.
echo "127.0.0.1 localhost" > /run/hosts
echo "nameserver 127.0.0.1" > /run/resolv.conf
for file in hosts resolv.conf; do [ ! -e /etc/$file ] || mount --bind /run/$file /etc/$file; done

# A kubelet changes these for the whole machine, unless they already have these values.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp /run/sysctl.XXXXXX)
	echo "${setting#*=}" > "$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done

echo booted
while :; do sleep 3600 & wait; done
`

const containerdConfig = `version = 2
state = %q
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = %q
  conf_dir = %q
`

const cniConfig = `{"cniVersion": "0.4.0", "name": "lab", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.%d.0/24"}]]}
}]}`

// Node is an empty machine. It has its own namespaces for the network, mounts, processes and the host name, and a
// virtual Ethernet link to its gateway.
type Node struct {
	Name string
	IP   string
	// Dir is a directory that has the same path on the node and on the control plane's machine.
	Dir string

	number int
	// port is the interface that leads to the node, on its gateway.
	port string
	init *Process
	// router is the NAT router in front of the node, if there is one. For a machine from [StartInternet], it is the
	// router in front of the control plane's machine.
	router *Node
}

// StartNode boots a node that the control plane can reach, and the other way round.
func StartNode(t T, name string) *Node {
	t.Helper()
	n := bootNode(t, name)
	n.connect(t, nil, fmt.Sprint("198.18.", n.number))
	return n
}

// StartDesktop boots a machine that can reach the control plane's machine, and whose IP addresses never change. It
// returns nil if the lab is not isolated.
func StartDesktop(t T) *Node {
	t.Helper()
	if !Isolated() {
		return nil
	}

	n := bootNode(t, "desktop")
	// A link-local IPv6 address would appear a moment after the machine is connected.
	n.Cmd("sh", "-ec", "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6").Run(t)
	n.connect(t, nil, fmt.Sprint("198.18.", n.number))
	return n
}

// InNetwork returns a command line that runs a program with the node's network, but with the test's own files and
// processes. The node may be nil.
func (n *Node) InNetwork(args ...string) []string {
	if n == nil {
		return args
	}
	return append([]string{"nsenter", "--target", n.pid(), "--net"}, args...)
}

// bootNode boots a machine that is to be connected to the control plane's machine, directly or through routers.
func bootNode(t T, name string) *Node {
	t.Helper()
	n := bootMachine(t, name)
	n.number = nextNumber(t)
	return n
}

func bootMachine(t T, name string) *Node {
	t.Helper()
	// t.TempDir is not used, because removeSandbox looks for this prefix, and because sockets need short paths.
	dir, err := os.MkdirTemp("", "node-")
	check(t, err)
	n := &Node{Name: name, Dir: dir}
	t.Cleanup(func() {
		removeCgroups(n.Dir)
		check(t, os.RemoveAll(n.Dir))
	})
	n.init = Cmd("sh", "-c", bootScript, "init", name).
		start(t, syscall.CLONE_NEWNET|syscall.CLONE_NEWNS|syscall.CLONE_NEWPID|syscall.CLONE_NEWUTS)
	n.init.AwaitLog(t, "booted")
	return n
}

// connect links the node to upstream, or to the control plane's machine if upstream is nil. That machine becomes the
// node's gateway. The argument network is the first three octets of the link's /24.
func (n *Node) connect(t T, upstream *Node, network string) {
	t.Helper()
	n.IP, n.port = network+".2", fmt.Sprint("node", n.number)
	// The peer's namespace is named by a process ID, which only the control plane's machine knows.
	ipBatch(t, nil, "link add %s type veth peer name eth0 netns %s", n.port, n.pid())
	if upstream != nil {
		ipBatch(t, nil, "link set %s netns %s", n.port, upstream.pid())
	}
	ipBatch(t, upstream, "addr add %s.1/24 dev %s\nlink set %[2]s up", network, n.port)
	ipBatch(t, n, "link set lo up\naddr add %s/24 dev eth0\nlink set eth0 up\nroute add default via %s.1",
		n.IP, network)
}

// nextNumber returns a number that no other node in this sandbox has had, in any process.
func nextNumber(t T) int {
	for number := 1; ; number++ {
		if err := os.Mkdir(filepath.Join(os.TempDir(), fmt.Sprint("number-", number)), 0o700); !os.IsExist(err) {
			check(t, err)
			return number
		}
	}
}

func (n *Node) pid() string { return strconv.Itoa(n.init.cmd.Process.Pid) }

func ipBatch(t T, on *Node, format string, args ...any) {
	t.Helper()
	Command{Args: []string{"ip", "-batch", "-"}, Stdin: fmt.Sprintf(format+"\n", args...), Node: on}.Run(t)
}

// Cmd returns a command that runs on the node.
func (n *Node) Cmd(args ...string) Command { return Command{Args: args, Node: n} }

// StateDir is where the node's agent keeps its files.
func (n *Node) StateDir() string { return filepath.Join(n.Dir, "muster") }

// StartRuntime starts containerd, with [Image] loaded.
func (n *Node) StartRuntime(t T) {
	t.Helper()
	cni := WriteFile(t, filepath.Join(n.Dir, "cni", "lab.conflist"), fmt.Sprintf(cniConfig, n.number))
	config := WriteFile(t, filepath.Join(n.Dir, "containerd.toml"),
		fmt.Sprintf(containerdConfig, filepath.Join(n.Dir, "containerd"), Image, cniPlugins, filepath.Dir(cni)))
	n.Cmd("containerd", "--config", config).Start(t).AwaitLog(t, "successfully booted")
	n.Cmd("ctr", "-n", "k8s.io", "images", "import", "-").Input(ImageArchive(t)).Run(t)
}

// Kubelet returns the kubelet's command. The kubelet uses only the files that the agent wrote.
func (n *Node) Kubelet() Command {
	const script = `. "$0/node.env" && ` +
		`exec kubelet --config "$0/kubelet.yaml" --kubeconfig "$KUBECONFIG" --hostname-override "$NODE_NAME"`
	return n.Cmd("sh", "-c", script, n.StateDir())
}

// AwaitReady waits for a Node to be Ready.
func (c *Cluster) AwaitReady(t T, node string) {
	t.Helper()
	c.awaitStatus(t, "Node "+node+" to be Ready", "/api/v1/nodes/"+node, objectStatus.ready)
}

// Pod returns the manifest of a pod that runs a shell script on a node.
func Pod(name, node, script string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  nodeName: %s
  containers:
  - {name: main, image: %s, imagePullPolicy: Never, command: [sh, -c, %q]}
`, name, node, Image, script)
}

// RunPod starts a [Pod], and waits for it to run.
func (c *Cluster) RunPod(t T, name, node, script string) {
	t.Helper()
	c.Kubectl("create", "-f", "-").Input(Pod(name, node, script)).Run(t)
	c.awaitStatus(t, "pod "+name+" to run", "/api/v1/namespaces/default/pods/"+name, objectStatus.running)
}

// removeCgroups removes the cgroups of a stopped node's containers. They are the only thing that a node creates
// outside its namespaces.
func removeCgroups(nodeDir string) {
	containers, _ := filepath.Glob(filepath.Join(nodeDir, "containerd", "io.containerd.runtime.v2.task", "k8s.io", "*"))
	parents, _ := filepath.Glob("/sys/fs/cgroup/*/k8s.io")
	for _, parent := range append(parents, "/sys/fs/cgroup/k8s.io") {
		for _, container := range containers {
			_ = syscall.Rmdir(filepath.Join(parent, filepath.Base(container))) // The cgroup may not exist.
		}
		if containers != nil {
			_ = syscall.Rmdir(parent) // This fails while other nodes use the parent.
		}
	}
}
