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
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/version"
)

// sync sends the unanswered request if there is one, and otherwise a new one
// for the given profiles.
func (a *agent) sync(ctx context.Context, profiles []api.Profile, addresses []netip.Addr) error {
	s := a.state
	if s.Pending == nil {
		pending, err := newPending(s, profiles, addresses)
		if err != nil {
			return err
		}
		pending.Request.Stays, pending.Request.Links, pending.Request.Secrets = !a.Once, a.linked(), a.Output.Secrets().Digest()
		pending.Request.Complete = a.answered && a.delayed == nil && a.lacks == nil && !a.lacksBundle()
		if a.KubernetesVersion != nil {
			pending.Request.KubernetesVersion = a.KubernetesVersion()
		}
		next := *s
		next.Pending, next.Counter, next.Nonce = pending, pending.Request.Counter, pending.Request.Nonce
		if err := a.commit(&next); err != nil {
			return err
		}
	}
	if a.waiting == nil && slices.ContainsFunc(s.Pending.Orders, func(o state.Order) bool { return o.Profile.ClusterSigns }) {
		a.wait(errors.New("the cluster has yet to sign: its CSR API needs a kube-controller-manager that signs"), slog.LevelInfo)
	}

	request := s.Pending.Request
	request.Run, request.SendsProof = a.run, true
	response, err := a.server.Sync(ctx, request)
	if err != nil {
		return cmp.Or(a.noteRefusal(err), err)
	}
	return a.install(response)
}

// commit saves the state and only then adopts it, so that nothing in memory
// runs ahead of the disk: what was not saved is never sent.
func (a *agent) commit(next *state.State) error {
	if err := a.Home.Save(next); err != nil {
		return err
	}
	*a.state = *next
	a.showState()
	return nil
}

func (a *agent) showState() {
	a.proof.Store(&api.SyncProof{Run: a.run, Nonces: []string{a.state.Nonce, a.state.Answered}})
	if a.Saved != nil {
		a.Saved(*a.state)
	}
}

func isFinalAnswer(err error) bool {
	code := api.CodeOf(err)
	return code != "" && !code.Temporary()
}

// noteRefusal saves what a failed sync says about the request and the member.
func (a *agent) noteRefusal(refusal error) (err error) {
	next := *a.state
	switch api.CodeOf(refusal) {
	case api.CodePending:
		if next.Member.State != api.StateLocked {
			next.Member.State = api.StatePending
		}
	case api.CodeRevoked, api.CodeDenied, api.CodeReplaced:
		next.Member.State, next.BootstrapToken = api.StateRevoked, ""
		if len(a.Output.Secrets()) > 0 || a.state.BootstrapToken != "" {
			if err := a.write(&next, nil, api.Secrets{}); err != nil {
				return err
			}
		}
	case api.CodeLocked, api.CodeStale:
		a.Log.Warn("offering a new key", "reason", refusal)
		next.Member.State = api.StateLocked
		if next.NextKey, err = a.Keys.Generate(); err != nil {
			return err
		}
	}
	// A request that waits out the cap on issue would hold up all other news.
	if isFinalAnswer(refusal) || api.CodeOf(refusal) == api.CodeRateLimited {
		next.Pending = nil
	} else if next.Member == a.state.Member {
		return nil
	}
	return a.commit(&next)
}

func newPending(s *state.State, profiles []api.Profile, addresses []netip.Addr) (*state.Pending, error) {
	pending := &state.Pending{Request: api.SyncRequest{
		Counter: s.Counter + 1, Nonce: rand.Text(), Previous: s.Nonce, Addresses: addresses, Version: version.String(), Trusted: s.Trusted, InUse: s.InUse,
	}}
	for _, profile := range profiles {
		key, err := pki.NewKey()
		if err != nil {
			return nil, err
		}
		der, csrErr := pki.NewCSR(profile, key)
		keyPEM, err := pki.EncodeKey(key)
		if err := errors.Join(csrErr, err); err != nil {
			return nil, fmt.Errorf("cannot make the CSR for profile %s: %w", profile.Name, err)
		}
		pending.Request.CSRs = append(pending.Request.CSRs, api.CSR{Profile: profile.Name, DER: der, Keypair: profile.Keypair})
		pending.Orders = append(pending.Orders, state.Order{Profile: profile, Key: keyPEM})
	}
	return pending, nil
}

