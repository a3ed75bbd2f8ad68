package roster

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// trialProfile is that of a certificate that only ever says hello to the API server.
var trialProfile = api.Profile{Name: "trial", CommonName: "muster-trial", Usages: []api.Usage{api.UsageClient}, TTL: minClusterTTL}

func (ro *rotation) block(format string, args ...any) {
	ro.blockers = append(ro.blockers, fmt.Sprintf(format, args...))
}

// checkMembers names the members that the step would break.
func (ro *rotation) checkMembers(tx *ledger.Tx) error {
	var harmed, ignored, inactive []string
	for _, m := range members.Scan(tx, "") {
		if !m.Admitted || !m.counts() {
			continue
		}
		g, err := ro.grant(tx, m.Grant)
		if err != nil {
			return err
		}
		profiles := slices.DeleteFunc(g.Profiles(m.Name, m.Agent), func(p api.Profile) bool { return p.Keyset != ro.request.Name })
		if len(profiles) == 0 && ro.request.Name != api.KeysetKubernetes {
			continue
		}
		ro.users++
		away := time.Duration(ro.request.IgnoreOffline)
		switch {
		case !ro.harms(m, profiles, tx.Now()):
		case ro.request.Step == api.RotatePromote && m.State != api.StateActive:
			inactive = append(inactive, m.Name)
		case away > 0 && tx.Now().Sub(m.lastSeen()) >= away && ro.presenceOf(m, tx.Now()) != Present:
			ignored = append(ignored, m.Name)
		default:
			harmed = append(harmed, m.Name)
		}
	}
	fault := "a live certificate that it signed is in use on"
	if ro.request.Step == api.RotatePromote {
		fault = "the new bundle is not confirmed by"
	}
	if harmed != nil {
		ro.block("%s %s: %s", fault, display.Count(len(harmed), "member"), display.Some(harmed))
	}
	if inactive != nil {
		ro.warnings = append(ro.warnings, "those that are locked or pending get the new bundle only once approved: "+display.Some(inactive))
	}
	if ignored != nil {
		ro.warnings = append(ro.warnings, "disregarding those that are offline, which recover when they are back: "+display.Some(ignored))
	}
	return nil
}

func (ro *rotation) harms(m *member, profiles []api.Profile, now time.Time) bool {
	switch ro.request.Step {
	case api.RotateStage:
		return false
	case api.RotatePromote:
		return m.History.Counter > 0 && !slices.Contains(m.Trusted, ro.keypair.ID())
	}
	// Until the member says otherwise, its programs may not have the latest.
	inUse := m.latest()
	if slices.Contains(m.InUse, ro.keypair.ID()) {
		inUse = m.Certificates
	}
	return slices.ContainsFunc(inUse, func(c api.Certificate) bool {
		planned := slices.ContainsFunc(profiles, func(p api.Profile) bool { return p.Name == c.Profile })
		return planned && c.Keypair == ro.keypair.ID() && now.Before(c.NotAfter)
	})
}

// checkCluster tries what a node will do after the step: connect to the API
// server with a new certificate, and trust only the new bundle.
func (ro *rotation) checkCluster(ctx context.Context, actor string) {
	if ro.request.Name != api.KeysetKubernetes || ro.request.Step == api.RotateStage {
		return
	}
	if ro.Cluster == nil {
		ro.warnings = append(ro.warnings, "without --kubeconfig, the server could not try the outcome on the API server")
		return
	}
	key, err := pki.NewKey()
	var chain []*x509.Certificate
	if err == nil {
		chain, err = ro.trialCertificate(ctx, actor, ro.after, trialProfile, key)
	}
	if err == nil {
		err = ro.Cluster.Try(ctx, chain, key, ro.after.Bundle)
	}
	if err != nil {
		ro.block("%v", err)
	}
}
