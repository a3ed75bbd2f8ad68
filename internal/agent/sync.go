package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/version"
)

const (
	// maxSyncs limits the syncs in one call of converge, in case the plan never stops changing.
	maxSyncs = 10
	// maxConfirmations limits the rounds in one call of confirm. One round is usually enough. But the first round may
	// bring secrets that were delayed, and only a second round can then confirm that they are written.
	maxConfirmations = 2
)

// syncer keeps the output in step with the server's plan. This file sends the sync requests, and sync_response.go
// handles the answers.
type syncer struct {
	config   Config
	state    *savedState
	conn     *connection
	clock    *serverClock
	progress *progress
	files    *fileWriter
	links    *linkSet
	renewals *renewalPolicy
	joiner   *joiner
	rotator  *keyRotator
	secrets  *secretReceiver
	bundle   *bundleInstaller
	health   *healthReporter

	// addresses are the machine's IP addresses, as they were at the start of the last call of converge.
	addresses []netip.Addr
	// hasSynced is set once a sync has succeeded in this run.
	hasSynced bool
	// hasConverged is set if the last call of converge succeeded.
	hasConverged bool
	// mustConfirm is the last [api.SyncResponse.Confirm]. The server sets it while it waits to hear that a new CA is
	// trusted, or that the join is complete.
	mustConfirm bool
	// syncWithin is the last [api.SyncResponse.SyncWithin].
	syncWithin time.Duration
	// tokenDelayed says why the last sync brought no bootstrap token.
	tokenDelayed error
	// unsigned has the profiles that the last call of converge had to leave out.
	unsigned unsignedProfiles
}

// converge calls the server until the output holds what the plan says. It joins first if necessary.
//
// The saved plan and the saved clock skew may be out of date. So converge orders certificates only after the server has
// sent its plan and its time during this call. A renewal therefore takes two syncs: the first fetches the plan, and the
// second sends the CSRs. A new member needs only one, because the response to its join contains the plan.
func (s *syncer) converge(ctx context.Context) error {
	s.hasConverged = false
	if err := s.checkPostponedTicket(ctx); err != nil {
		return err
	}
	s.readAddresses()
	addresses := s.addresses[:min(len(s.addresses), api.MaxAddresses)]

	s.unsigned = unsignedProfiles{}
	if s.state.RotatingTo != "" {
		s.rotator.try(ctx) // The server may have accepted the new key already, and would then refuse the old one.
	}

	var planIsCurrent, lastSyncSucceeded, triedRotation bool
	for range maxSyncs {
		if s.state.NextKey != "" {
			if err := s.joiner.offerNextKey(ctx); err != nil {
				return err
			}
		}
		if s.joiner.mustJoin() {
			if err := s.joiner.join(ctx, addresses); err != nil {
				return err
			}
			planIsCurrent = s.state.Member.State == api.StateActive && len(s.state.Held) == 0
		}

		if lastSyncSucceeded && s.rotator.requested && !triedRotation {
			triedRotation = true
			lastSyncSucceeded = !s.rotator.try(ctx) // A new key needs a sync even if the plan has no certificates.
		}

		var due []api.Profile
		if planIsCurrent {
			due = s.unsigned.removeFrom(s.renewals.dueProfiles())
			if len(due) == 0 && lastSyncSucceeded {
				s.hasConverged = s.unsigned.err == nil
				return nil
			}
		}

		// A request that is being repeated may have addresses that the machine no longer has.
		outdated := s.state.Pending != nil && !slices.Equal(s.state.Pending.Request.Addresses, addresses)
		err := s.sync(ctx, due, addresses)
		lastSyncSucceeded = err == nil && !outdated
		planIsCurrent = lastSyncSucceeded
		if err == nil {
			continue
		}

		switch api.CodeOf(err) {
		case api.CodePlanMismatch:
			// The next iteration fetches the new plan.
		case api.CodeLocked, api.CodeStale:
			// The next iteration offers a new key.
		case api.CodeUnknownMember:
			if err := s.handleUnknownKey(ctx); err != nil {
				return err
			}
		case api.CodeReattest:
			if err := s.reattest(ctx, addresses); err != nil {
				return err
			}
			planIsCurrent = true
		default:
			if !s.unsigned.add(s.postponableProfile(err), err) {
				return err
			}
		}
	}
	return cmp.Or(s.unsigned.err, errors.New("the server's plan changes with every sync"))
}

// reattest presents fresh evidence, and saves the verdict if the grant does not accept the machine's boot.
func (s *syncer) reattest(ctx context.Context, addresses []netip.Addr) error {
	err := s.joiner.reattest(ctx, addresses)
	if api.CodeOf(err) == api.CodeBootRefused {
		return cmp.Or(s.handleFailure(err), err)
	}
	return err
}

// handleUnknownKey prepares the next sync after the server has said that it does not know the member key. A server that
// was restored from a backup may know an earlier key of the member. Otherwise the agent must join again.
func (s *syncer) handleUnknownKey(ctx context.Context) error {
	if len(s.state.Endorsements) > 0 {
		err := s.rotator.repeat(ctx)
		if MembershipHasEnded(err) {
			return cmp.Or(s.handleFailure(err), err)
		}
		if !isPermanentRefusal(err) {
			return err
		}
	}

	s.joiner.markForgotten()
	return nil
}

