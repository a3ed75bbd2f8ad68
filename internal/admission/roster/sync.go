package roster

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	minNonce   = 16
	maxNonce   = 64
	maxVersion = 64
	maxRounds  = 3
	// maxCounter is exact in every language's JSON, and cannot overflow.
	maxCounter = 1 << 53
)

// Sync returns the member's plan and trust, and a certificate for each CSR.
// It returns only once every certificate is in the member's record.
func (r *Roster) Sync(ctx context.Context, key api.KeyID, req api.SyncRequest) (*api.SyncResponse, error) {
	s := &syncing{Roster: r, key: key, request: req, cluster: lookup{roster: r}}
	err := s.check()
	// What the cluster must do comes between transactions: first the Node or the namespace, and
	// then its signatures, whose keys commit before the cluster hears of them.
	for round := 0; err == nil && s.response == nil && round < maxRounds; round++ {
		switch {
		case s.nodeChange != nil:
			err = s.setUpNode(ctx)
		case s.toBind != nil:
			err = s.bind(ctx)
		case round > 0:
			err = s.askCluster(ctx)
		}
		if err == nil {
			err = s.cluster.run(ctx, func() error { return keepingRecords(ctx, r.Ledger.Hope, s.decide) })
		}
	}
	if err == nil && s.response != nil {
		s.response.Secrets, err = r.deliver(ctx, s.entitled, req.Secrets)
		if err != nil && len(s.response.Certificates) > 0 {
			// The agent would discard the certificates of a sync that fails.
			s.response.Secrets.Delayed, err = err.Error(), nil
		}
	}
	switch {
	case err != nil && s.member != "":
		return nil, r.auditRefusal(ctx, s.member, s.member, err)
	case err != nil:
		return nil, err
	case s.response == nil:
		return nil, api.Errorf(api.CodeUnavailable, "the keyset's signer changed during the sync")
	}
	return s.response, nil
}

// syncing is one sync under way.
type syncing struct {
	*Roster
	key     api.KeyID
	request api.SyncRequest
	orders  []*order

	member string // for the audit log, once the key is known to be an active member's
	// cluster has the facts for a takeover.
	cluster lookup
	// nodeChange is what the Node needs first, and node its record once that is done.
	nodeChange *nodeChange
	node       *nodeRecord
	madeNode   bool
	// toBind and bound are the same for a cluster's rights on the hub.
	toBind       *Spoke
	bound        *Binding
	firstBinding bool
	// response is nil while the cluster has work to do.
	response *api.SyncResponse
	entitled entitlement
}

func (s *syncing) check() error {
	req := s.request
	if req.Counter == 0 || req.Counter > maxCounter || len(req.Nonce) < minNonce || len(req.Nonce) > maxNonce || max(len(req.Version), len(req.KubernetesVersion), len(req.Run)) > maxVersion {
		return api.Errorf(api.CodeInvalid, "a sync needs a counter from 1 up, a nonce of %d to %d characters, and a version of at most %d", minNonce, maxNonce, maxVersion)
	}
	return checkAddresses(req.Addresses)
}

// parseOrders verifies the CSRs, once. That takes far more work than sending them, so it is not done for a stranger.
func (s *syncing) parseOrders() (err error) {
	if len(s.request.CSRs) > 0 && s.orders == nil {
		defer s.Compute()()
		s.orders, err = parseOrders(s.key, s.request.CSRs)
	}
	return err
}

func (s *syncing) caller() Caller { return Caller{Key: s.key, Sync: &s.request} }

// authorized returns the member whose sync this is, if it may sync.
func (s *syncing) authorized(tx *ledger.Tx) (*member, termsNow, error) {
	m, err := knownMember(tx, s.key)
	if err == nil {
		m, err = s.takeOver(tx, m, s.key, &s.cluster)
	}
	if err != nil {
		return nil, termsNow{}, err
	}
	t, err := s.authorize(tx, m, benefitPlan, s.caller())
	if m.Key == s.key && m.State == api.StateActive {
		s.member = m.object()
	}
	return m, t, err
}

