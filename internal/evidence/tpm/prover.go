package tpm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
)

// sessionNonceBytes is the size of the nonce of a policy session. It is the smallest size that a TPM accepts.
const sessionNonceBytes = 16

type prover struct{}

// NewProver returns a prover that uses the TPM that holds the member key.
func NewProver(evidence.Sources) evidence.Prover { return prover{} }

// Prove implements [evidence.Prover].
func (prover) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	key, isInTPM := q.Key.(*memberKey)
	if !isInTPM {
		return nil, api.Errorf(api.CodeInvalid, "the grant requires a TPM, and the member key is not in a TPM").
			WithHint("pass --tpm %s", Default)
	}
	asked, err := evidence.Decode[params](q)
	if err != nil {
		return nil, err
	}

	var p proof
	err = key.use(ctx, func(t transport.TPM, member loadedKey) (err error) {
		p, err = answer(t, member, asked)
		return err
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(p) //nolint:gosec // the secret is the answer, and goes only to the pinned server
}

// answer returns the proof for the first or the second challenge.
func answer(t transport.TPM, member loadedKey, asked params) (proof, error) {
	eks, err := readEndorsements(t)
	if err != nil {
		return proof{}, err
	}
	if asked.Memo == nil {
		return proof{EKs: eks, Key: tpm2.Marshal(member.public)}, nil
	}

	if asked.EK < 0 || asked.EK >= len(eks) {
		return proof{}, errors.New("the server's challenge names an endorsement key that the TPM does not have")
	}
	secret, err := activateCredential(t, member, eks[asked.EK].slot, asked)
	return proof{Memo: asked.Memo, Secret: secret}, err
}

// activateCredential has the TPM decrypt the secret in the server's challenge.
func activateCredential(t transport.TPM, member loadedKey, slot ekSlot, asked params) ([]byte, error) {
	ek, err := slot.load(t)
	if err != nil {
		return nil, err
	}
	defer ek.unload(t)

	// The P-384 EK accepts an empty password. The other EKs have a policy that asks for the authorization of the
	// endorsement hierarchy.
	auth := tpm2.PasswordAuth(nil)
	if !ek.public.ObjectAttributes.UserWithAuth {
		session, closeSession, err := tpm2.PolicySession(t, ek.public.NameAlg, sessionNonceBytes)
		if err != nil {
			return nil, err
		}
		defer func() { _ = closeSession() }() // if this fails, flushAll frees the session when memory runs out

		_, err = tpm2.PolicySecret{
			AuthHandle:    tpm2.TPMRHEndorsement,
			PolicySession: session.Handle(),
			NonceTPM:      session.NonceTPM(),
		}.Execute(t)
		if err != nil {
			return nil, err
		}
		auth = session
	}

	activated, err := tpm2.ActivateCredential{
		ActivateHandle: member.NamedHandle,
		KeyHandle:      tpm2.AuthHandle{Handle: ek.Handle, Name: ek.Name, Auth: auth},
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: asked.Credential},
		Secret:         tpm2.TPM2BEncryptedSecret{Buffer: asked.Seed},
	}.Execute(t)
	if err != nil {
		return nil, fmt.Errorf("cannot answer the server's challenge: %w", err)
	}
	return activated.CertInfo.Buffer, nil
}
