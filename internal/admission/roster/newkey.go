package roster

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// errNeedsAttestation ends a transaction that needs the proof that the new key is in the member's TPM.
var errNeedsAttestation = errors.New("the new key has not been attested")

// NewKey makes the caller's key the key of the member whose key has endorsed it.
// The call can be repeated: it succeeds for a key that the member already has, or that already waits on the member.
func (k KeyRotations) NewKey(
	ctx context.Context, key api.KeyID, request api.NewKeyRequest,
) (*api.NewKeyResponse, error) {
	r := k.roster
	release := r.config.AcquireCPU()
	earlier, err := verifyEndorsements(key, request)
	release()
	if err != nil {
		return nil, err
	}

	change := &keyChange{
		roster:      r,
		key:         key,
		earlier:     earlier,
		request:     request,
		attestation: &joining{roster: r, key: key, request: api.JoinRequest{Evidence: request.Evidence}},
	}
	change.attestation.caller = authz.CallerIn(ctx, key)
	response, err := change.run(ctx)
	if err != nil && change.actor != "" {
		return nil, r.refusals.record(ctx, change.actor, change.actor, err)
	}
	return response, err
}

// verifyEndorsements returns the keys that lead to the caller's key, the newest first.
func verifyEndorsements(key api.KeyID, request api.NewKeyRequest) ([]api.KeyID, error) {
	limit := 1
	if request.Recover {
		limit = api.MaxEndorsements
	}
	if count := len(request.Endorsements); count == 0 || count > limit {
		return nil, api.Errorf(api.CodeInvalid, "the request has %d endorsements, and needs 1 to %d", count, limit)
	}
	if len(request.Run) > maxReportedLength {
		return nil, api.Errorf(api.CodeInvalid, "the run has more than %d characters", maxReportedLength)
	}

	var earlier []api.KeyID
	successor := key
	for _, endorsement := range slices.Backward(request.Endorsements) {
		signer, err := verifyEndorsement(endorsement, successor)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalid, "the endorsement of key %s is refused: %v", successor.Short(), err)
		}
		if signer == key || slices.Contains(earlier, signer) {
			return nil, api.Errorf(api.CodeInvalid, "the endorsements name key %s twice", signer.Short())
		}
		earlier = append(earlier, signer)
		successor = signer
	}
	return earlier, nil
}

func verifyEndorsement(endorsement api.Endorsement, successor api.KeyID) (signer api.KeyID, err error) {
	public, err := x509.ParsePKIXPublicKey(endorsement.PublicKey)
	if err != nil {
		return "", err
	}
	if err := pki.CheckKey(public); err != nil {
		return "", err
	}
	if err := pki.VerifyWithKey(public, api.EndorsementMessage(successor), endorsement.Signature); err != nil {
		return "", err
	}
	return pki.KeyID(public)
}

// keyChange is one call of [KeyRotations.NewKey].
type keyChange struct {
	roster *Roster
	key    api.KeyID
	// earlier are the keys that have endorsed the new key, directly or through each other. The newest comes first.
	earlier []api.KeyID
	request api.NewKeyRequest
	// attestation verifies evidence for the new key, as a join does.
	attestation *joining
	// actor is the member's name in the audit log, once the member is known.
	actor string
}

func (c *keyChange) run(ctx context.Context) (*api.NewKeyResponse, error) {
	transact := func() error { return updateKeepingRefusals(ctx, c.roster.config.Ledger.Update, c.decide) }
	if err := transact(); !errors.Is(err, errNeedsAttestation) {
		return &api.NewKeyResponse{}, err
	}

	verdict, err := c.attestation.verify(ctx)
	if err != nil {
		return nil, err
	}
	if verdict.Machine == nil {
		return &api.NewKeyResponse{Challenge: &api.Challenge{Kind: api.EvidenceTPM, Params: verdict.Params}}, nil
	}
	c.attestation.machine = verdict.Machine
	return &api.NewKeyResponse{}, transact()
}

