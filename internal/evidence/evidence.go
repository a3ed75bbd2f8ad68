// Package evidence defines how a machine proves what it is. Each kind is a
// sub-package with a [Prover] for the agent and a [Verifier] for the server,
// and one line in package kinds.
package evidence

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/command"
	"github.com/muster-k8s/muster/internal/rule"
)

// Prover answers the challenges of one kind.
type Prover interface {
	// Prove returns the proof for a challenge's params. An [*api.Error] is
	// final; after any other error the agent waits, and tries again.
	Prove(ctx context.Context, params json.RawMessage) (json.RawMessage, error)
}

// Sources are where an agent's provers may find evidence.
type Sources struct {
	// Token is the secret in the ticket.
	Token             string
	JWTFile           string
	JWTCommand        command.Command
	KubeletKubeconfig string
}

// Verifier judges the proofs for one grant. It is safe for concurrent use, and
// keeps nothing between the attempts of a join, since another server may get the next.
type Verifier interface {
	// Verify returns a [*ForgedError] unless the proof is genuine, and an
	// [*api.Error] if it is genuine but refused, or cannot be judged now.
	Verify(ctx context.Context, attempt Attempt) (Verdict, error)
}

// NewVerifier returns the verifier for a grant's evidence, or a [*SpecError].
// It contacts nobody.
type NewVerifier func(api.EvidenceSpec, Env) (Verifier, error)

// Env is what a server lends to its verifiers.
type Env struct {
	Now func() time.Time
	// TokenHash returns the hash that is stored for a ticket's ID, or nil.
	TokenHash func(ctx context.Context, id string) ([]byte, error)
	// ClusterTrust returns the PEM bundle of the cluster's keyset.
	ClusterTrust func(context.Context) (string, error)
}

// Attempt is one request of a join.
type Attempt struct {
	// Key is the member key, which the caller proved in the TLS handshake.
	Key api.KeyID
	// Proof is nil in the first request.
	Proof json.RawMessage
}

// Verdict is either a machine or, without one, the params of the next challenge.
type Verdict struct {
	Machine *Machine
	Params  json.RawMessage
}

// MaxSubject limits a subject's bytes.
const MaxSubject = 512

// Machine is what genuine evidence says.
type Machine struct {
	// Subject names one machine among those of Issuer.
	Issuer, Subject string
	Claims          rule.Claims
	// Addresses are the IP addresses that the evidence attests.
	Addresses []netip.Addr
	// Node is the certificate with which the machine proved that it is the
	// cluster's node named Subject.
	Node *x509.Certificate
	// Bearer is set if the evidence could be presented again.
	Bearer *Bearer
	// Ticket is the ID of the ticket that an admission spends one use of.
	Ticket string
}

// Bearer identifies a piece of evidence, so that the first key to be admitted
// with it can own it, and a fresh one can be told from it.
type Bearer struct {
	// Bound is set if it serves only one key by itself.
	Bound bool
	// Digest is the same for every encoding of the evidence.
	Digest string
	// Expires is when the verifier stops accepting it.
	Expires time.Time
}

// ForgedError says why a proof is not genuine. It is for the server's log;
// the caller must not learn the reason.
type ForgedError struct{ Reason string }

// Forged returns a [*ForgedError].
func Forged(format string, args ...any) error {
	return &ForgedError{Reason: fmt.Sprintf(format, args...)}
}

func (e *ForgedError) Error() string { return e.Reason }

// SpecError is a fault in one field of a kind's settings.
type SpecError struct {
	Field string
	Err   error
}

func (e *SpecError) Error() string { return e.Field + ": " + e.Err.Error() }
