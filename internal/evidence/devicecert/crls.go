package devicecert

import (
	"crypto/x509"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// parseCRLSettings returns nil for a grant that has neither crls nor crlURLs.
func parseCRLSettings(spec *api.X509Spec, roots []*x509.Certificate) (*crl.Settings, error) {
	if !spec.HasCRLs() {
		return nil, nil
	}
	urls, err := crl.ParseURLs(spec.CRLURLs.Items())
	if err != nil {
		return nil, &evidence.SpecError{Field: "crlURLs", Err: err}
	}

	// The field crls may also have the certificates of intermediate CAs. They only help to check the lists, and do not
	// make any device trusted.
	var intermediates []*x509.Certificate
	if strings.Contains(spec.CRLs, "CERTIFICATE-----") {
		if intermediates, err = pki.ParseCerts(strings.ReplaceAll(spec.CRLs, "\ufeff", "")); err != nil {
			return nil, &evidence.SpecError{Field: "crls", Err: err}
		}
	}

	settings, err := crl.NewSettings(spec.CRLs, urls, withCertifiedCAs(roots, intermediates))
	if err != nil {
		return nil, &evidence.SpecError{Field: "crls", Err: err}
	}
	return settings, nil
}

// withCertifiedCAs returns the roots, and those of the candidates that the roots have certified.
func withCertifiedCAs(roots, candidates []*x509.Certificate) []*x509.Certificate {
	return slices.Concat(roots, evidence.SignedBelow(roots, candidates))
}

// CRLSettings implements [evidence.Revocable].
func (v *verifier) CRLSettings() *crl.Settings { return v.crls }

// chainOf returns the chain of a proof that has been verified.
func (v *verifier) chainOf(p proof) (crl.Chain, error) {
	presented, err := pki.ParseCerts(p.Chain)
	if err != nil {
		return nil, err
	}
	return crl.NewChain(presented[0], withCertifiedCAs(v.roots, presented[1:])), nil
}
