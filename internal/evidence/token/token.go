// Package token is the evidence of a secret in a ticket.
package token

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

const idLength = 10

var wellFormed = regexp.MustCompile(`^([a-z2-7]{10})\.([a-z2-7]{26,64})$`)

type proof struct {
	Token string `json:"token"`
}

type claims struct {
	Ticket string `json:"ticket"`
}

// Mint returns a new token, its public ID, and the hash to store. The secret
// has 128 random bits or more, so a plain hash protects it.
func Mint() (token, id string, hash []byte) {
	id, secret := strings.ToLower(rand.Text()[:idLength]), strings.ToLower(rand.Text())
	return id + "." + secret, id, hashOf(secret)
}

func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

type prover string

// NewProver returns a prover that presents the ticket's token.
func NewProver(s evidence.Sources) evidence.Prover { return prover(s.Token) }

func (p prover) Prove(context.Context, evidence.Question) (json.RawMessage, error) {
	if p == "" {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes a token, and the agent was given no ticket that holds one").
			WithHint("make one with `muster ticket GRANT`, and pass it with --ticket-file")
	}
	return json.Marshal(proof{Token: string(p)})
}

type verifier evidence.Env

// NewVerifier returns a verifier that checks a token's secret. Whether its
// ticket has a use left is for the transaction that spends it.
func NewVerifier(_ api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	return verifier(env), nil
}

func (v verifier) Verify(ctx context.Context, a evidence.Attempt) (evidence.Verdict, error) {
	if a.Proof == nil {
		return evidence.Verdict{}, nil
	}
	var p proof
	if json.Unmarshal(a.Proof, &p) != nil || !wellFormed.MatchString(p.Token) {
		return evidence.Verdict{}, evidence.Forged("the token is malformed")
	}
	id, secret, _ := strings.Cut(p.Token, ".")
	switch stored, err := v.TokenHash(ctx, id); {
	case err != nil:
		return evidence.Verdict{}, err
	case stored == nil:
		return evidence.Verdict{}, evidence.Forged("there is no ticket %s", id)
	case subtle.ConstantTimeCompare(stored, hashOf(secret)) != 1:
		return evidence.Verdict{}, evidence.Forged("the secret is not that of ticket %s", id)
	}

	return evidence.Verdict{Machine: &evidence.Machine{Subject: id + "/" + string(a.Key), Ticket: id, Claims: rule.ClaimsOf(claims{Ticket: id})}}, nil
}

func (verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }
