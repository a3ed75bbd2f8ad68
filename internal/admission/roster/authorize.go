package roster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// benefit is something that a member can be given.
type benefit int

const (
	// benefitPlan is what any sync gets. It also stands for the calls that hand out nothing secret.
	benefitPlan benefit = iota
	benefitCertificates
	benefitSecrets
	// benefitToken is a k3s bootstrap token.
	benefitToken
	benefitBundle
	// benefitLink is an open link. A key that waits may have one, to hear of its approval.
	benefitLink
	// benefitTraffic is the streams over a link, in both directions.
	benefitTraffic
)

// Caller is the sender of a member's request.
type Caller struct {
	// Key is the one that it proved in the TLS handshake.
	Key api.KeyID
	// Sync is the request, if that is a sync.
	Sync *api.SyncRequest
	// Proof comes with a request for a link or for the bundle.
	Proof api.SyncProof
}

// terms are the settings of a grant that limit what its members are given.
type terms struct {
	services      []string
	offlineLimits []offlineLimit
	reattest      bool
	ttl           time.Duration
}

func (g *grantRecord) terms() terms {
	spec := g.Grant.Spec
	return terms{
		services: servicesOf(spec), offlineLimits: g.offlineLimits(), reattest: spec.Reattest,
		ttl: time.Duration(spec.TTL),
	}
}

func (t terms) maxOffline() time.Duration {
	if len(t.offlineLimits) == 0 {
		return 0
	}
	return time.Duration(t.offlineLimits[len(t.offlineLimits)-1].Limit)
}

// termsNow are a grant's terms at one moment.
type termsNow struct {
	terms
	now time.Time
	// uptime returns the stored record. It is a function, so that a transaction
	// depends on the record, which changes often, only if it needs it.
	uptime     func() *uptime
	aliveEvery time.Duration
}

func (r *Roster) termsAt(tx *ledger.Tx, g *liveGrant) termsNow {
	stored := func() *uptime { return uptimes.Get(tx, uptimeName) }
	return termsNow{terms: g.terms, now: tx.Now(), uptime: stored, aliveEvery: r.AliveEvery}
}

// errForked is [Standing.mayGet]'s answer to a sync that only a second holder of the key can have made.
var errForked = errors.New("the sync contradicts the member's history")

// mayGet decides whether the caller may be given a benefit now. It covers the
// member's state, copy detection, maxOffline and reattest. It reads and writes
// nothing, so the same rules serve transactions and the copy that [Access] keeps.
func (s *Standing) mayGet(b benefit, c Caller, t termsNow) error {
	if _, stands := s.Of(c.Key); !stands {
		return s.unknownKeyError(c.Key)
	}
	if s.isMachineKey(c.Key) {
		if !s.suspended && t.tooLongOffline(s.absence) {
			return api.Errorf(api.CodePending, "member %s was offline for longer than its grant's maxOffline", s.Name)
		}
		if err := s.checkHistory(b, c); err != nil {
			return err
		}
	}
	if err := s.checkState(b, c.Key); err != nil {
		return err
	}
	return s.checkEvidence(b, c, t)
}

func (s *Standing) checkState(b benefit, key api.KeyID) error {
	active := key == s.Key && s.State == api.StateActive
	switch {
	case active && b == benefitBundle && s.Role != api.RoleControlPlane:
		return api.Errorf(api.CodeForbidden, "member %s does not have role %s", s.Name, api.RoleControlPlane)
	case active, b == benefitLink:
		return nil
	case b == benefitTraffic && s.isMachineKey(key) && !s.suspended:
		return nil // a false alarm must take no node down, so a locked member keeps its services
	case key == s.Key && s.State == api.StateLocked:
		return api.Errorf(api.CodeLocked, "member %s is locked, because %s", s.Name, s.reason)
	}
	return s.pendingError(key)
}

// checkHistory refuses a caller whose disk is not the one that made the latest sync.
func (s *Standing) checkHistory(b benefit, c Caller) error {
	if s.State == api.StateLocked {
		return nil // the copy is known already, and nobody knows which machine is the right one
	}
	if c.Sync != nil {
		switch s.history.place(*c.Sync) {
		case behind:
			// This alone locks nobody: the request may be a delayed one, whose
			// answer is never read. An agent that does read it offers a new key.
			return s.staleError()
		case fork:
			return errForked
		}
		return nil
	}
	// A client that sends no proof may hold a link, as it always could, but the link carries nothing.
	needsProof := b == benefitBundle || b == benefitTraffic || b == benefitLink && c.Proof.Run != ""
	// A restore may have cut the history. The bundle can wait for a sync, but a node's services cannot.
	excused := s.restored && b != benefitBundle
	if needsProof && s.State == api.StateActive && !excused && !s.Accepts(c.Proof) {
		return s.staleError()
	}
	return nil
}