func (s *syncing) decide(tx *ledger.Tx) error {
	s.member, s.response, s.nodeChange, s.toBind = "", nil, nil, nil
	m, t, err := s.authorized(tx)
	if err != nil {
		return err
	}
	if err := s.parseOrders(); err != nil {
		return err
	}
	p, err := s.plan(tx, m, s.request.Addresses)
	if err != nil {
		return err
	}
	// The plan has waited for the cache of Nodes, which authorize may have found empty.
	if m.Amnesty.awaitsSync() {
		if _, err := s.authorize(tx, m, benefitPlan, s.caller()); err != nil {
			return err
		}
	}
	position := m.History.place(s.request)
	if position == repeat {
		if certs, answered := s.earlierAnswer(tx, m); answered {
			s.respond(tx, m, p, certs)
			// Another process is a restarted agent or a copy, and only a new request tells them apart.
			s.response.Confirm = s.response.Confirm || s.request.Run != m.Run
			return nil
		}
	}
	if err := s.matchOrders(p); err != nil {
		return err
	}
	if err := s.checkRate(tx, m); err != nil {
		return err
	}
	if len(s.orders) > 0 {
		if err := m.standing().mayGet(benefitCertificates, s.caller(), t); err != nil {
			return err
		}
	}

	if s.node != nil {
		m.Node = *s.node
	} else if s.nodeChange = s.nodeWork(m, p); s.nodeChange != nil {
		return nil
	}
	if s.bound != nil {
		m.Bound = *s.bound
	} else if s.toBind = s.hubWork(m, p); s.toBind != nil {
		s.firstBinding = m.Bound == Binding{}
		return nil
	}

	m.useEvidence(s.caller(), p, t)
	s.record(tx, m, p)
	if slices.ContainsFunc(s.orders, (*order).awaitsCluster) {
		if position != repeat {
			s.recordRequests(tx, m)
			members.Put(tx, m.Name, m)
		}
		return nil
	}
	certs, err := s.issue(tx, m, p)
	if err != nil {
		return err
	}
	asked := m.EvidenceUse.AskAtSync
	m.EvidenceUse.AskAtSync = false
	members.Put(tx, m.Name, m)

	// The sync counts, also for copy detection, but the agent has to show evidence before it gets an answer.
	if standing := m.standing(); certs == nil && asked {
		return recordedRefusal{standing.reattestError("each delivery of the control plane's keys")}
	} else if certs == nil && m.Stays && standing.evidenceDue(t) {
		return recordedRefusal{standing.reattestError("further use of its services")}
	}
	s.respond(tx, m, p, certs)
	return nil
}

// record enters the request into the member's history, with all that it reports.
func (s *syncing) record(tx *ledger.Tx, m *member, p *plan) {
	req := s.request
	m.endAmnesty(req, tx.Now())
	m.History, m.SyncedAt, m.Addresses = historyOf(req), tx.Now(), p.ips
	m.Run, m.Version, m.Stays, m.SendsProof, m.Output = req.Run, req.Version, req.Stays, req.SendsProof, p.Node.Output
	m.Trusted, m.InUse, m.Links = p.known(req.Trusted), p.known(req.InUse), s.knownServers(req.Links)
	if m.Role == api.RoleCluster {
		m.KubernetesVersion = cmp.Or(req.KubernetesVersion, m.KubernetesVersion)
	}

	// A k3s node's bootstrap token is renewed only by its syncs.
	m.SyncWithin = 0
	if req.Stays && p.Node.Output != api.OutputK3s && s.SyncWithin() > api.SyncEvery {
		m.SyncWithin = api.Duration(s.SyncWithin())
	}

	// While a member is active and its name is guarded, the Node of its name is its own.
	uid, _ := s.cachedNodeUID(m)
	if s.madeNode {
		uid = m.Node.UID // the cache may still have the stale Node
	}
	if m.ReleasedAt.IsZero() {
		m.Past.NodeUID = cmp.Or(uid, m.Past.NodeUID)
	}
}

// setUpNode lets no certificate out before a member's Node is as its grant
// says. A Node that is already in use does not hold up a renewal.
func (s *syncing) setUpNode(ctx context.Context) error {
	node, err := s.prepareNode(ctx, s.nodeChange)
	s.node, s.madeNode = &node, s.nodeChange.create
	if s.madeNode {
		return err
	}
	return nil
}

// bind lets no cluster have a certificate before it has its namespace. A later
// change that fails holds up no renewal: the hub's reconciler goes on with it.
func (s *syncing) bind(ctx context.Context) error {
	err := s.Hub.Bind(ctx, *s.toBind)
	if s.bound = &s.toBind.Binding; s.firstBinding {
		return err
	}
	return nil
}

func (s *syncing) earlierAnswer(tx *ledger.Tx, m *member) (certs []api.Issued, answered bool) {
	if len(s.orders) == 0 {
		return nil, true
	}
	if a := answers.Get(tx, m.ID); a != nil && a.Nonce == s.request.Nonce {
		return a.Certificates, true
	}
	return nil, false
}

func (s *syncing) respond(tx *ledger.Tx, m *member, p *plan, certs []api.Issued) {
	s.response = &api.SyncResponse{Member: m.identity(), Plan: p.Plan, Certificates: certs, Servers: s.Servers(), SyncWithin: m.SyncWithin, Time: tx.Now()}
	s.entitled = entitlement{own: m.owner(), shared: p.grant.owner(), spec: p.grant.Spec.Secrets}
	s.entitled.refusal = m.standing().mayGet(benefitSecrets, s.caller(), s.termsAt(tx, p.grant))
	s.entitled.all = s.generateFirst(tx, s.entitled)
	for _, name := range slices.Sorted(maps.Keys(p.keysets)) {
		k := p.keysets[name]
		s.response.Trust = append(s.response.Trust, api.Trust{Keyset: name, Bundle: k.Bundle})
		for _, keypair := range k.Keypairs {
			if keypair.State == api.KeypairStaged && !slices.Contains(m.Trusted, keypair.ID()) ||
				keypair.State == api.KeypairPrevious && slices.Contains(m.InUse, keypair.ID()) {
				s.response.Confirm = true
			}
		}
	}
	if p.grant.Spec.Reattest && m.SendsProof && m.joinUnfinished(tx.Now()) {
		s.response.Confirm = true
	}
	s.response.Recorded = fingerprints(m.Certificates)
}
