package apply

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// checkOlderServers refuses the fields that a running server of an earlier release would ignore in a stored grant.
// That server would admit the machines that the fields are meant to refuse.
func (a *Applier) checkOlderServers(ctx context.Context, documents []api.Grant) error {
	for _, document := range documents {
		field := fieldUnknownToOlderServers(document.Spec.Evidence)
		if field == "" || a.config.IgnoringGrantFields == nil {
			continue
		}

		older, err := a.config.IgnoringGrantFields(ctx)
		if err != nil || len(older) == 0 {
			return err
		}
		var ids []string
		for _, server := range older {
			ids = append(ids, server.ID)
		}
		return api.Errorf(api.CodeBlocked, "nothing was applied, because these servers run an earlier release of "+
			"muster, which would ignore %s in grant %.70q: %s", field, document.Metadata.Name, display.ShortList(ids)).
			WithHint("upgrade or stop those servers first; if you have just stopped them, try again in a minute")
	}
	return nil
}

func fieldUnknownToOlderServers(spec api.EvidenceSpec) string {
	switch {
	case spec.TPM != nil && spec.TPM.Quote:
		return "tpm.quote"
	case spec.X509 != nil && spec.X509.CRLs != "":
		return "x509.crls"
	case spec.X509.HasCRLs():
		return "x509.crlURLs"
	}
	return ""
}
