package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// keyRotator replaces the member key when an administrator asks for that.
//
// The new key is saved beside the old key before the server sees it. The agent deletes the old key only after the
// server has accepted the new one, and repeats the call until then. A rotation that fails does not hold back the syncs,
// which go on with the old key.
type keyRotator struct {
	keys    Keys
	sources evidence.Sources
	log     *slog.Logger
	state   *savedState
	conn    *connection
	links   *linkSet

	// requested is the last [api.SyncResponse.RotateKey].
	requested bool
	// err is why the last attempt failed.
	err error
}

// synced records what a successful sync has said about the rotation.
func (r *keyRotator) synced(response *api.SyncResponse) {
	r.requested = response.RotateKey
	if !r.requested {
		r.err = nil
	}
}

// try makes one attempt, and reports whether the member key has been replaced.
func (r *keyRotator) try(ctx context.Context) bool {
	r.err = r.rotate(ctx)
	return r.err == nil
}

// problem returns the error for a pass in which the rotation has failed, or nil.
func (r *keyRotator) problem() error {
	if r.err == nil {
		return nil
	}

	problem := &followUpError{what: "the member key is not replaced", err: r.err}
	if isPermanentRefusal(r.err) {
		problem.retryAfter = api.SyncEvery
	}
	return problem
}

// explainRefusal returns an error if a sync may have been refused because this agent's own rotation has succeeded, and
// the answer was lost. The agent must then neither offer another key nor end its membership.
func (r *keyRotator) explainRefusal(refusal error) error {
	code := api.CodeOf(refusal)
	if r.state.RotatingTo == "" || (code != api.CodeStale && code != api.CodeReplaced) {
		return nil
	}
	// A server that does not know the route says nothing about an earlier attempt at another server.
	if isPermanentRefusal(r.err) && api.CodeOf(r.err) != api.CodeNotFound {
		return nil
	}
	return fmt.Errorf("the server has not confirmed the new member key yet: %v", r.err) //nolint:errorlint // No code.
}

func (r *keyRotator) rotate(ctx context.Context) error {
	if err := r.saveNewKey(); err != nil {
		return err
	}
	key, err := r.conn.openKey(r.state.RotatingTo)
	if err != nil {
		return err
	}
	endorsement, err := endorse(r.conn.key, key.id)
	if err != nil {
		return fmt.Errorf("cannot sign with the member key: %w", err)
	}

	next, successor := r.state.draft(), *r.conn
	if err := successor.useKey(key, next); err != nil {
		return err
	}
	defer successor.closeIdle()

	proof := r.state.syncProof()
	request := api.NewKeyRequest{Endorsements: []api.Endorsement{endorsement}, Run: proof.Run, Nonces: proof.Nonces}
	if err := r.present(ctx, &successor, request); err != nil {
		return err
	}

	recordRotation(next, endorsement)
	if err := r.state.commit(next); err != nil {
		return err
	}
	r.conn.closeIdle()
	*r.conn = successor
	r.requested = false
	r.links.replaceAll(ctx)
	r.log.Info("replaced the member key", "fingerprint", key.id.Short())
	return nil
}

// saveNewKey makes the new key, unless an earlier attempt has made it.
func (r *keyRotator) saveNewKey() error {
	if r.state.RotatingTo != "" {
		return nil
	}
	handle, err := r.keys.Generate()
	if err != nil {
		return fmt.Errorf("cannot make a new member key: %w", err)
	}

	next := r.state.draft()
	next.RotatingTo = handle
	return r.state.commit(next)
}

func endorse(old memberKey, successor api.KeyID) (api.Endorsement, error) {
	public, err := x509.MarshalPKIXPublicKey(old.signer.Public())
	if err != nil {
		return api.Endorsement{}, err
	}
	signature, err := pki.SignMessage(old.signer, api.EndorsementMessage(successor))
	return api.Endorsement{PublicKey: public, Signature: signature}, err
}

// recordRotation changes a draft of the state for a new key that the server has accepted.
func recordRotation(next *state.State, endorsement api.Endorsement) {
	next.Key = next.RotatingTo
	next.RotatingTo = ""

	all := slices.Concat(next.Endorsements, []api.Endorsement{endorsement})
	next.Endorsements = all[max(0, len(all)-api.MaxEndorsements):]

	// Whoever has a copy of the old member key also has the keys of the certificates, and those of the pending request.
	next.Pending = nil
	next.Held = slices.Clone(next.Held)
	for i := range next.Held {
		next.Held[i].Retired = true
	}
}

// repeat shows the server that the member key is the successor of a key that the server knows. It is for a server
// whose store was restored from a backup that is older than the rotation.
func (r *keyRotator) repeat(ctx context.Context) error {
	err := r.present(ctx, r.conn, api.NewKeyRequest{Endorsements: r.state.Endorsements, Recover: true})
	if err == nil {
		r.log.Info("told the server again about the rotation of the member key", "fingerprint", r.state.KeyID.Short())
	}
	return err
}

// present sends the request with the connection's key, and answers the challenges for a key in a TPM.
func (r *keyRotator) present(ctx context.Context, conn *connection, request api.NewKeyRequest) error {
	for range maxChallenges + 1 {
		response, err := conn.server.NewKey(ctx, request)
		if err != nil || response.Challenge == nil {
			return err
		}

		question := evidence.Question{Params: response.Challenge.Params, Key: conn.key.signer, KeyID: conn.key.id}
		proof, err := kinds.Provers(r.sources)[api.EvidenceTPM].Prove(ctx, question)
		if err != nil {
			// Only the text is kept, because a code would look like the server's answer.
			return errors.New("cannot show that the new member key is in the TPM: " + err.Error())
		}
		request.Evidence = &api.Evidence{Kind: api.EvidenceTPM, Proof: proof}
	}
	return errors.New("the server does not stop sending challenges")
}

// certificatesReplaced returns [api.SyncRequest.CertificatesReplaced]. While a hook is due or a file is out of date,
// the machine's programs may still need the old certificates.
func certificatesReplaced(s *state.State) bool {
	holdsRetired := slices.ContainsFunc(s.Held, func(held state.Held) bool { return held.Retired })
	fileIsOutdated := slices.ContainsFunc(s.Unwritten, func(file state.Unwritten) bool { return !file.Secret })
	hookIsDue := len(s.Unannounced) > 0 || s.RestartDue
	return len(s.Endorsements) > 0 && !holdsRetired && !fileIsOutdated && !hookIsDue
}
