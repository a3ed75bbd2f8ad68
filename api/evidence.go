package api

import "cmp"

// EvidenceKind names a way for a machine to prove what it is.
type EvidenceKind string

// The kinds of evidence.
const (
	EvidenceToken   EvidenceKind = "token"
	EvidenceOIDC    EvidenceKind = "oidc"
	EvidenceKubelet EvidenceKind = "kubelet"
	EvidenceTPM     EvidenceKind = "tpm"
	EvidenceAWS     EvidenceKind = "aws"
	EvidenceX509    EvidenceKind = "x509"
)

// EvidenceSpec holds the settings of exactly one kind of evidence.
type EvidenceSpec struct {
	Token   *TokenSpec   `json:"token,omitempty"`
	OIDC    *OIDCSpec    `json:"oidc,omitempty"`
	Kubelet *KubeletSpec `json:"kubelet,omitempty"`
	TPM     *TPMSpec     `json:"tpm,omitempty"`
	AWS     *AWSSpec     `json:"aws,omitempty"`
	X509    *X509Spec    `json:"x509,omitempty"`
}

// Kinds lists the kinds that are set. A valid spec has one.
func (s EvidenceSpec) Kinds() []EvidenceKind {
	var kinds []EvidenceKind
	add := func(kind EvidenceKind, set bool) {
		if set {
			kinds = append(kinds, kind)
		}
	}
	add(EvidenceToken, s.Token != nil)
	add(EvidenceOIDC, s.OIDC != nil)
	add(EvidenceKubelet, s.Kubelet != nil)
	add(EvidenceTPM, s.TPM != nil)
	add(EvidenceAWS, s.AWS != nil)
	add(EvidenceX509, s.X509 != nil)
	return kinds
}

// SubjectRule returns the CEL expression that gives the subject, or "" for a kind that has none.
func (s EvidenceSpec) SubjectRule() string {
	switch {
	case s.OIDC != nil:
		return cmp.Or(s.OIDC.Subject, "claims.sub")
	case s.X509 != nil:
		return cmp.Or(s.X509.Subject, "claims.subject")
	}
	return ""
}

// Kind returns the one kind that is set, or "" if there is not exactly one.
func (s EvidenceSpec) Kind() EvidenceKind {
	if kinds := s.Kinds(); len(kinds) == 1 {
		return kinds[0]
	}
	return ""
}

// TokenSpec accepts the secret in a ticket that the server minted.
type TokenSpec struct{}

// KubeletSpec accepts the certificate of a node that is already in the cluster.
type KubeletSpec struct{}

// OIDCSpec accepts a JWT from one issuer.
type OIDCSpec struct {
	Issuer   string `json:"issuer"`
	Audience string `json:"audience"`
	// Subject is a CEL expression for the claim that names one machine.
	Subject string `json:"subject,omitempty"`
	// CABundle is PEM that replaces the system's roots for this issuer.
	CABundle string `json:"caBundle,omitempty"`
	// JWKS is a JSON key set. With it, the server never contacts the issuer.
	JWKS string `json:"jwks,omitempty"`
	// BindKey requires an audience that names the member key.
	BindKey bool `json:"bindKey,omitempty"`
}

// BoundAudience is the audience that names both the grant's and a member key.
func (s OIDCSpec) BoundAudience(key KeyID) string { return s.Audience + ":" + string(key) }

// TPMSpec accepts a TPM 2.0 whose endorsement key either field allows.
type TPMSpec struct {
	// EKCAs is PEM: the CAs of TPM makers, with their intermediates.
	EKCAs string `json:"ekCAs,omitempty"`
	// EKHashes are what `muster tpm identify` prints.
	EKHashes []string `json:"ekHashes,omitempty"`
}

// AWSSpec accepts an EC2 instance, by the credentials of its role.
type AWSSpec struct {
	Accounts []string `json:"accounts"`
	// Region is that of the instances. The default is the server's own.
	Region string `json:"region,omitempty"`
	// AssumeRole names the role that the server assumes in an instance's account, to describe it.
	AssumeRole string `json:"assumeRole,omitempty"`
	// STSEndpoint and EC2Endpoint replace the region's URLs.
	STSEndpoint string `json:"stsEndpoint,omitempty"`
	EC2Endpoint string `json:"ec2Endpoint,omitempty"`
}

// X509Spec accepts a device's certificate.
type X509Spec struct {
	// Roots is PEM.
	Roots string `json:"roots"`
	// Subject is a CEL expression for the claim that names one machine.
	Subject string `json:"subject,omitempty"`
}

// CallbackSpec has the server connect to a newcomer, and ask for its key there.
type CallbackSpec struct {
	Port int `json:"port,omitempty"`
	// Address is a CEL expression for an IP address or a DNS name. The default
	// is the first address that the evidence attests.
	Address string `json:"address,omitempty"`
}
