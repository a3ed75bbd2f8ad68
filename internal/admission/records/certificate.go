package records

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Certificate describes a certificate of a member. The fields mean the same as those of [api.Certificate].
type Certificate struct {
	Profile     string    `json:"profile"`
	Fingerprint string    `json:"fingerprint"`
	Keyset      string    `json:"keyset"`
	Keypair     string    `json:"keypair"`
	IssuedAt    time.Time `json:"issuedAt"`
	NotAfter    time.Time `json:"notAfter"`
}

// Public returns the API's description of the certificate.
func (c Certificate) Public() api.Certificate { return api.Certificate(c) }

// identifiesNode reports whether the API server takes a client with this certificate for the node.
func (c Certificate) identifiesNode() bool {
	return c.Profile == api.ProfileAdopted || c.Profile == api.ProfileKubelet
}

// Fingerprints returns the fingerprint of each certificate.
func Fingerprints(certs []Certificate) []string {
	all := make([]string, len(certs))
	for i, cert := range certs {
		all[i] = cert.Fingerprint
	}
	return all
}

// Answer has the certificates that a sync request was given, so that a retry of the request gets the same ones.
type Answer struct {
	Nonce        string   `json:"nonce"`
	Certificates []Issued `json:"certificates"`
}

// Issued is a certificate together with its description.
type Issued struct {
	Certificate
	// Chain is PEM: the certificate, and then any intermediates.
	Chain string `json:"chain"`
}

// Public returns the certificate as an agent receives it.
func (i Issued) Public() api.Issued {
	return api.Issued{Certificate: i.Certificate.Public(), Chain: i.Chain}
}

// LatestCertificates returns the newest certificate that muster issued for each profile.
func (m *Member) LatestCertificates() []Certificate {
	var latest []Certificate
	for _, cert := range m.Certificates {
		superseded := slices.ContainsFunc(latest, func(newer Certificate) bool { return newer.Profile == cert.Profile })
		if !superseded && cert.Profile != api.ProfileAdopted {
			latest = append(latest, cert)
		}
	}
	return latest
}

// DropExpired removes each certificate that has expired, unless it is the latest of its profile.
func (m *Member) DropExpired(now time.Time) {
	latest := m.LatestCertificates()
	kept := make([]Certificate, 0, len(m.Certificates))
	for _, cert := range m.Certificates {
		if !now.After(cert.NotAfter) || slices.Contains(latest, cert) {
			kept = append(kept, cert)
		}
	}
	m.Certificates = kept
	dropUnlistedRetired(m)
}

// CertificatesToRefuse returns the client certificates that the API server must refuse by fingerprint once the member
// is gone.
//
// A certificate that identifies the node is normally refused because of its name, so it is not listed. It is listed if
// it may be compromised or is retired, because a later release of the name would otherwise make it valid again.
func (m *Member) CertificatesToRefuse() []Certificate {
	var refused []Certificate
	for _, cert := range m.Certificates {
		isForAPIServer := cert.Keyset == api.KeysetKubernetes && cert.Profile != api.ProfileKubeletServer
		mayBeCopied := m.MayBeCompromised() || m.KeyRotation.isRetired(cert.Fingerprint)
		if isForAPIServer && (!cert.identifiesNode() || mayBeCopied) {
			refused = append(refused, cert)
		}
	}
	return refused
}
