// Package token implements evidence of kind token: a secret that the server put into a ticket.
//
// A token has the form ID.SECRET. The ID is public and names the ticket. The server stores only a hash of the secret.
// A token does not identify a machine, so the subject is the ticket's ID together with the member key.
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

var tokenPattern = regexp.MustCompile(`^([a-z2-7]{10})\.([a-z2-7]{26,64})$`)

type proof struct {
	Token string `json:"token"`
}

type claims struct {
	Ticket string `json:"ticket"`
}

// Mint returns a new token, its public ID, and the hash to store. The secret has at least 128 random bits, so it does
// not need a salt or a slow hash.
func Mint() (token, id string, hash []byte) {
	id = strings.ToLower(rand.Text()[:idLength])
	secret := strings.ToLower(rand.Text())
	return id + "." + secret, id, hashOf(secret)
}

func hashOf(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

type prover struct{ token string }

// NewProver returns a prover that presents the token in the ticket.
func NewProver(sources evidence.Sources) evidence.Prover { return prover{token: sources.Token} }

// Prove implements [evidence.Prover].
func (p prover) Prove(context.Context, evidence.Question) (json.RawMessage, error) {
	if p.token == "" {
		return nil, api.Errorf(api.CodeInvalid, "the grant requires a token, and the agent has no ticket with a token").
			WithHint("create a ticket with `muster ticket GRANT`, and pass it with --ticket-file")
	}
	return json.Marshal(proof{Token: p.token})
}

type verifier struct{ env evidence.Env }

// NewVerifier returns a verifier that checks the secret of a token. It does not check whether the ticket has a use
// left. The roster checks that in the transaction that spends the use.
func NewVerifier(_ api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	return verifier{env: env}, nil
}

// Verify implements [evidence.Verifier].
func (v verifier) Verify(ctx context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	if attempt.Proof == nil {
		return evidence.Verdict{}, nil // the challenge has no parameters
	}

	var p proof
	if json.Unmarshal(attempt.Proof, &p) != nil || !tokenPattern.MatchString(p.Token) {
		return evidence.Verdict{}, evidence.Forged("the token is malformed")
	}
	id, secret, _ := strings.Cut(p.Token, ".")

	storedHash, err := v.env.TokenHash(ctx, id)
	switch {
	case err != nil:
		return evidence.Verdict{}, err
	case storedHash == nil:
		return evidence.Verdict{}, evidence.Forged("there is no ticket %s", id)
	case subtle.ConstantTimeCompare(storedHash, hashOf(secret)) != 1:
		return evidence.Verdict{}, evidence.Forged("the secret does not match ticket %s", id)
	}

	machine := &evidence.Machine{
		Subject: id + "/" + string(attempt.Key),
		Ticket:  id,
		Claims:  rule.ClaimsOf(claims{Ticket: id}),
	}
	return evidence.Verdict{Machine: machine}, nil
}

// BlankClaims implements [evidence.FixedClaims].
func (verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }
