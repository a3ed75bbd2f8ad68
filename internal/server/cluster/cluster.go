// Package cluster turns the server's --kube flags into a description of the cluster that members join.
//
// The resulting [Setup] says who signs the certificates of nodes, which CAs nodes must trust, where the API server is,
// and which CAs a node may be adopted from. Every server has a Setup, even without a kubeconfig. The background work
// on a connected cluster is in package optional.
package cluster

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Flags are the server's flags that describe the cluster. All are optional.
type Flags struct {
	Kubeconfig string
	// CACert and CAKey are the files of the cluster's CA. CAKey may also be a URI.
	CACert, CAKey string
	// Server is the API server's URL for nodes.
	Server string
	// ServerCA is a file with more CAs for nodes to trust.
	ServerCA string
	// ClientCA is a file with the CAs from which the API server accepts clients. Only their nodes can be adopted.
	ClientCA string
	// ControlPlaneDir has the bundle for members of role controlplane.
	ControlPlaneDir string
}

// Setup is what the flags amount to.
type Setup struct {
	// Kube is the connection to the cluster. It is nil without --kubeconfig.
	Kube *kube.Cluster
	// Source describes the Kubernetes keyset.
	Source keyset.Source
	// APIServer is the URL at which nodes reach the API server, if it is known.
	APIServer string
	// TLSServerName is the name that nodes expect in the API server's certificate, if it is not the URL's host.
	TLSServerName string
	// ServerCA is the content of the file with the CA that signs the API server's own certificates.
	ServerCA string
	// IsK3s is set if that CA shows the cluster to be k3s.
	IsK3s bool
	// Reserved has the API server's host, which no member may claim.
	Reserved names.Reserved
	// Warnings describe what does not work with these flags.
	Warnings []string

	flags Flags
	log   *slog.Logger
	// caCerts come from --kube-ca-cert.
	caCerts []*x509.Certificate
	// clientCAs come from --kube-client-ca.
	clientCAs []*x509.Certificate
	// clientCANames are the subjects that the API server last named in a TLS handshake.
	clientCANames atomic.Pointer[[][]byte]
}

// Load reads and checks the files that the flags name. It contacts nobody, so [Setup.OpenOutsideKey]
// must follow.
func Load(flags Flags, now time.Time, log *slog.Logger) (*Setup, error) {
	s := &Setup{Source: keyset.Source{Signer: api.SignerGenerated}, APIServer: flags.Server, flags: flags, log: log}
	if err := s.loadKubeconfig(); err != nil {
		return nil, err
	}
	if err := s.chooseSigner(now); err != nil {
		return nil, err
	}
	if err := s.loadServerCA(); err != nil {
		return nil, err
	}
	s.dropUnreadableCAs()
	s.IsK3s = slices.ContainsFunc(s.Source.AlsoTrust, k3s.IsServerCA)
	if err := s.loadClientCA(); err != nil {
		return nil, err
	}
	if err := s.checkAPIServer(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Setup) loadKubeconfig() (err error) {
	if s.flags.Kubeconfig == "" {
		s.warn("without --kubeconfig, the server cannot see Nodes or the API server's addresses, " +
			"and cannot keep a member from claiming their names and addresses")
		return nil
	}

	if s.Kube, err = kube.Load(s.flags.Kubeconfig, s.log); err != nil {
		return invalid("--kubeconfig %s: %v", s.flags.Kubeconfig, err)
	}
	s.Source.AlsoTrust = s.Kube.CAs()
	s.ServerCA = s.Kube.CAFile()
	s.APIServer = cmp.Or(s.APIServer, s.Kube.URL())
	return nil
}

func (s *Setup) chooseSigner(now time.Time) error {
	switch {
	case (s.flags.CACert == "") != (s.flags.CAKey == ""):
		return invalid("--kube-ca-cert and --kube-ca-key go together").
			WithHint("give both flags; or, to have the cluster sign, give --kubeconfig and neither flag")
	case s.flags.CACert != "":
		return s.importCA(now)
	case s.Kube != nil:
		return s.useCSRAPI(now)
	}
	return nil
}

func (s *Setup) importCA(now time.Time) (err error) {
	if s.caCerts, err = pki.ReadCerts(s.flags.CACert); err != nil {
		return invalid("--kube-ca-cert: %v", err)
	}
	s.Source = keyset.Source{Signer: api.SignerImported, AlsoTrust: slices.Concat(s.caCerts, s.Source.AlsoTrust)}
	if s.HasOutsideKey() {
		return nil
	}

	key, err := pki.ReadKey(s.flags.CAKey)
	if err != nil {
		return invalid("--kube-ca-key: %v", err)
	}
	return s.setImportedCA(key, now)
}

func (s *Setup) setImportedCA(key crypto.Signer, now time.Time) error {
	ca, err := pki.KeypairFrom(s.caCerts, key, now)
	if err != nil {
		return invalid("--kube-ca-cert and --kube-ca-key: %v", err).
			WithHint("kubeadm keeps them in /etc/kubernetes/pki, as ca.crt and ca.key")
	}
	s.Source.CAs = []pki.Keypair{ca}
	return nil
}

// useCSRAPI assumes that the first CA in the kubeconfig signs. The running server corrects that in the keyset, if the
// cluster has a separate CA for clients.
func (s *Setup) useCSRAPI(now time.Time) error {
	s.Source.Signer = api.SignerCluster
	certs := s.Kube.CAs()
	for i := range certs {
		if ca, err := pki.KeypairFrom(certs[i:], nil, now); err == nil {
			s.Source.CAs = append(s.Source.CAs, ca)
		}
	}

	if len(s.Source.CAs) == 0 {
		return invalid("--kubeconfig %s has no valid CA as its certificate-authority, "+
			"so the server cannot tell nodes which CA to trust", s.flags.Kubeconfig).
			WithHint("add the cluster's CA to the kubeconfig")
	}
	return nil
}

func (s *Setup) loadServerCA() error {
	if s.flags.ServerCA == "" {
		return nil
	}

	certs, err := pki.ReadCerts(s.flags.ServerCA)
	if err == nil {
		s.ServerCA, err = pki.ReadVerbatim(s.flags.ServerCA)
	}
	if err != nil {
		return invalid("--kube-server-ca: %v", err)
	}
	s.Source.AlsoTrust = append(s.Source.AlsoTrust, certs...)
	return nil
}

// dropUnreadableCAs keeps the CAs that a kubelet could not parse out of the bundle for nodes.
func (s *Setup) dropUnreadableCAs() {
	var readable []*x509.Certificate
	for _, ca := range s.Source.AlsoTrust {
		if err := pki.CheckStrictDER(ca); err != nil {
			s.warn(fmt.Sprintf("nodes do not get CA %q, because %v", ca.Subject, err))
		} else {
			readable = append(readable, ca)
		}
	}
	s.Source.AlsoTrust = readable
}

func (s *Setup) loadClientCA() (err error) {
	if s.flags.ClientCA == "" {
		return nil
	}
	if s.clientCAs, err = pki.ReadCerts(s.flags.ClientCA); err != nil {
		return invalid("--kube-client-ca: %v", err)
	}
	return nil
}

func (s *Setup) checkAPIServer() error {
	if s.APIServer == "" {
		s.warn("without --kube-server or --kubeconfig, members' kubeconfigs name no API server")
		return nil
	}

	parsed, err := url.Parse(s.APIServer)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil {
		return invalid("the API server's URL must be https://HOST:PORT").WithHint("give it with --kube-server")
	}

	hostname := parsed.Hostname()
	s.Reserved = names.Reserved{names.Host(hostname, "a name or address of the API server")}
	if ip, _ := netip.ParseAddr(hostname); ip.IsLoopback() || hostname == "localhost" {
		s.warn("the API server's URL for nodes, " + s.APIServer +
			", works on this machine only: give another with --kube-server")
	}
	s.inheritFromKubeconfig(parsed)
	return nil
}

func (s *Setup) warn(warning string) { s.Warnings = append(s.Warnings, warning) }

// Digest is a short hash of the signer and the trusted CAs. Servers that share a store compare their digests, to notice
// flags that would give the Kubernetes keyset different contents.
func (s *Setup) Digest() string {
	var fingerprints []string
	for _, cert := range s.Source.AlsoTrust {
		fingerprints = append(fingerprints, pki.Fingerprint(cert))
	}
	slices.Sort(fingerprints)

	input := fmt.Append(nil, s.Source.Signer, slices.Compact(fingerprints))
	return fmt.Sprintf("%.8x", sha256.Sum256(input))
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
