package api

import "cmp"

// EvidenceKind names a way for a machine to prove what it is.
type EvidenceKind string

// The values of [EvidenceKind]. Each has a field in [EvidenceSpec].
const (
	EvidenceToken   EvidenceKind = "token"
	EvidenceOIDC    EvidenceKind = "oidc"
	EvidenceKubelet EvidenceKind = "kubelet"
	EvidenceTPM     EvidenceKind = "tpm"
	EvidenceAWS     EvidenceKind = "aws"
	EvidenceX509    EvidenceKind = "x509"
)

// EvidenceSpec says how a machine proves what it is. Exactly one kind of evidence must be set.
type EvidenceSpec struct {
	Token   *TokenSpec   `json:"token,omitempty"`
	OIDC    *OIDCSpec    `json:"oidc,omitempty"`
	Kubelet *KubeletSpec `json:"kubelet,omitempty"`
	TPM     *TPMSpec     `json:"tpm,omitempty"`
	AWS     *AWSSpec     `json:"aws,omitempty"`
	X509    *X509Spec    `json:"x509,omitempty"`
}

// Kinds returns the kinds that are set. A valid spec has exactly one.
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

// SubjectRule returns the CEL expression that derives the subject from the claims. It returns "" for a kind whose
// subject cannot be configured.
func (s EvidenceSpec) SubjectRule() string {
	switch {
	case s.OIDC != nil:
		return cmp.Or(s.OIDC.Subject, "claims.sub")
	case s.X509 != nil:
		return cmp.Or(s.X509.Subject, "claims.subject")
	}
	return ""
}

// Kind returns the kind that is set, or "" unless exactly one is set.
func (s EvidenceSpec) Kind() EvidenceKind {
	if kinds := s.Kinds(); len(kinds) == 1 {
		return kinds[0]
	}
	return ""
}

// TokenSpec accepts the secret in a ticket that the server created. It has no settings.
type TokenSpec struct{}

// KubeletSpec accepts the kubelet's client certificate of a node that is already in the cluster. It has no settings.
type KubeletSpec struct{}

// OIDCSpec accepts a JWT from one OpenID Connect issuer.
type OIDCSpec struct {
	// Issuer is the issuer's URL. The JWT's iss claim must equal it.
	Issuer string `json:"issuer"`
	// Audience must be in the JWT's aud claim.
	Audience string `json:"audience"`
	// Subject is a CEL expression over the claims that identifies one machine. The default is claims.sub.
	Subject string `json:"subject,omitempty"`
	// CABundle has PEM certificates that replace the system's root CAs when the server contacts the issuer.
	CABundle string `json:"caBundle,omitempty"`
	// JWKS is the issuer's JSON Web Key Set. If it is set, the server never contacts the issuer.
	JWKS string `json:"jwks,omitempty"`
	// BindKey refuses a JWT unless its audience names the member key, so that a stolen JWT is useless.
	BindKey bool `json:"bindKey,omitempty"`
}

// BoundAudience returns the audience that binds a JWT to one member key: "AUDIENCE:KEY-ID".
func (s OIDCSpec) BoundAudience(key KeyID) string { return s.Audience + ":" + string(key) }

// TPMSpec accepts a TPM 2.0. The TPM's endorsement key must be allowed by EKCAs or by EKHashes.
type TPMSpec struct {
	// EKCAs has the PEM certificates of the TPM makers' CAs, including their intermediate CAs.
	EKCAs string `json:"ekCAs,omitempty"`
	// EKHashes lists endorsement keys by the hash that `muster tpm identify` prints.
	EKHashes []string `json:"ekHashes,omitempty"`
	// Quote makes a machine prove what it booted, when it joins and again after each restart. The values of its PCRs
	// become claims, so the grant's when decides which boots are accepted.
	Quote bool `json:"quote,omitempty"`
}

// AWSSpec accepts an EC2 instance that has the credentials of its IAM role.
type AWSSpec struct {
	// Accounts are the IDs of the AWS accounts whose instances may join.
	Accounts []string `json:"accounts"`
	// Region is the region of the instances. The default is the server's own region.
	Region string `json:"region,omitempty"`
	// AssumeRole names the IAM role that the server assumes in an instance's account to describe the instance.
	AssumeRole string `json:"assumeRole,omitempty"`
	// STSEndpoint replaces the URL of STS in the region.
	STSEndpoint string `json:"stsEndpoint,omitempty"`
	// EC2Endpoint replaces the URL of EC2 in the region.
	EC2Endpoint string `json:"ec2Endpoint,omitempty"`
}

// X509Spec accepts a device certificate, together with proof that the machine has the certificate's key.
type X509Spec struct {
	// Roots has the PEM certificates of the CAs that a device certificate must chain to.
	Roots string `json:"roots"`
	// Subject is a CEL expression over the claims that identifies one machine. The default is claims.subject.
	Subject string `json:"subject,omitempty"`
	// CRLs has certificate revocation lists in PEM. A certificate that its issuer lists is refused, and the member that
	// depends on it is revoked. The certificates of intermediate CAs may be added, so that their lists can be verified.
	CRLs string `json:"crls,omitempty"`
	// CRLURLs lists the http or https URLs from which the server fetches more revocation lists.
	CRLURLs StringList `json:"crlURLs,omitzero"`
}

// HasCRLs reports whether CRLs or CRLURLs is set. s may be nil.
func (s *X509Spec) HasCRLs() bool { return s != nil && (s.CRLs != "" || !s.CRLURLs.IsZero()) }

// CallbackSpec makes the server connect back to a joining machine, at an address from the verified claims. The machine
// must prove its member key there, so stolen evidence is useless on another machine.
type CallbackSpec struct {
	// Port is the TCP port on which the agent listens while it joins. The default is 3987.
	Port int `json:"port,omitempty"`
	// Address is a CEL expression that gives an IP address or a DNS name. The default is the first address that the
	// evidence attests.
	Address string `json:"address,omitempty"`
}
