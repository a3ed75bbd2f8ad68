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

// params is empty in the first challenge, and in the second has the activation.
type params struct {
	// EK is the place of the one to use among those that the agent offered.
	EK         int    `json:"ek,omitempty"`
	Credential []byte `json:"credential,omitempty"`
	Seed       []byte `json:"seed,omitempty"`
	Memo       []byte `json:"memo,omitempty"`
}

// proof has EKs and Key for the first challenge, and Memo and Secret for the second.
type proof struct {
	EKs []endorsement `json:"eks,omitempty"`
	// Key is the member key's TPMT_PUBLIC.
	Key []byte `json:"key,omitempty"`

	Memo   []byte `json:"memo,omitempty"`
	Secret []byte `json:"secret,omitempty"`
}

type prover struct{}

// NewProver returns a prover that uses the TPM in which the member key is.
func NewProver(evidence.Sources) evidence.Prover { return prover{} }

func (prover) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	k, ok := q.Key.(*key)
	if !ok {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes a TPM, and the member key is not in one").WithHint("pass --tpm %s", Default)
	}
	asked, err := evidence.Decode[params](q)
	if err != nil {
		return nil, err
	}
	var p proof
	err = k.use(ctx, func(t transport.TPM, member object) error {
		eks, err := endorsements(t)
		switch {
		case err != nil:
		case asked.Memo == nil:
			p.EKs, p.Key = eks, tpm2.Marshal(member.public)
		case asked.EK < 0 || asked.EK >= len(eks):
			err = errors.New("the server's challenge names no endorsement key of it")
		default:
			p.Memo = asked.Memo
			p.Secret, err = activate(t, member, eks[asked.EK].slot, asked)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(p) //nolint:gosec // the secret is the answer, and goes to the pinned server
}

func activate(t transport.TPM, member object, s slot, asked params) ([]byte, error) {
	ek, err := s.load(t)
	if err != nil {
		return nil, err
	}
	defer ek.unload(t)
	auth := tpm2.PasswordAuth(nil)
	if !ek.public.ObjectAttributes.UserWithAuth {
		var end func() error
		if auth, end, err = tpm2.PolicySession(t, ek.public.NameAlg, 16); err != nil {
			return nil, err
		}
		defer func() { _ = end() }() // flushAll gets what this leaves
		if _, err := (tpm2.PolicySecret{AuthHandle: tpm2.TPMRHEndorsement, PolicySession: auth.Handle(), NonceTPM: auth.NonceTPM()}).Execute(t); err != nil {
			return nil, err
		}
	}
	activated, err := tpm2.ActivateCredential{
		ActivateHandle: member.NamedHandle, KeyHandle: tpm2.AuthHandle{Handle: ek.Handle, Name: ek.Name, Auth: auth},
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: asked.Credential}, Secret: tpm2.TPM2BEncryptedSecret{Buffer: asked.Seed},
	}.Execute(t)
	if err != nil {
		return nil, fmt.Errorf("it cannot answer the server's challenge: %w", err)
	}
	return activated.CertInfo.Buffer, nil
}
