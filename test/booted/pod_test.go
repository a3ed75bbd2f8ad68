package booted

import (
	"fmt"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
)

// webPod serves the text "hello" on port 8080. It names no node, so the scheduler must accept the Node.
const webPod = `apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  dnsPolicy: %[2]s
  containers:
  - name: main
    image: ` + lab.Image + `
    command: [sh, -c, "mkdir -p /www && echo hello > /www/index.html && exec httpd -f -p 8080 -h /www"]
`

// pod is a pod in the namespace default.
type pod struct {
	name    string
	kubectl lab.Command
}

// startPod creates a webPod, and waits until it runs.
func (n node) startPod(t *testing.T, name, dnsPolicy string) pod {
	t.Helper()
	p := pod{name: name, kubectl: n.cluster.Kubectl()}
	p.kubectl.With("create", "-f", "-").Input(fmt.Sprintf(webPod, name, dnsPolicy)).Run(t)
	awaitOutput(t, p.get("{.status.phase}"), "Running")
	return p
}

func (p pod) get(jsonPath string) lab.Command {
	return p.kubectl.With("get", "pod", p.name, "-o", "jsonpath="+jsonPath)
}

// exec returns a command that runs in the pod, through the API server and the kubelet.
func (p pod) exec(args ...string) lab.Command {
	return p.kubectl.With("exec", p.name, "--").With(args...)
}

// expose creates a Service with the pod's name, and returns the URL of its cluster IP address.
func (p pod) expose(t *testing.T) string {
	t.Helper()
	address := p.kubectl.With("expose", "pod", p.name, "--port", "80", "--target-port", "8080",
		"-o", "jsonpath={.spec.clusterIP}").Run(t)
	return "http://" + address
}

// awaitPage waits until the pod can fetch a webPod's page from the URL.
func (p pod) awaitPage(t *testing.T, url string) {
	t.Helper()
	awaitOutput(t, p.exec("busybox", "timeout", "20", "wget", "-q", "-O", "-", url), "hello")
}

// webServerPID returns the process ID of the first webPod in the guest. The ID changes if the container restarts.
func (n node) webServerPID(t *testing.T) string {
	t.Helper()
	return n.Run(t, "pgrep --oldest --full '^httpd -f'")
}
