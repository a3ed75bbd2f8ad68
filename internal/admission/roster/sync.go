package roster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	minNonceLength = 16
	maxNonceLength = 64
	// maxReportedLength limits the versions and the process ID that an agent reports.
	maxReportedLength = 64
	// maxCounter is the largest integer that every JSON parser reads exactly. Adding to it cannot overflow.
	maxCounter = 1 << 53

	// maxSyncSteps limits the outside work of one sync. It allows one step to prepare the Node or the namespace, one to
	// sign, and two more to sign again if the plan changes meanwhile.
	maxSyncSteps = 4
)

// Sync returns the member's plan, the CAs to trust, its secrets, and a certificate for each CSR. It returns only after
// every certificate has been committed to the member's record.
func (r *Roster) Sync(ctx context.Context, key api.KeyID, request api.SyncRequest) (*api.SyncResponse, error) {
	if err := checkSyncRequest(request); err != nil {
		return nil, err
	}

	s := &syncing{roster: r, key: key, request: request, facts: newLookup(r.cluster)}
	s.quote = authz.CallerIn(ctx, key).Quote
	s.parsedOrders.call = s.parseOrders
	err := s.commit(ctx)
	if err == nil {
		err = s.addSecrets(ctx)
	}

	switch {
	case err == nil:
		return s.response, nil
	case s.actor != "":
		return nil, r.refusals.record(ctx, s.actor, s.actor, err)
	default:
		return nil, err
	}
}

func checkSyncRequest(request api.SyncRequest) error {
	validCounter := request.Counter >= 1 && request.Counter <= maxCounter
	validNonce := len(request.Nonce) >= minNonceLength && len(request.Nonce) <= maxNonceLength
	longest := max(len(request.Version), len(request.KubernetesVersion), len(request.Run))
	if !validCounter || !validNonce || longest > maxReportedLength {
		return api.Errorf(api.CodeInvalid,
			"a sync needs a counter from 1 up, a nonce of %d to %d characters, and a version of at most %d characters",
			minNonceLength, maxNonceLength, maxReportedLength)
	}
	return checkAddresses(request.Addresses)
}

// syncing is one sync in progress.
type syncing struct {
	roster  *Roster
	key     api.KeyID
	request api.SyncRequest
	quote   *authz.Quote
	facts   *lookup

	// These fields keep the results of the work that is done between transactions.

	parsedOrders fact[[]*order]
	orders       []*order
	// node is the member's Node once it has been prepared, and createdNode is whether it was the member's first.
	node        *records.Node
	createdNode bool
	// binding is what the hub has been asked to bind.
	binding *records.Binding

	// Each transaction sets these fields again.

	// actor is the member's name in the audit log, once the key is known to be an active member's.
	actor string
	// nextStep is the work that must be done before the next transaction. If it is nil, there is a response.
	nextStep    func(context.Context) error
	response    *api.SyncResponse
	entitlement secretaccess.Entitlement
}

func (s *syncing) caller() authz.Caller {
	return authz.Caller{Key: s.key, Sync: &s.request, Quote: s.quote}
}

// commit alternates between a transaction and the outside work that the transaction asks for, until there is a
// response. Each transaction checks everything again, so a
// member that is revoked while its certificates are being signed does not get them.
func (s *syncing) commit(ctx context.Context) error {
	transact := func() error { return updateKeepingRefusals(ctx, s.roster.config.Ledger.UpdateOptimistic, s.decide) }
	for steps := 0; ; steps++ {
		err := withFacts(ctx, transact)
		if err != nil && !errors.Is(err, ledger.ErrAbandoned) {
			return err
		}
		if s.nextStep == nil {
			return nil
		}
		if steps == maxSyncSteps {
			return api.Errorf(api.CodeUnavailable, "the member's plan kept changing during the sync")
		}

		if err := s.nextStep(ctx); err != nil {
			return err
		}
		s.facts.refresh(ctx)
	}
}

// decide is the transaction of a sync. It sets either the response or the next step.
func (s *syncing) decide(tx *ledger.Tx) error {
	s.actor, s.nextStep, s.response = "", nil, nil

	m, conditions, err := s.authorize(tx)
	if err != nil {
		return err
	}
	if err := s.loadOrders(); err != nil {
		return err
	}
	p, err := s.roster.planner.plan(tx, m, s.request.Addresses, s.facts)
	if err != nil {
		return err
	}
	if p.root, err = s.roster.config.Keysets.Root(tx); err != nil {
		return err
	}

	isRetry := m.History.PositionOf(s.request) == records.Repeat
	if isRetry && s.respondAgain(tx, m, p, conditions) {
		return nil
	}
	if err := s.checkOrders(m, p, conditions); err != nil {
		return err
	}

	s.nextStep = s.preparation(m, p)
	if s.nextStep != nil {
		return nil
	}

	useEvidence(m, s.request, p, conditions)
	s.recordRequest(m, p, tx.Now())
	if unsigned := s.unsignedOrders(tx.Now()); len(unsigned) > 0 {
		return s.requestSignatures(tx, m, unsigned, isRetry)
	}
	return s.finish(tx, m, p, conditions)
}

