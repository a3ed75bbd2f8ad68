package health

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// examineGrantCAs warns about the CAs of x509 and tpm grants that have expired or will soon expire. It does not fail,
// because a manufacturer's bundle often has old CAs that none of the fleet's machines needs.
func examineGrantCAs(grants []api.Grant, now time.Time, found *findings.List) {
	for _, g := range grants {
		field, bundle := trustedCAsOf(g.Spec.Evidence)
		cas, _ := pki.ParseCerts(bundle) // A stored bundle is valid, or is empty.
		expiring := expiringCAs(cas, now.Add(warnBeforeExpiry))
		if len(expiring) == 0 {
			continue
		}

		first, verb := expiring[0], "lasts until"
		if now.After(first.NotAfter) {
			verb = "expired on"
		}
		detail := fmt.Sprintf("the CA %.200q in %s of grant %s %s %s",
			first.Subject, field, g.Metadata.Name, verb, first.NotAfter.Format(time.DateOnly))
		if others := len(expiring) - 1; others > 0 {
			detail += ", and the same check finds " + display.Count(others, "other CA") + " there"
		}
		found.Warn(expiryCheck, detail,
			"renew or remove the CA's certificate in the grant, because an expired CA admits no machine")
	}
}

func trustedCAsOf(spec api.EvidenceSpec) (field, bundle string) {
	switch {
	case spec.X509 != nil:
		return "x509.roots", spec.X509.Roots
	case spec.TPM != nil:
		return "tpm.ekCAs", spec.TPM.EKCAs
	}
	return "", ""
}

// expiringCAs returns the CAs that expire before the deadline and have no renewed certificate, the earliest first.
func expiringCAs(cas []*x509.Certificate, deadline time.Time) []*x509.Certificate {
	lasting := map[string]bool{}
	for _, ca := range cas {
		if ca.NotAfter.After(deadline) {
			lasting[pki.KeypairID(ca)] = true
		}
	}
	expiring := slices.DeleteFunc(cas, func(ca *x509.Certificate) bool { return lasting[pki.KeypairID(ca)] })
	slices.SortFunc(expiring, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return expiring
}