// install writes what a sync brought, and only then forgets the request. After
// a crash in between, the request is sent again and brings the same.
func (a *agent) install(response *api.SyncResponse) error {
	if err := checkNames(response.Member, response.Plan, response.Trust); err != nil {
		return err
	}
	for _, trust := range response.Trust {
		if _, err := pki.ParseCerts(trust.Bundle); err != nil {
			return fmt.Errorf("the server's bundle for keyset %s is refused: %w", trust.Keyset, err)
		}
	}
	secrets, err := a.takeSecrets(response.Secrets)
	if err != nil {
		return err
	}
	a.setClock(response.Time)

	next := *a.state
	if next.BootstrapToken, a.tokenDelayed = cmp.Or(response.Bootstrap.Token, next.BootstrapToken), nil; response.Bootstrap.Delayed != "" {
		a.tokenDelayed = errors.New(response.Bootstrap.Delayed)
	}
	next.Member, next.Plan, next.Trust, next.SyncedAt = response.Member, response.Plan, response.Trust, response.Time
	next.Addresses, next.Pending, next.Held, next.Answered = a.addresses, nil, nil, next.Nonce
	next.Reached, next.Servers = a.server.Reached(), usableServers(response.Servers)
	fresh := map[string]string{}
	for _, profile := range response.Plan.Profiles {
		held, ok := a.state.Holding(profile.Name)
		if i := slices.IndexFunc(a.state.Pending.Orders, func(o state.Order) bool { return o.Profile.Name == profile.Name }); i >= 0 {
			if held, fresh[profile.Name], err = receive(a.state.Pending.Orders[i], response.Certificates); err != nil {
				return fmt.Errorf("the server's certificate for profile %s is refused: %w", profile.Name, err)
			}
			ok = true
		}
		if ok && slices.Contains(response.Recorded, held.Certificate.Fingerprint) {
			next.Held = append(next.Held, held)
		}
	}
	if err := a.write(&next, fresh, secrets); err != nil {
		return err
	}
	if err := a.commit(&next); err != nil {
		return err
	}
	a.answered, a.unconfirmed, a.syncWithin = true, response.Confirm, time.Duration(response.SyncWithin)
	a.server.Learn(next.Servers)
	if len(fresh) > 0 && a.Tunnel != nil {
		a.Tunnel.Renewed()
	}

	for _, warning := range response.Plan.Warnings {
		a.warnOnce(warning)
	}
	for _, issued := range response.Certificates {
		a.Log.Info("got a certificate", "profile", issued.Profile, "notAfter", issued.NotAfter)
	}
	return nil
}

// receive finds and checks the certificate for an order, and pairs it with its key.
func receive(order state.Order, issued []api.Issued) (held state.Held, credential string, err error) {
	i := slices.IndexFunc(issued, func(c api.Issued) bool { return c.Profile == order.Profile.Name })
	if i < 0 {
		return held, "", errors.New("there is none")
	}
	chain, chainErr := pki.ParseCerts(issued[i].Chain)
	key, err := pki.ParseKey(order.Key)
	if err := errors.Join(chainErr, err); err != nil {
		return held, "", err
	}
	if err := pki.CheckIssued(order.Profile, key.Public(), chain[0]); err != nil {
		return held, "", err
	}
	credential = pki.EncodeCerts(chain...) + order.Key
	return state.Held{Profile: order.Profile, Certificate: issued[i].Certificate, Digest: output.Digest(credential)}, credential, nil
}
