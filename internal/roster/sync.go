package roster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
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
	s := &syncing{Roster: r, key: key, request: req}
	err := s.check()
	// What the cluster must do comes between transactions: first the Node or the namespace, and
	// then its signatures, whose keys commit before the cluster hears of them.
	for round := 0; err == nil && s.response == nil && s.refusal == nil && round < maxRounds; round++ {
		switch {
		case s.nodeChange != nil:
			err = s.setUpNode(ctx)
		case s.toBind != nil:
			err = s.bind(ctx)
		case round > 0:
			err = s.askCluster(ctx)
		}
		if err == nil {
			err = r.Ledger.Hope(ctx, s.decide)
		}
	}
	switch {
	case err != nil && s.member != "":
		return nil, r.auditRefusal(ctx, s.member, s.member, err)
	case err != nil:
		return nil, err
	case s.refusal != nil:
		return nil, s.refusal
	case s.response == nil:
		return nil, api.Errorf(api.CodeUnavailable, "the keyset's signer changed during the sync")
	}
	s.response.Secrets = r.deliver(ctx, s.entitled, req.Secrets)
	return s.response, nil
}

// syncing is one sync under way.
type syncing struct {
	*Roster
	key     api.KeyID
	request api.SyncRequest
	orders  []*order

	member string // for the audit log, once the key is known to be an active member's
	// refusal is one that comes with a change, and so must commit.
	refusal error
	// nodeChange is what the Node needs first, and node its record once that is done.
	nodeChange *nodeChange
	node       *nodeRecord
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

func (s *syncing) decide(tx *ledger.Tx) error {
	s.member, s.response, s.refusal, s.nodeChange, s.toBind = "", nil, nil, nil, nil
	m, err := s.activeMember(tx, s.key)
	if err != nil {
		return err
	}
	s.member = m.object()
	if err := s.parseOrders(); err != nil {
		return err
	}
	position := m.History.place(s.request)
	switch position {
	case behind:
		// This alone locks nobody: the request may be a delayed one, whose
		// answer is never read. An agent that does read it offers a new key.
		return api.Errorf(api.CodeStale, "the server has seen a later sync from the key of member %s: this state directory is a copy, or was restored from a backup", m.Name)
	case fork:
		s.refusal = lockedError(m)
		return s.lock(tx, m)
	}
	p, err := s.plan(tx, m, s.request.Addresses)
	if err != nil {
		return err
	}
	if s.tooLongOffline(tx, m, p.grant) {
		m.State, m.Reason = api.StatePending, fmt.Sprintf("it was offline for longer than its grant's maxOffline, %s", p.MaxOffline)
		s.refusal = pendingError(m, m.Key)
		return s.change(tx, m, m.object(), audit.Suspend, m.Reason)
	}
	if position == repeat {
		if certs, answered := s.earlierAnswer(tx, m); answered {
			s.respond(tx, m, p, certs)
			return nil
		}
	}
	if err := s.matchOrders(p); err != nil {
		return err
	}
	if err := cmp.Or(s.checkRate(tx, m), s.checkReattested(tx, m, p)); err != nil {
		return err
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

	if m.Role == api.RoleCluster {
		m.KubernetesVersion = cmp.Or(s.request.KubernetesVersion, m.KubernetesVersion)
	}
	m.endAmnesty(s.request, tx.Now())
	// A k3s node's bootstrap token is renewed only by its syncs.
	if m.Links, m.SyncWithin = s.knownServers(s.request.Links), 0; s.request.Stays && p.Node.Output != api.OutputK3s && s.SyncWithin() > api.SyncEvery {
		m.SyncWithin = api.Duration(s.SyncWithin())
	}
	m.History, m.SyncedAt, m.Addresses = historyOf(s.request), tx.Now(), p.ips
	m.Run, m.Version, m.Stays, m.Output = s.request.Run, s.request.Version, s.request.Stays, p.Node.Output
	m.Trusted, m.InUse = p.known(s.request.Trusted), p.known(s.request.InUse)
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
	members.Put(tx, m.Name, m)
	s.respond(tx, m, p, certs)
	return nil
}

// setUpNode lets no certificate out before a member's Node is as its grant
// says. A Node that is already in use does not hold up a renewal.
func (s *syncing) setUpNode(ctx context.Context) error {
	node, err := s.prepareNode(ctx, s.nodeChange)
	if s.node = &node; s.nodeChange.create {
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
	s.response.Recorded = fingerprints(m.Certificates)
}
