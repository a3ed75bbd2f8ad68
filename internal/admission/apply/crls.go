package apply

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	crlsField    = "spec.evidence.x509.crls"
	crlURLsField = "spec.evidence.x509.crlURLs"

	// maxExplainedRevocations is how many members of a grant get a warning of their own. The others share one.
	maxExplainedRevocations = 20
	// maxShownCRLBytes is the size up to which a diff shows the field crls.
	maxShownCRLBytes = 4 << 10
)

// checkCRLs adds the warnings about a grant's CRLs that need neither the store nor the network.
func checkCRLs(g *grantDocument, now time.Time) {
	settings := evidence.CRLSettingsOf(g.compiled.Verifier)
	if settings == nil {
		return
	}

	for _, list := range (&crl.Set{Settings: settings}).Current() {
		switch warning := list.ExpiryWarning(now); {
		case warning != "" && len(settings.URLs) > 0:
			g.report.Warn(crlsField, "%s, unless crlURLs has a newer CRL", warning)
		case warning != "":
			g.report.Warn(crlsField, "%s: get a new CRL from the CA", warning)
		case list.NextUpdate.IsZero():
			g.report.Warn(crlsField, "%s has no nextUpdate, so muster cannot tell when it is out of date", list)
		case list.IsPostdated(now):
			g.report.Warn(crlsField, "%s is dated %s, which is in the future, but it applies at once: "+
				"check the clock of the CA", list, display.Timestamp(list.ThisUpdate))
		}
	}

	for _, url := range settings.URLs {
		if strings.Contains(url.Address, "?") {
			g.report.Warn(crlURLsField, "%s has a query: do not put a secret there, "+
				"because every viewer can read the grant", url)
		}
	}
}

// previewCRLs warns about what the grants' CRLs mean for their members. The grants must have been written in tx.
func (r *run) previewCRLs(tx *ledger.Tx) error {
	var grants []devicecrl.Grant
	for _, document := range r.grants {
		if !document.compiled.Spec.Evidence.X509.HasCRLs() {
			continue
		}
		g, err := devicecrl.Load(tx, r.applier.config.Grants, document.name)
		if err != nil {
			return err
		}
		if g != nil {
			grants = append(grants, *g)
		}
	}

	surveys := devicecrl.SurveyIn(tx, grants...)
	for _, g := range grants {
		field := crlsField
		if len(g.Inline) == 0 {
			field = crlURLsField
		}
		for _, message := range describeSurvey(g, surveys[g.Name], r.dryRun) {
			warning := api.Problem{Document: "grant/" + g.Name, Field: field, Message: message}
			r.response.Warnings = append(r.response.Warnings, warning)
		}
	}
	return nil
}

func describeSurvey(g devicecrl.Grant, survey *devicecrl.Survey, dryRun bool) []string {
	verb := "will be"
	if dryRun {
		verb = "would be"
	}

	var messages, others []string
	for i, listed := range survey.Revoked {
		if i < maxExplainedRevocations {
			messages = append(messages, fmt.Sprintf("member %s %s revoked: %s", listed.Member, verb, listed.Listing))
		} else {
			others = append(others, listed.Member)
		}
	}
	if len(others) > 0 {
		messages = append(messages, fmt.Sprintf("%s %s revoked too: %s",
			display.Count(len(others), "other member"), verb, strings.Join(others, ", ")))
	}
	// These keys may wait on the members of other grants, which a limited administrator must not learn about.
	if count := len(survey.RevokedCandidates); count > 0 {
		messages = append(messages, fmt.Sprintf("%s with a revoked certificate %s denied",
			display.Count(count, "waiting key"), verb))
	}

	for _, gap := range survey.Gaps() {
		messages = append(messages, gap.Detail+"; "+gap.Fix)
	}
	if dryRun && slices.ContainsFunc(g.Sources, func(s crl.Source) bool { return len(s.Lists) == 0 }) {
		messages = append(messages, "a dry run fetches nothing, so it cannot say which members a new URL would "+
			"revoke: to find out, put that CRL into crls for the dry run")
	}
	return messages
}

// requestFetches has the crlURLs of the applied grants fetched, even if the grants are unchanged. An administrator
// therefore need not wait for the next regular fetch after the CA has published a list.
func (r *run) requestFetches(ctx context.Context) error {
	for _, document := range r.grants {
		spec := document.compiled.Spec.Evidence.X509
		if r.dryRun || spec == nil || spec.CRLURLs.IsZero() {
			continue
		}
		err := r.applier.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			devicecrl.RequestFetch(tx, document.name)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withoutCRLs returns the settings for evidence without the CRLs.
func withoutCRLs(spec api.EvidenceSpec) api.EvidenceSpec {
	if spec.X509 != nil {
		device := *spec.X509
		device.CRLs, device.CRLURLs = "", api.StringList{}
		spec.X509 = &device
	}
	return spec
}

// withShortCRLs returns a spec for a diff, in which a hash stands for long CRLs.
func withShortCRLs(spec api.GrantSpec) api.GrantSpec {
	if given := spec.Evidence.X509; given != nil && len(given.CRLs) > maxShownCRLBytes {
		device := *given
		device.CRLs = fmt.Sprintf("(%d bytes, SHA-256 %x)", len(given.CRLs), sha256.Sum256([]byte(given.CRLs)))
		spec.Evidence.X509 = &device
	}
	return spec
}
