package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
)

// handleResponse writes what a sync has brought, and only then clears the pending request. If the agent crashes between
// those two steps, it repeats the request and gets the same certificates.
func (s *syncer) handleResponse(response *api.SyncResponse) error {
	if err := checkNames(response.Member, response.Plan, response.Trust); err != nil {
		return err
	}
	if err := checkTrust(response.Trust); err != nil {
		return err
	}
	secrets := s.secrets.receive(response.Secrets)
	s.clock.set(response.Time)

	s.tokenDelayed = nil
	if response.Bootstrap.Delayed != "" {
		s.tokenDelayed = errors.New(response.Bootstrap.Delayed)
		// With an old token the output is complete, so nothing else reports the reason.
		if s.state.BootstrapToken != "" {
			s.progress.warnOnce("k3s gets no new token: " + response.Bootstrap.Delayed)
		}
	}

	held, newCredentials, err := collectCertificates(s.state.State, response)
	if err != nil {
		return err
	}
	if s.state.BootRefused {
		s.links.retryNow.Ring()
	}
	earlierPins := s.state.TrustedPins()
	next := s.stateAfter(response, held)
	if err := s.files.write(next, newCredentials, secrets); err != nil {
		return err
	}
	if err := s.state.commit(next); err != nil {
		return err
	}

	s.hasSynced = true
	s.mustConfirm = response.Confirm
	s.syncWithin = time.Duration(response.SyncWithin)
	s.conn.server.Learn(next.Learned())
	s.usePins(earlierPins)
	if tunnel := s.config.Network.Tunnel; tunnel != nil && len(newCredentials) > 0 {
		tunnel.CloseAPIServerConns()
	}

	for _, warning := range response.Plan.Warnings {
		s.progress.warnOnce(warning)
	}
	for _, issued := range response.Certificates {
		s.config.Log.Info("got a certificate", "profile", issued.Profile, "notAfter", issued.NotAfter)
	}
	return nil
}

// stateAfter returns a draft of the state in which the pending request has been answered.
func (s *syncer) stateAfter(response *api.SyncResponse, held []state.Held) *state.State {
	next := s.state.draft()
	next.Pending = nil
	next.Answered = next.Nonce
	next.SyncedAt = response.Time
	next.BootRefused = false
	if !response.RotateKey {
		next.RotatingTo = "" // The server has lost the request, for example in a restore.
	}

	if served, ok := s.state.Holding(api.ProfileKubeletServer); ok && !next.Kubelet.ServingCertDue {
		next.Kubelet.RestartBy = restartDeadline(served.Certificate)
	}

	next.Member = response.Member
	next.Plan = response.Plan
	next.Trust = response.Trust
	next.Held = held
	next.BootstrapToken = cmp.Or(response.Bootstrap.Token, next.BootstrapToken)

	next.SetPins(next.TrustedPins().Update(response.Pins))
	next.Addresses = s.conn.addresses
	next.Reached = s.conn.server.Reached()
	next.Servers = validServers(response.Servers)
	next.Relays = validRelays(response.Relays)
	return next
}

// collectCertificates returns the certificates that the member holds after a sync. For each profile in the plan, that
// is the certificate that was just ordered, or else the one that was already held. A certificate that the server has no
// record of is left out, so that it is ordered again.
//
// It also returns the PEM of the new certificates and their keys, by the name of the profile.
func collectCertificates(s *state.State, response *api.SyncResponse) ([]state.Held, map[string]string, error) {
	var all []state.Held
	newCredentials := map[string]string{}

	for _, profile := range response.Plan.Profiles {
		held, isHeld := s.Holding(profile.Name)

		order, isOrdered := s.Pending.Order(profile.Name)
		if isOrdered {
			var err error
			held, newCredentials[profile.Name], err = checkIssued(order, response.Certificates)
			if err != nil {
				return nil, nil, fmt.Errorf("the server's certificate for profile %s is refused: %w", profile.Name, err)
			}
		}

		if (isHeld || isOrdered) && slices.Contains(response.Recorded, held.Certificate.Fingerprint) {
			all = append(all, held)
		}
	}
	return all, newCredentials, nil
}

// handleFailure saves what the error of a failed sync says about the member and about the pending request.
func (s *syncer) handleFailure(failure error) error {
	code := api.CodeOf(failure)
	next := s.state.draft()

	switch code {
	case api.CodePending:
		// A locked member gets this code too, while its new key waits for approval.
		if next.Member.State != api.StateLocked {
			next.Member.State = api.StatePending
		}

	case api.CodeRevoked, api.CodeDenied, api.CodeReplaced:
		next.Member.State = api.StateRevoked
		next.BootstrapToken = ""
		if s.files.hasSecrets() || s.state.BootstrapToken != "" {
			if err := s.files.write(next, nil, api.Secrets{}); err != nil {
				return err
			}
			// The agent must not exit while a secret is left, because nothing would remove that secret later.
			if err := unwrittenError(next.Unwritten); err != nil {
				return err
			}
		}

	case api.CodeBootRefused:
		next.BootRefused = true

	case api.CodeLocked, api.CodeStale:
		s.config.Log.Warn("offering a new key", "reason", failure)
		handle, err := s.config.Keys.Generate()
		if err != nil {
			return err
		}
		next.Member.State = api.StateLocked
		next.NextKey = handle
		next.RotatingTo = ""
		next.Endorsements = nil
	}

	// A request that has hit the limit on new certificates is dropped too. While it was being repeated, the agent could
	// not sync for anything else. The same is true of a request with one certificate that cannot be signed.
	dropRequest := isPermanentRefusal(failure) || code == api.CodeRateLimited ||
		s.postponableProfile(failure) != ""
	if dropRequest {
		next.Pending = nil
	}
	if !dropRequest && next.Member == s.state.Member && next.BootRefused == s.state.BootRefused {
		return nil // There is nothing new to save.
	}
	return s.state.commit(next)
}