func (c *keyChange) decide(tx *ledger.Tx) error {
	// The newest key that the store knows decides. The store knows no later key if it was restored from a backup.
	position := slices.IndexFunc(c.earlier, func(key api.KeyID) bool { return records.KnowsKey(tx, key) })
	if position < 0 {
		return authz.UnknownMemberError()
	}
	endorser := c.earlier[position]
	holder := records.Keys.Get(tx, string(endorser))

	if own := records.Keys.Get(tx, string(c.key)); own != nil {
		if own.Member != holder.Member {
			return api.Errorf(api.CodeInvalid, "the new key is not a new one")
		}
		_, err := requireMember(tx, c.key) // The request is a retry.
		return err
	}

	if err := records.CheckNotLoginKey(tx, c.key); err != nil {
		return err
	}
	if holder.Rotated != nil && records.MemberNamed(tx, holder.Member).ID != holder.Rotated.MemberID {
		return authz.UnknownMemberError() // The member was forgotten, so its agent should join again.
	}
	if disputed := disputedBy(tx, holder); disputed != nil && c.request.Recover {
		return c.offer(tx, disputed, endorser)
	}
	m, err := requireMember(tx, endorser)
	if err != nil {
		return err
	}
	if m.Key != endorser || !m.Admitted {
		return authz.StandingOf(m).PendingError(endorser)
	}

	// If the old key has synced since the restore, or there was no restore, someone else may have that key.
	isExpected := m.KeyRotation.IsRequested() || m.Grace.AwaitsSync()
	if c.request.Recover && (m.State == api.StateLocked || !isExpected) {
		return c.offer(tx, m, endorser)
	}
	return c.rotate(tx, m, c.earlier[:position])
}

// rotate replaces the member's key. skipped are the keys that the member has had since a backup of the store.
func (c *keyChange) rotate(tx *ledger.Tx, m *records.Member, skipped []api.KeyID) error {
	if err := c.recordBootOfNewKey(tx, m); err != nil {
		return err
	}
	caller := authz.Caller{Key: m.Key, Quote: c.attestation.caller.Quote}
	if _, err := c.roster.authorizer.authorize(tx, m, authz.Plan, caller); err != nil {
		return err
	}
	c.actor = m.AuditName()
	if err := c.checkRequested(m); err != nil {
		return err
	}
	if err := c.checkAttested(tx, m); err != nil {
		return err
	}

	rotated, err := c.roster.registry.rotateKey(tx, m, c.key, c.request.Run, m.AuditName())
	if err != nil {
		return err
	}
	for _, key := range skipped {
		markKeyRotated(tx, rotated, key)
	}
	return nil
}

// checkRequested refuses a rotation that nobody has asked for, and a caller that did not make the member's latest sync.
// The second check also stops a request that was delayed until after its agent had synced with the old key again.
func (c *keyChange) checkRequested(m *records.Member) error {
	switch {
	case c.request.Recover:
		return nil
	case !m.KeyRotation.IsRequested():
		return api.Errorf(api.CodeBlocked, "no administrator has asked to rotate the key of member %s", m.Name)
	case !slices.Contains(c.request.Nonces, m.History.Nonce):
		return api.Errorf(api.CodeBlocked, "the request does not follow the latest sync of member %s", m.Name)
	}
	return nil
}

// checkAttested makes sure that a member which joined with a TPM keeps its key in that TPM. Otherwise a short access to
// the machine would be enough to move the membership to a key that can be taken away.
func (c *keyChange) checkAttested(tx *ledger.Tx, m *records.Member) error {
	g, err := c.roster.config.Grants.Load(tx, m.Grant)
	if err != nil {
		return err
	}
	if m.Evidence != api.EvidenceTPM || g.Spec.Evidence.Kind() != api.EvidenceTPM {
		return nil
	}

	if c.attestation.machine == nil {
		c.attestation.grant = g
		c.attestation.subject = m.Subject
		return errNeedsAttestation
	}
	return c.attestation.checkSameMachine(m.AsCandidate())
}

// offer locks the member, and makes the new key wait for approval. It is for an agent that cannot call [Roster.Offer],
// because it has deleted the key that the server knows.
func (c *keyChange) offer(tx *ledger.Tx, m *records.Member, endorser api.KeyID) error {
	c.actor = m.AuditName()
	if err := c.recordBootOfNewKey(tx, m); err != nil {
		return err
	}
	return c.roster.acceptOffer(tx, m, authz.Caller{Key: endorser, Quote: c.attestation.caller.Quote}, c.key)
}
