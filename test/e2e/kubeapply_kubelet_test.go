package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// standaloneKubeletConfig is for a kubelet that runs only static pods, and talks to no API server.
const standaloneKubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: %q
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
enableServer: false
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%%"}
resolvConf: ""
makeIPTablesUtilChains: false
`

// withLabImage makes an API server's manifest run in the lab's image, with the machine's kube-apiserver mounted.
func withLabImage(t *testing.T, manifest string) string {
	pod := lab.ParsePod(t, manifest)
	container := &pod.Spec.Containers[0]
	container.Image = lab.Image
	container.Command[0] = must.Get(filepath.EvalSymlinks(must.Get(exec.LookPath("kube-apiserver"))))

	// The program needs the machine's dynamic loader.
	libraries := must.Get(filepath.Glob("/lib*"))
	for i, path := range append(libraries, container.Command[0]) {
		name := fmt.Sprint("host-", i)
		source := core.VolumeSource{HostPath: &core.HostPathVolumeSource{Path: path}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, core.Volume{Name: name, VolumeSource: source})
		mount := core.VolumeMount{Name: name, MountPath: path, ReadOnly: true}
		container.VolumeMounts = append(container.VolumeMounts, mount)
	}
	return string(must.Get(yaml.Marshal(pod)))
}

// Everything runs on one node, so the API server sees only what the manifest mounts, and the kubelet restarts it.
func TestKubeSetupApplyWorksWithARealKubelet(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	const etcdURL = "http://127.0.0.1:2379"
	machine := lab.NewKubeadmMachine(t, etcdURL)
	lab.WriteFile(t, machine.Manifest, withLabImage(t, lab.ReadFile(t, machine.Manifest)))

	node := lab.StartNode(t, "cp-1")
	onNode := func(command lab.Command) lab.Command {
		command.Node = node
		return command
	}
	node.Cmd("ip", "addr", "add", lab.APIServerIP+"/32", "dev", "lo").Run(t)
	node.StartRuntime(t)
	node.Cmd("etcd", "--data-dir", filepath.Join(node.Dir, "etcd"),
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL).Start(t)
	config := tempFile(t, fmt.Sprintf(standaloneKubeletConfig, filepath.Dir(machine.Manifest)))
	node.Cmd("kubelet", "--config", config).Start(t)

	ready := onNode(machine.Kubectl("get", "--raw", "/readyz"))
	ready.Await(t, "ok")
	node.Cmd(machine.UploadConfig().Args...).Run(t)
	onNode(machine.Kubectl("create", "clusterrolebinding", "admins",
		"--clusterrole", "cluster-admin", "--group", "kubeadm:cluster-admins")).Run(t)

	m := &lab.Muster{DataDir: filepath.Join(node.Dir, "data"), Address: "127.0.0.1:7443"}
	m.Flags = []string{"--webhook-listen", "127.0.0.1:7444", "--egress-socket", filepath.Join(node.Dir, "run/sock")}
	onNode(m.Command()).Start(t).AwaitLog(t, "msg=serving")
	l := applyLab{machine, m}

	before := l.files(t)
	run := onNode(l.apply()).Start(t)
	lab.Await(t, "the kubelet to stop the API server", func() error {
		if ready.Try().Err == nil {
			return errors.New("it is still ready")
		}
		return nil
	})
	must.Equal(t, "exit status", run.Stop(t, syscall.SIGINT), 1)
	must.Contain(t, run.Log(), rolledBack)
	must.Equal(t, "files", l.files(t), before)

	must.Contain(t, onNode(l.apply()).Run(t), "will restart", "enforces revocation")
	// Only the annotation changes in the manifest.
	must.Contain(t, onNode(l.apply("--new-key")).Run(t), "will restart", "enforces revocation")
	must.Contain(t, onNode(l.apply()).Run(t), "nothing to change")
}
