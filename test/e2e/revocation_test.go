package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// holder calls the API server with a credential's file, which it reads anew for each request.
type holder struct {
	cluster    *lab.Cluster
	dir, creds string
}

func holderOf(c *lab.Cluster, stateDir, profile string) holder {
	return holder{c, stateDir, filepath.Join(stateDir, "pki", profile+".pem")}
}

// get asks for what every node and kube-proxy may read.
func (h holder) get() (fingerprint string, err error) {
	pair, pairErr := tls.LoadX509KeyPair(h.creds, h.creds)
	cas, err := pki.ReadCerts(filepath.Join(h.dir, "pki", "ca.crt"))
	if pairErr != nil || err != nil {
		return "", fmt.Errorf("the files cannot be used: %w, %w", pairErr, err)
	}
	config := &tls.Config{
		Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13,
	}
	for _, ca := range cas {
		config.RootCAs.AddCert(ca)
	}
	transport := &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}
	c := http.Client{Transport: transport, Timeout: lab.Timeout}
	response, err := c.Get(h.cluster.URL + "/api/v1/services")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d: %s", response.StatusCode, body)
	}
	return pki.Fingerprint(pair.Leaf), nil
}

func (h holder) works(t testing.TB) {
	t.Helper()
	if _, err := h.get(); err != nil {
		t.Fatalf("%s: %v", h.creds, err)
	}
}

func (h holder) awaitRefusal(t testing.TB, says string) {
	t.Helper()
	lab.Await(t, "the API server to refuse "+h.creds, func() error {
		_, err := h.get()
		if err == nil || !strings.Contains(err.Error(), "status 403") || !strings.Contains(err.Error(), says) {
			return fmt.Errorf("its answer is: %w", err)
		}
		return nil
	})
}

func startKubelet(t *testing.T, c *lab.Cluster, m *lab.Muster, name string, agentFlags ...string) *lab.Node {
	node := lab.StartNode(t, name)
	node.StartRuntime(t)
	node.Agent("--ticket-file", m.TicketFile(t, "g")).With(agentFlags...).Start(t).AwaitLog(t, "msg=ready")
	// The loop restarts the kubelet whenever it exits, as systemd would.
	node.Cmd("sh", "-c", `while :; do "$@" & echo $! > /run/kubelet.pid; wait; done`, "restart").
		With(node.Kubelet().Args...).Start(t)
	c.AwaitReady(t, name)
	return node
}

const exposedPod = `apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  nodeName: stolen
  imagePullSecrets: [{name: pull}]
  volumes: [{name: v, projected: {sources: [{secret: {name: mounted}}]}}]
  containers:
  - name: main
    image: absent
    imagePullPolicy: Never
    env: [{name: E, valueFrom: {secretKeyRef: {name: variable, key: k}}}]
`

func TestStolenNodeIsRefusedWhileItsNeighbourWorksOn(t *testing.T) {
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m := c.StartEnforced(t)
	m.Apply(t, "g", lab.Token, "networks: ["+lab.NodeNetwork+"]",
		`certificates: [kubelet, kubelet-server, kube-proxy, {name: own, commonName: shared}]`)
	c.Kubectl("create", "clusterrolebinding", "shared",
		"--clusterrole", "system:node-proxier", "--user", "shared").Run(t)
	stolen, neighbour := startKubelet(t, c, m, "stolen"), startKubelet(t, c, m, "neighbour")
	c.Kubectl("create", "-f", "-").Input(exposedPod).Run(t)
	profiles := []string{"kubelet", "kube-proxy", "own"}
	for _, profile := range profiles {
		holderOf(c, stolen.StateDir(), profile).works(t)
	}

	result := m.Admin("revoke", "stolen").Try()
	must.Equal(t, "warnings", result.Stderr, "")
	must.Contain(t, result.Stdout, "default/mounted\n", "default/pull\n", "default/variable\n", "default/default\n")
	for _, profile := range profiles {
		holderOf(c, stolen.StateDir(), profile).awaitRefusal(t, "revoked")
		holderOf(c, neighbour.StateDir(), profile).works(t)
	}
	c.RunPod(t, "hello", "neighbour", "echo hello; exec sleep 3600")
	c.Kubectl("logs", "hello").Await(t, "hello")

	// Neither forgetting it nor a restart lets its certificates back in.
	must.Contain(t, m.Admin("forget", "stolen", "--delete-node").Run(t), "node/stolen deleted")
	m.Restart(t)
	holderOf(c, stolen.StateDir(), "kubelet").awaitRefusal(t, "revoked")
	holderOf(c, stolen.StateDir(), "kube-proxy").awaitRefusal(t, "revoked")

	// With muster stopped, the cluster keeps working.
	m.Stop(t, syscall.SIGTERM)
	c.RunPod(t, "later", "neighbour", "echo later; exec sleep 3600")
	c.Kubectl("logs", "later").Await(t, "later")
}