// authorize returns the member that is syncing, if it may sync. A candidate first takes over its member, if it may.
func (s *syncing) authorize(tx *ledger.Tx) (*records.Member, authz.Conditions, error) {
	m, err := requireMember(tx, s.key)
	if err == nil {
		err = s.roster.authorizer.checkCandidateBoot(tx, m, s.caller())
	}
	if err == nil {
		m, err = s.roster.admitter.takeOver(tx, m, s.key, s.facts)
	}
	if err != nil {
		return nil, authz.Conditions{}, err
	}

	conditions, err := s.roster.authorizer.authorize(tx, m, authz.Plan, s.caller())
	if m.Key == s.key && m.State == api.StateActive {
		s.actor = m.AuditName()
	}
	return m, conditions, err
}

// preparation returns what must be done to the member's Node, or on the hub, before the sync can be answered. It
// returns nil if nothing is left to do, and then enters the results of earlier steps into the record.
func (s *syncing) preparation(m *records.Member, p *plan) func(context.Context) error {
	if s.node != nil {
		m.Node = *s.node
	} else if change := nodeChangeFor(s.roster.cluster, m, p); change != nil {
		return func(ctx context.Context) error { return s.prepareNode(ctx, change) }
	}

	if s.binding != nil {
		m.Bound = *s.binding
	} else if s.roster.config.Hub != nil && m.Role == api.RoleCluster {
		spoke, isFirst := spokeOf(m, p.grant), m.Bound == records.Binding{}
		if spoke.Binding != m.Bound {
			return func(ctx context.Context) error { return s.bind(ctx, spoke, isFirst) }
		}
	}
	return nil
}

// prepareNode makes the member's Node match its grant. A new member gets no certificate until this has succeeded. For a
// Node that is already in use, a failure does not delay the renewal.
func (s *syncing) prepareNode(ctx context.Context, change *nodeChange) error {
	node, err := change.apply(ctx, s.roster.config.Cluster, s.request.Registration)
	s.node = &node
	s.createdNode = change.create
	if change.create {
		return err
	}
	return nil
}

// bind gives a cluster its namespace and its rights. A new member gets no certificate until this has succeeded. A later
// failure does not delay the renewal, because the hub's reconciler keeps trying.
func (s *syncing) bind(ctx context.Context, spoke Spoke, isFirst bool) error {
	err := s.roster.config.Hub.Bind(ctx, spoke)
	s.binding = &spoke.Binding
	if isFirst {
		return err
	}
	return nil
}

// recordRequest enters the request into the member's history, together with all that it reports.
func (s *syncing) recordRequest(m *records.Member, p *plan, now time.Time) {
	request := s.request
	m.ShortenGrace(request, now)

	m.History = records.HistoryOf(request)
	m.SyncedAt = now
	m.ContactAt = time.Time{}
	m.Run = request.Run
	m.Version = request.Version
	m.RunsAsService = request.Stays
	m.SendsProof = request.SendsProof
	m.RotatesKey = request.RotatesKey
	m.Trusted = p.knownKeypairs(request.Trusted)
	m.InUse = p.knownKeypairs(request.InUse)
	m.LearnsPins = request.LearnsPins
	m.Pins = p.servedPins(request.Pins)
	m.Links = s.roster.presence.knownServers(request.Links)
	m.Addresses = p.ips
	m.Output = p.Node.Output
	if !request.ReportsHealth {
		m.Health = records.Health{}
	}
	if m.KeyRotation.Renewing && request.CertificatesReplaced {
		m.FinishKeyRotation(now)
	}
	if m.Role == api.RoleCluster {
		m.KubernetesVersion = cmp.Or(request.KubernetesVersion, m.KubernetesVersion)
	}

	// A k3s node keeps the default interval, because only its syncs renew its bootstrap token.
	m.SyncWithin = 0
	if request.Stays && p.Node.Output != api.OutputK3s {
		if interval := s.roster.config.SyncWithin(); interval > api.SyncEvery {
			m.SyncWithin = api.Duration(interval)
		}
	}

	// While a member is active and not released, the Node of its name is its own.
	uid, _ := s.roster.cluster.cachedNodeUID(m)
	if s.createdNode {
		uid = m.Node.UID // The cache may still have the stale Node.
	}
	if m.ReleasedAt.IsZero() {
		m.Past.NodeUID = cmp.Or(uid, m.Past.NodeUID)
	}
}

// finish stores the member with its new certificates, and makes the response.
func (s *syncing) finish(tx *ledger.Tx, m *records.Member, p *plan, conditions authz.Conditions) error {
	issued, err := s.recordCertificates(tx, m, p)
	if err != nil {
		return err
	}
	bundleNeedsEvidence := m.EvidenceUse.AskAtSync
	m.EvidenceUse.AskAtSync = false
	records.Members.Put(tx, m.Name, m)

	// In these two cases the sync enters the history, but the agent must show evidence before it gets a response.
	if len(issued) == 0 && bundleNeedsEvidence {
		return recordedRefusal{authz.StandingOf(m).ReattestError(authz.Bundle)}
	}
	if len(issued) == 0 && m.RunsAsService {
		if err := authz.StandingOf(m).CheckEvidenceNotDue(conditions); err != nil {
			return recordedRefusal{err}
		}
	}

	s.respond(tx, m, p, conditions, issued)
	return nil
}