// confirm syncs again if the server has asked to hear what the member's programs now use.
func (s *syncer) confirm(ctx context.Context) error {
	for round := 0; s.mustConfirm && round < maxConfirmations; round++ {
		if err := s.converge(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readAddresses reads the machine's IP addresses, and tells the links if they have changed.
func (s *syncer) readAddresses() {
	before := s.addresses
	s.addresses = s.config.Machine.Addresses()
	if !slices.Equal(before, s.addresses) {
		s.links.addressesChanged(before, s.addresses)
	}
}

// addressesChanged reports whether the machine's IP addresses have changed since they were last reported.
func (s *syncer) addressesChanged() bool {
	return !slices.Equal(s.addresses, s.config.Machine.Addresses())
}

// sync repeats the saved request if the server has not answered it yet. Otherwise it saves and sends a new request,
// which orders certificates for the given profiles.
func (s *syncer) sync(ctx context.Context, profiles []api.Profile, addresses []netip.Addr) error {
	if s.state.Pending == nil {
		if err := s.saveNewRequest(profiles, addresses); err != nil {
			return err
		}
	}

	// The server answers only when the cluster has signed, which may take long or never happen.
	clusterSigns := slices.ContainsFunc(s.state.Pending.Orders, func(order state.Order) bool {
		return order.Profile.ClusterSigns
	})
	if clusterSigns && s.progress.waitingFor == nil {
		reason := errors.New("the cluster has not signed the certificates yet; " +
			"if this takes more than a minute, check that kube-controller-manager is running")
		s.progress.waitFor(reason, slog.LevelInfo)
	}

	// These fields describe the running process, so they are not part of the saved request.
	request := s.state.Pending.Request
	request.Run = s.state.runID
	request.SendsProof = true
	request.ReportsHealth = true
	request.LearnsPins = true
	request.Pins = s.state.TrustedPins().Served
	request.RotatesKey = true
	request.NodePassword = s.nodePassword()

	response, err := s.send(ctx, request)
	if err != nil {
		if undecided := s.rotator.explainRefusal(err); undecided != nil {
			return undecided
		}
		saveErr := s.handleFailure(err)
		return cmp.Or(saveErr, err)
	}
	s.health.synced(response.Health)
	s.rotator.synced(response)
	return s.handleResponse(response)
}

// send sends a sync request, unless a link has already brought the answer. With the relay down, an agent whose direct
// link was closed by a revocation could not ask any server.
func (s *syncer) send(ctx context.Context, request api.SyncRequest) (*api.SyncResponse, error) {
	if s.links.revoked.Load() {
		name := s.state.Member.Name
		return nil, api.Errorf(api.CodeRevoked, "member %s is revoked", name).
			WithHint("to let the machine join again, run `muster forget %s`", name)
	}
	return s.conn.server.Sync(ctx, request)
}

// saveNewRequest makes the next request in the member's history, and saves it as the state's pending request.
func (s *syncer) saveNewRequest(profiles []api.Profile, addresses []netip.Addr) error {
	pending := &state.Pending{Request: api.SyncRequest{
		Counter:   s.state.Counter + 1,
		Nonce:     rand.Text(),
		Previous:  s.state.Nonce,
		Addresses: addresses,
		Version:   version.String(),
		Trusted:   s.state.Trusted,
		InUse:     s.state.InUse,
		Stays:     !s.config.Once,
		Links:     s.links.linkedServerIDs(),
		Secrets:   s.files.secretsDigest(),
		Complete:  s.hasSynced && s.secrets.problem() == nil && s.files.missing == nil && !s.bundle.isMissing(),
	}}
	pending.Request.CertificatesReplaced = certificatesReplaced(s.state.State)
	if s.config.Machine.KubernetesVersion != nil {
		pending.Request.KubernetesVersion = s.config.Machine.KubernetesVersion()
	}
	if local := s.config.Machine.Kubelet; local != nil && len(s.state.Held) == 0 {
		pending.Request.Registration = local.Registration()
	}
	for _, profile := range profiles {
		if err := addOrder(pending, profile); err != nil {
			return err
		}
	}

	next := s.state.draft()
	next.Pending = pending
	next.Counter = pending.Request.Counter
	next.Nonce = pending.Request.Nonce
	return s.state.commit(next)
}

// addOrder creates a key for a profile, and adds the key and its CSR to the pending request.
func addOrder(pending *state.Pending, profile api.Profile) error {
	key, err := pki.NewKey()
	if err != nil {
		return err
	}

	der, csrErr := pki.NewCSR(profile, key)
	keyPEM, encodeErr := pki.EncodeKey(key)
	if err := errors.Join(csrErr, encodeErr); err != nil {
		return fmt.Errorf("cannot make the CSR for profile %s: %w", profile.Name, err)
	}

	csr := api.CSR{Profile: profile.Name, DER: der, Keypair: profile.Keypair}
	pending.Request.CSRs = append(pending.Request.CSRs, csr)
	pending.Orders = append(pending.Orders, state.Order{Profile: profile, Key: keyPEM})
	return nil
}