func TestCertificateThatANodeGotForItselfIsRefused(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.NewCluster(t)
	m := c.StartEnforced(t)
	m.Apply(t, "g", lab.Token)
	dir, key := join(t, m, "g", "a"), must.Get(pki.NewKey())
	der := must.Get(pki.NewCSR(api.Profile{CommonName: "system:node:a", Groups: []string{"system:nodes"}}, key))
	ask := c.KubectlAs(kubeconfig(dir), "create", "--validate=false", "-f", "-").Input(fmt.Sprintf(
		`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: own}, spec: {
			signerName: kubernetes.io/kube-apiserver-client-kubelet,
			usages: [digital signature, client auth], request: %s}}`,
		base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))))
	ask.Stdin = "---\n" + ask.Stdin // or kubectl takes it for JSON
	fails(t, ask, 1, "gets its certificates from muster")

	m.Stop(t, syscall.SIGTERM)
	ask.Await(t, "created")
	fetch := c.Kubectl("get", "csr", "own",
		"-o", "go-template={{if .status.certificate}}{{base64decode .status.certificate}}{{end}}")
	fetch.Await(t, "BEGIN")
	own := holder{c, dir, tempFile(t, fetch.Run(t)+"\n"+must.Get(pki.EncodeKey(key)))}
	own.works(t)

	m.Restart(t)
	own.awaitRefusal(t, "did not issue")
	holderOf(c, dir, "kubelet").works(t)

	// Set up to fail closed, the API server refuses members while muster is down.
	before := lab.ReadFile(t, c.PKI("muster/webhook.kubeconfig"))
	m.Admin("kube", "setup", "--out", c.PKI("muster"), "--fail-closed").Run(t)
	after := lab.ReadFile(t, c.PKI("muster/webhook.kubeconfig"))
	must.Equal(t, "the webhook's kubeconfig is the same", after == before, true)
	m.Stop(t, syscall.SIGTERM)
	c.StartAPIServer(t)
	if _, err := holderOf(c, dir, "kubelet").get(); err == nil {
		t.Error("a member was let in without muster")
	}
	m.Restart(t)
	lab.Await(t, "the member to be let in", func() error {
		_, err := holderOf(c, dir, "kubelet").get()
		return err
	})
}

func TestClientOfTheAgentsFilesSeesNoFailureAcrossTwentyRenewals(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c := lab.SharedCluster(t)
	m, dir := c.StartEnforced(t, c.CAFlags()...), t.TempDir()
	m.Apply(t, "g", lab.Token, "ttl: 6s")
	lab.Agent(dir, "--name", "a", "--ticket-file", m.TicketFile(t, "g")).Start(t).AwaitLog(t, "msg=ready")

	// An agent that stopped renewing would end this loop with an expired certificate.
	h, seen := holderOf(c, dir, "kubelet"), map[string]bool{}
	for pace := time.Tick(20 * time.Millisecond); len(seen) <= 20; <-pace {
		fingerprint, err := h.get()
		seen[fingerprint] = true
		if err != nil {
			t.Fatalf("after %d certificates: %v", len(seen)-1, err)
		}
	}
}

// BenchmarkRevocation times a node that asks without pause, from `revoke` until
// its first refusal. Its last answer is fresh in the API server's cache, which
// is the worst case.
func BenchmarkRevocation(b *testing.B) {
	lab.Need(b, lab.ControlPlane...)
	c := lab.NewCluster(b)
	m := c.StartEnforced(b, c.CAFlags()...)
	m.Apply(b, "g", lab.Token)
	admin, worst, n := must.Get(client.Open(filepath.Join(m.DataDir, "admin.yaml"))), time.Duration(0), 0
	for b.Loop() {
		b.StopTimer()
		n++
		name := fmt.Sprint("n", n)
		h := holderOf(c, join(b, m, "g", name), "kubelet")
		h.works(b)
		b.StartTimer()

		start := time.Now()
		must.Get(admin.Revoke(b.Context(), api.RemovalRequest{Name: name}))
		for _, err := h.get(); err == nil; _, err = h.get() {
			if time.Since(start) > lab.Timeout {
				b.Fatal("the node is not refused")
			}
		}
		worst = max(worst, time.Since(start))
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
