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

type prover struct{ sources evidence.Sources }

// NewProver returns a prover that uses the TPM that holds the member key.
func NewProver(sources evidence.Sources) evidence.Prover { return prover{sources: sources} }

func errKeyNotInTPM() error {
	return api.Errorf(api.CodeInvalid, "the grant requires a TPM, and the member key is not in a TPM").
		WithHint("pass --tpm %s", Default)
}

// Prove implements [evidence.Prover].
func (p prover) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	key, isInTPM := q.Key.(*memberKey)
	if !isInTPM {
		return nil, errKeyNotInTPM()
	}
	asked, err := evidence.Decode[params](q)
	if err != nil {
		return nil, err
	}

	var answer proof
	if asked.Memo == nil {
		answer, err = p.answerFirst(ctx, key, asked)
	} else {
		answer, err = p.answerSecond(ctx, key, asked, challengeNonce(q.KeyID, asked.Memo))
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer) //nolint:gosec // the secret is the answer, and goes only to the pinned server
}

// answerFirst returns the EKs, and the public parts of the member key and the AK.
func (p prover) answerFirst(ctx context.Context, key *memberKey, asked params) (answer proof, err error) {
	answer.CanQuote = true
	var found inventory
	err = key.use(ctx, func(t transport.TPM, member loadedKey) (err error) {
		answer.Key = tpm2.Marshal(member.public)
		if asked.Quote {
			ak, err := loadAK(t)
			if err != nil {
				return err
			}
			ak.unload(t)
			answer.AK = tpm2.Marshal(ak.public)
		}
		found, err = readInventory(t)
		return err
	})
	if err != nil {
		return proof{}, err
	}
	answer.EKs, err = found.offer(ctx, p.sources.TPMEKCert)
	return answer, err
}

// answerSecond returns the secret that the server has encrypted to one of the EKs, and a quote if it is asked for.
func (p prover) answerSecond(ctx context.Context, key *memberKey, asked params, nonce []byte) (proof, error) {
	answer := proof{Memo: asked.Memo}
	err := key.use(ctx, func(t transport.TPM, member loadedKey) error {
		eks, err := readEndorsements(t)
		if err != nil {
			return err
		}
		if asked.EK < 0 || asked.EK >= len(eks) {
			return errors.New("the server's challenge names an endorsement key that the TPM does not have")
		}
		ek, err := eks[asked.EK].slot.load(t)
		if err != nil {
			return err
		}
		defer ek.unload(t)

		answer.Secret, err = activateCredential(t, member, ek, asked.encryptedSecret)
		if err == nil && asked.AK != nil {
			answer.Boot, err = proveBoot(t, ek, *asked.AK, nonce)
		}
		return err
	})
	if err == nil && answer.Boot != nil {
		answer.Boot.bootLog, err = key.device.readBootLog(ctx, p.sources)
	}
	return answer, err
}

// proveBoot activates the credential for the AK, and quotes all PCRs.
func proveBoot(t transport.TPM, ek loadedKey, secret encryptedSecret, nonce []byte) (*bootProof, error) {
	ak, err := loadAK(t)
	if err != nil {
		return nil, err
	}
	defer ak.unload(t)

	var answer bootProof
	answer.Secret, err = activateCredential(t, ak, ek, secret)
	if err != nil {
		return nil, err
	}
	answer.quote, answer.PCRs, err = quoteAll(t, ak, nonce)
	return &answer, err
}

// activateCredential has the TPM decrypt a secret that the server has encrypted to the EK, for the given key.
func activateCredential(t transport.TPM, key, ek loadedKey, secret encryptedSecret) ([]byte, error) {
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
		ActivateHandle: key.NamedHandle,
		KeyHandle:      tpm2.AuthHandle{Handle: ek.Handle, Name: ek.Name, Auth: auth},
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: secret.Credential},
		Secret:         tpm2.TPM2BEncryptedSecret{Buffer: secret.Seed},
	}.Execute(t)
	if err != nil {
		return nil, fmt.Errorf("cannot answer the server's challenge: %w", err)
	}
	return activated.CertInfo.Buffer, nil
}