// Accepts reports whether a proof comes from the machine that synced last. An
// agent that sends no proofs cannot be checked.
func (s *Standing) Accepts(proof api.SyncProof) bool {
	if !s.sendsProof {
		return true
	}
	return proof.Run != "" && proof.Run == s.Run || slices.Contains(proof.Nonces, s.history.Nonce)
}

func (s *Standing) staleError() error {
	return api.Errorf(api.CodeStale, "the server has seen a later sync from the key of member %s: "+
		"this state directory is a copy, or was restored from a backup", s.Name)
}

// authorize is [Standing.mayGet] in a transaction, for the member that the
// caller's key has or waits on. It also records what the call has revealed: that
// the member is past maxOffline, or has a copy. Run it under [keepingRecords].
func (r *Roster) authorize(tx *ledger.Tx, m *member, b benefit, c Caller) (termsNow, error) {
	g, err := r.grant(tx, m.Grant)
	if err != nil {
		return termsNow{}, err
	}
	t, standing := r.termsAt(tx, g), m.standing()
	if standing.isMachineKey(c.Key) {
		if err := r.noteContact(tx, m, t); err != nil {
			return t, err
		}
		if err := r.checkRestoredNode(tx, m); err != nil {
			return t, err
		}
		standing = m.standing()
	}

	refusal := standing.mayGet(b, c, t)
	if errors.Is(refusal, errForked) {
		if err := r.lock(tx, m); err != nil {
			return t, err
		}
		refusal = m.standing().mayGet(b, c, t)
	}
	if refusal != nil && members.Written(tx, m.Name) {
		return t, recordedRefusal{refusal}
	}
	return t, refusal
}

// recordedRefusal is a refusal whose transaction must commit all the same.
type recordedRefusal struct{ error }

// transactor is [ledger.Ledger.Update] or [ledger.Ledger.Hope].
type transactor func(context.Context, func(*ledger.Tx) error) error

// keepingRecords has run perform a transaction. Unlike any other error, a
// [recordedRefusal] does not discard the transaction's writes.
func keepingRecords(ctx context.Context, run transactor, decide func(*ledger.Tx) error) error {
	var refusal error
	err := run(ctx, func(tx *ledger.Tx) error {
		err := decide(tx)
		recorded, keep := errors.AsType[recordedRefusal](err)
		refusal = recorded.error
		if keep {
			return nil
		}
		return err
	})
	return cmp.Or(err, refusal)
}

// delivery hands a benefit to a member.
type delivery func(*ledger.Tx, *member, termsNow) error

// give calls deliver in a transaction, if the caller may be given the benefit.
func (r *Roster) give(ctx context.Context, b benefit, c Caller, deliver delivery) error {
	err := keepingRecords(ctx, r.Ledger.Update, func(tx *ledger.Tx) error {
		m, err := knownMember(tx, c.Key)
		if err != nil {
			return err
		}
		t, err := r.authorize(tx, m, b, c)
		if err != nil {
			return err
		}
		return deliver(tx, m, t)
	})
	if api.CodeOf(err) == api.CodeStale {
		// A copy that never syncs locks nobody, so this entry is the only sign of it.
		return r.auditRefusal(ctx, "key/"+string(c.Key), "key/"+string(c.Key), err)
	}
	return err
}

// Link returns the standing of the name that the caller has or waits for, if the caller may hold a link.
func (r *Roster) Link(ctx context.Context, c Caller) (s *Standing, err error) {
	err = r.give(ctx, benefitLink, c, func(_ *ledger.Tx, m *member, _ termsNow) error {
		s = m.standing()
		return nil
	})
	return s, err
}

// MayGetToken is for the transactions that hand a k3s node its bootstrap token,
// after a sync. It returns the member's standing even if it refuses with [api.CodeReattest].
func (r *Roster) MayGetToken(tx *ledger.Tx, c Caller) (*Standing, error) {
	m, err := knownMember(tx, c.Key)
	if err != nil {
		return nil, err
	}
	g, err := r.grant(tx, m.Grant)
	if err != nil {
		return nil, err
	}
	s := m.standing()
	return s, s.mayGet(benefitToken, c, r.termsAt(tx, g))
}
