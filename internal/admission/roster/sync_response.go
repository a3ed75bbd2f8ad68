package roster

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// respondAgain answers a retry with the certificates that the original request got. It returns false if the original
// request has not been given its certificates yet.
func (s *syncing) respondAgain(tx *ledger.Tx, m *records.Member, p *plan, conditions authz.Conditions) bool {
	var issued []records.Issued
	if len(s.orders) > 0 {
		answer := records.Answers.Get(tx, m.ID)
		if answer == nil || answer.Nonce != s.request.Nonce {
			return false
		}
		issued = answer.Certificates
	}

	s.respond(tx, m, p, conditions, issued)
	// A retry from another process comes from a restarted agent or from a copy. Only a new request tells them apart.
	if s.request.Run != m.Run {
		s.response.Confirm = true
	}
	return true
}

// respond makes the response, except for the secrets.
func (s *syncing) respond(tx *ledger.Tx, m *records.Member, p *plan, c authz.Conditions, issued []records.Issued) {
	s.response = &api.SyncResponse{
		Member:     m.Identity(),
		Plan:       p.Plan,
		Recorded:   records.Fingerprints(m.Certificates),
		Pins:       p.pins(),
		Confirm:    needsConfirmation(m, p, tx.Now()) || p.awaitsPin(m),
		RotateKey:  m.KeyRotation.IsRequested(),
		Servers:    s.roster.config.Servers(),
		SyncWithin: m.SyncWithin,
		Health:     new(m.Health.Public()),
		Time:       tx.Now(),
	}
	for _, cert := range issued {
		s.response.Certificates = append(s.response.Certificates, cert.Public())
	}
	for _, name := range slices.Sorted(maps.Keys(p.keysets)) {
		s.response.Trust = append(s.response.Trust, api.Trust{Keyset: name, Bundle: p.keysets[name].Bundle})
	}

	refusal := authz.StandingOf(m).MayGet(authz.Secrets, s.caller(), c)
	s.entitlement = s.roster.config.Secrets.Entitle(tx, m, p.grant, refusal)
	p.kubelet.Save(tx)
}

// needsConfirmation reports whether the agent should sync again as soon as it has written its files. The server needs
// that confirmation to finish a rotation, and to know that a join under reattest is complete.
func needsConfirmation(m *records.Member, p *plan, now time.Time) bool {
	if m.KeyRotation.Renewing {
		return true
	}
	for _, k := range p.keysets {
		for _, keypair := range k.Keypairs {
			notYetTrusted := keypair.State == api.KeypairStaged && !slices.Contains(m.Trusted, keypair.ID())
			stillInUse := keypair.State == api.KeypairPrevious && slices.Contains(m.InUse, keypair.ID())
			if notYetTrusted || stillInUse {
				return true
			}
		}
	}
	return p.grant.Spec.Reattest && m.SendsProof && isJoinUnfinished(m, now)
}

// addSecrets adds the member's secrets to the response. It runs after the commit, so that no problem with the secrets
// can delay a renewal.
func (s *syncing) addSecrets(ctx context.Context) error {
	delivery, err := s.roster.config.Secrets.Deliver(ctx, s.entitlement, s.request.Secrets)
	if err != nil && len(s.response.Certificates) > 0 {
		// The agent would discard the certificates of a sync that fails.
		s.response.Secrets = api.Delivery{Delayed: err.Error()}
		return nil
	}

	s.response.Secrets = delivery
	return err
}
