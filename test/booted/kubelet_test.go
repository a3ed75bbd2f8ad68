package booted

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

const badFeatureGate = "NoSuchFeature"

func TestKubeletOutlivesItsFirstCertificateAndABadConfiguration(t *testing.T) {
	guest.Need(t)
	c := guest.StartCluster(t)
	n := bootNode(t, c)
	n.Install(t, guest.Package(t))

	step(t, "Join", func(t *testing.T) { n.join(t, "certificates: [kubelet, {name: kubelet-server, ttl: 4m}]") })
	t.Run("ServingCertificateIsValidAfterTheFirstExpires", n.checkServingCertificate)

	// With the default lifetime, no renewal restarts the kubelet during the next steps.
	step(t, "KubeletGetsALongLivedCertificate", func(t *testing.T) {
		n.applyGrant(t)
		n.awaitServingCertificate(t, "a long-lived certificate", func(cert *x509.Certificate) bool {
			return time.Until(cert.NotAfter) > time.Hour
		})
		n.awaitReady(t)
	})

	configMap := c.Kubectl("-n", "kube-system", "get", "configmap", "kubelet-config")
	stock := configMap.With("-o", "jsonpath={.data.kubelet}").Run(t)
	step(t, "BadFeatureGateIsRolledBack", func(t *testing.T) {
		n.setClusterKubeletConfig(t, stock+"\nfeatureGates: {"+badFeatureGate+": true}\n")
		awaitOutput(t, c.Muster.Admin("rollout", "status"), "stopped")
		n.checkKubeletHasLastGoodConfig(t)
	})
	t.Run("BadFeatureGateIsNamed", func(t *testing.T) {
		must.Contain(t, c.Muster.Admin("rollout", "status").Run(t), n.Name, badFeatureGate)
		doctor := c.Muster.Admin("doctor").Try()
		must.Equal(t, "exit status of doctor", doctor.Status, 1)
		must.Contain(t, doctor.Stdout, n.Name, badFeatureGate)
	})
	step(t, "RollbackSurvivesAReboot", func(t *testing.T) {
		n.Reboot(t)
		n.awaitLink(t)
		n.checkKubeletHasLastGoodConfig(t)
		must.Contain(t, c.Muster.Admin("rollout", "status").Run(t), "stopped")
	})
	step(t, "CorrectedConfigurationIsApplied", func(t *testing.T) {
		n.setClusterKubeletConfig(t, stock+"\nmaxPods: 42\n")
		awaitOutput(t, c.Kubectl("get", "node", n.Name, "-o", "jsonpath={.status.capacity.pods}"), "42")
		awaitOutput(t, c.Muster.Admin("rollout", "status"), "complete")
	})
}

func (n node) setClusterKubeletConfig(t *testing.T, config string) {
	t.Helper()
	patch := fmt.Sprintf("data: {kubelet: %q}", config)
	n.cluster.Kubectl("-n", "kube-system", "patch", "configmap", "kubelet-config", "--patch", patch).Run(t)
}

func (n node) checkKubeletHasLastGoodConfig(t *testing.T) {
	t.Helper()
	n.Await(t, "busybox wget -q -O - http://127.0.0.1:10248/healthz", "ok")
	n.awaitReady(t)
	if config := n.Run(t, "cat "+agentState+"/kubelet.yaml"); strings.Contains(config, badFeatureGate) {
		t.Errorf("the kubelet's configuration still has the bad feature gate:\n%s", config)
	}
}

// checkServingCertificate checks what a client such as metrics-server sees. Before Kubernetes 1.36, a client that dials
// the kubelet by IP address always gets the certificate with which the kubelet started.
func (n node) checkServingCertificate(t *testing.T) {
	first := n.awaitServingCertificate(t, "any certificate", func(*x509.Certificate) bool { return true })
	last := n.awaitServingCertificate(t, "a certificate after the first has expired", func(*x509.Certificate) bool {
		return time.Now().After(first.NotAfter)
	})
	if last.Equal(first) {
		t.Error("the kubelet still serves its first certificate")
	}
}

// awaitServingCertificate dials the kubelet by its IP address until wanted returns true. The kubelet may be restarting,
// but a certificate that is not valid fails the test at once.
func (n node) awaitServingCertificate(
	t *testing.T, what string, wanted func(*x509.Certificate) bool,
) (cert *x509.Certificate) {
	t.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM([]byte(lab.ReadFile(t, n.cluster.CACert)))

	guest.Await(t, "the kubelet to serve "+what, func() error {
		// TLS sends no server name (SNI) for an IP address.
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Minute}, "tcp", guest.IP+":10250", config)
		if _, isInvalid := errors.AsType[*tls.CertificateVerificationError](err); isInvalid {
			t.Fatalf("the kubelet serves a certificate that is not valid: %v", err)
		}
		if err != nil {
			return err
		}
		defer conn.Close()

		cert = conn.ConnectionState().PeerCertificates[0]
		if !wanted(cert) {
			return fmt.Errorf("it serves a certificate that expires at %s", cert.NotAfter)
		}
		return nil
	})
	return cert
}
