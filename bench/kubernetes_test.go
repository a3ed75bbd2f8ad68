package bench

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	certificates "k8s.io/api/certificates/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// kubernetes measures Kubernetes' own TLS bootstrap. Each join asks for one certificate with a bootstrap token and
// then watches for the certificate, as a kubelet does.
func (r *run) kubernetes(t testing.TB) {
	const path = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	c := lab.StartCluster(t)
	token := c.BootstrapToken(t)
	config := &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: pki.Pool(must.Get(pki.ReadCerts(c.CACert)))}
	measure := func(system string, n int) {
		joins := prepare(t, n, func(i int) func() error {
			name := fmt.Sprint("node-", len(r.joinRates), "-", i)
			request := toJSON(kubeletCSR(name))
			return func() error {
				s := dial(kubeconfig.Address(c.URL), config)
				s.header.Set("Authorization", "Bearer "+token)
				s.call(http.MethodPost, path, request, name, 1)
				query := "?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D" + name
				events := json.NewDecoder(s.open(http.MethodGet, path+query, nil))
				var event struct {
					Object certificates.CertificateSigningRequest
				}
				for s.err == nil && event.Object.Status.Certificate == nil {
					s.err = events.Decode(&event)
				}
				return s.close()
			}
		})
		r.joinRates = append(r.joinRates, joins.burst(t, system, c.Processes()...))
	}

	measure("Kubernetes, defaults", r.joins/20)
	c.ControllerFlags = []string{"--kube-api-qps", "10000", "--kube-api-burst", "10000"}
	c.StartController(t)
	measure("Kubernetes, rate limits raised", r.joins/4)
}

func kubeletCSR(name string) certificates.CertificateSigningRequest {
	return certificates.CertificateSigningRequest{
		ObjectMeta: meta.ObjectMeta{Name: name},
		Spec: certificates.CertificateSigningRequestSpec{
			Request:    csrPEM(newMachine(nil, name).csrs[0].DER),
			SignerName: certificates.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificates.KeyUsage{certificates.UsageDigitalSignature, certificates.UsageClientAuth},
		},
	}
}

// freshNode measures the time until a new node is Ready. It alternates between muster and Kubernetes' own bootstrap.
// Each machine's container runtime is running before the clock starts.
func (r *run) freshNode(t testing.TB) {
	c := lab.StartCluster(t)
	m, token := c.StartMuster(t, c.CAFlags()...), c.BootstrapToken(t)
	m.Apply(t, "g", lab.Token)
	ways := map[string]func(*lab.Node) lab.Command{
		"muster": func(n *lab.Node) lab.Command {
			agent := n.Agent("--once", "--ticket-file", m.TicketFile(t, "g"))
			return n.Cmd("sh", "-c", strings.Join(agent.Args, " ")+` && exec "$@"`, "join").With(n.Kubelet().Args...)
		},
		"Kubernetes' bootstrap": func(n *lab.Node) lab.Command {
			first := must.Get(kubeconfig.Config{Server: c.URL, CAs: lab.ReadFile(t, c.CACert), Token: token}.Encode())
			config := strings.Replace(lab.KubeletConfig, "/etc/kubernetes/pki/ca.crt", c.CACert, 1)
			return n.Cmd("kubelet",
				"--bootstrap-kubeconfig", lab.WriteFile(t, filepath.Join(n.Dir, "first"), string(first)),
				"--kubeconfig", filepath.Join(n.Dir, "kubeconfig"),
				"--config", lab.WriteFile(t, filepath.Join(n.Dir, "config"), config))
		},
	}

	watch := c.Kubectl("get", "nodes", "--watch", "--no-headers",
		"-o", `custom-columns=:.metadata.name,:.status.conditions[?(@.type=="Ready")].reason`).Start(t)
	times := map[string][]time.Duration{}
	for range r.nodes {
		for way, command := range ways {
			node := lab.StartNode(t, "node-"+names.Random())
			node.StartRuntime(t)
			start, began := command(node), time.Now()
			kubelet := start.Start(t)
			ready := regexp.MustCompile(node.Name + ` +KubeletReady`)
			for !ready.MatchString(watch.Log()) {
				if kubelet.Ended() || time.Since(began) > lab.Timeout {
					t.Fatalf("%s is not Ready", node.Name)
				}
				time.Sleep(5 * time.Millisecond)
			}
			times[way] = append(times[way], time.Since(began))
			kubelet.Stop(t, syscall.SIGKILL)
		}
	}

	for _, way := range slices.Backward(slices.Sorted(maps.Keys(times))) {
		slices.Sort(times[way])
		r.note("a fresh node, from start to Ready, with "+way, "median %.2f s, of %.2f to %.2f",
			times[way][r.nodes/2].Seconds(), times[way][0].Seconds(), times[way][r.nodes-1].Seconds())
	}
}
