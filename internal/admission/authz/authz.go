// Package authz decides what an existing member may be given now. Package roster decides who becomes a member.
//
// [Standing.MayGet] is the one check for everything that a member asks of a muster server: its plan, certificates,
// secrets, a bootstrap token, the control-plane bundle, a link, and traffic over the link. It covers the member's
// state, the detection of copied keys, and the grant's maxOffline, reattest and tpm.quote. [NodeGuard] is the matching
// check for what a member asks of the Kubernetes API server: it says which client certificates are still valid.
//
// Both checks are pure functions of their inputs. The same rules therefore serve the roster's transactions and the
// in-memory copy of the store that package view keeps.
package authz

import (
	"errors"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
)

// Resource is something that a member can be given.
type Resource int

const (
	// Plan is what every sync gets. It also stands for the other calls that return nothing secret.
	Plan Resource = iota
	// Certificates are new certificates.
	Certificates
	// Secrets are the values of the member's secrets and of its grant's secrets.
	Secrets
	// BootstrapToken is a token with which a k3s node registers.
	BootstrapToken
	// Bundle is the files that control-plane servers share.
	Bundle
	// Link is an open link. A key that waits for approval may have one, so that it learns of the approval at once.
	Link
	// Traffic is the streams over a link, in both directions.
	Traffic
)

// Caller is the sender of a member's request.
type Caller struct {
	// Key is the key that the sender proved in the TLS handshake.
	Key api.KeyID
	// Sync is the request, if it is a sync.
	Sync *api.SyncRequest
	// Proof comes with a request for a link or for the bundle.
	Proof api.SyncProof
	// Quote is nil unless the sender's connection has a quote.
	Quote *Quote
	// HasLink is set if the question is about a link that is already open.
	HasLink bool
}

// ErrForked is the result of [Standing.MayGet] for a sync that only a second holder of the key can have made. The
// caller must lock the member.
var ErrForked = errors.New("the sync contradicts the member's history")

// MayGet returns nil if the caller may be given the resource now, and otherwise the refusal.
func (s *Standing) MayGet(resource Resource, caller Caller, conditions Conditions) error {
	if resource == Link || resource == Traffic {
		caller.Key = s.KeyOfLink(caller, conditions.Now)
	}
	if _, known := s.Of(caller.Key); !known {
		return s.unknownKeyError(caller.Key)
	}
	if err := s.CheckBoot(resource, caller, conditions); err != nil {
		return err
	}

	if s.IsMachineKey(caller.Key) {
		if !s.suspended && conditions.TooLongOffline(s.absence) {
			return api.Errorf(api.CodePending, "member %s was offline for longer than its grant's maxOffline", s.Name)
		}
		if err := s.checkHistory(resource, caller); err != nil {
			return err
		}
	}

	if err := s.checkState(resource, caller.Key); err != nil {
		return err
	}
	return s.checkEvidence(resource, caller, conditions)
}

// CheckService refuses a service that the member's grant does not list. The member also needs [Traffic].
func (s *Standing) CheckService(service string, terms Terms) error {
	if !slices.Contains(terms.Services, service) {
		return api.Errorf(api.CodeForbidden, "service %.70q is not in the services of grant %s", service, s.Grant)
	}
	return nil
}

func (s *Standing) checkState(resource Resource, key api.KeyID) error {
	active := key == s.Key && s.State == api.StateActive
	switch {
	case active && resource == Bundle && s.Role != api.RoleControlPlane:
		return api.Errorf(api.CodeForbidden, "member %s does not have role %s", s.Name, api.RoleControlPlane)
	case active, resource == Link:
		return nil
	case resource == Traffic && s.IsMachineKey(key) && !s.suspended && !slices.Contains(s.disputing, key):
		// A locked member keeps its services, because a false alarm must not take a node down. But a key that a
		// rotation has replaced must not get them back by offering another key.
		return nil
	case key == s.Key && s.State == api.StateLocked:
		return api.Errorf(api.CodeLocked, "member %s is locked, because %s", s.Name, s.reason)
	}
	return s.PendingError(key)
}

// checkHistory refuses a caller whose state directory is not the one that made the latest sync.
func (s *Standing) checkHistory(resource Resource, caller Caller) error {
	if s.State == api.StateLocked {
		return nil // The copy is known already, and nobody knows which machine is the right one.
	}

	if caller.Sync != nil {
		switch s.history.PositionOf(*caller.Sync) {
		case records.Behind:
			// This does not lock the member. The request may have been delayed, and then nobody reads the response.
			// An agent that does read the response offers a new key, and the offer locks the member.
			return s.staleError()
		case records.Fork:
			return ErrForked
		}
		return nil
	}

	// A client that sends no proof may hold a link, for compatibility, but the link carries no traffic.
	needsProof := resource == Bundle || resource == Traffic || (resource == Link && caller.Proof.Run != "")
	// A restore may have lost the latest syncs. The bundle can wait for the next sync, but a node's services cannot.
	excused := s.Restored && resource != Bundle
	if needsProof && s.State == api.StateActive && !excused && !s.Accepts(caller.Proof) {
		return s.staleError()
	}
	return nil
}

// Accepts reports whether a proof comes from the machine that synced last. If the member's agent is too old to send
// proofs, every proof is accepted.
func (s *Standing) Accepts(proof api.SyncProof) bool {
	if !s.sendsProof {
		return true
	}
	sameProcess := proof.Run != "" && proof.Run == s.Run
	return sameProcess || slices.Contains(proof.Nonces, s.history.Nonce)
}
