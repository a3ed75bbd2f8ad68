// Package evidence defines how a machine proves what it is. Each kind is a
// sub-package with a [Prover] for the agent and a [Verifier] for the server,
// and one line in package kinds.
package evidence

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/command"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/seal"
)

// Prover answers the challenges of one kind.
type Prover interface {
	// Prove returns the proof for a challenge. An [*api.Error] is final; after
	// any other error the agent waits, and tries again.
	Prove(ctx context.Context, q Question) (json.RawMessage, error)
}

// Question is a challenge, and who puts it to whom. A prover binds its proof
// to what the agent knows itself, so that no server can have it made out to another.
type Question struct {
	Params json.RawMessage
	// Key is the member key, and KeyID its ID.
	Key   crypto.Signer
	KeyID api.KeyID
	// Pin and Now are the server's.
	Pin api.Pin
	Now time.Time
}

// Decode reads the params.
func Decode[Params any](q Question) (params Params, err error) {
	if err := json.Unmarshal(q.Params, &params); err != nil {
		return params, fmt.Errorf("the server's challenge is malformed: %w", err)
	}
	return params, nil
}

// Sources are where an agent's provers may find evidence.
type Sources struct {
	// Token is the secret in the ticket.
	Token             string
	JWTFile           string
	JWTCommand        command.Command
	JWTPlatform       Platform
	KubeletKubeconfig string
	X509Cert, X509Key string
}

// Platform returns a JWT of the platform that the machine runs on: for the
// bound audience if it can, and otherwise for the plain one.
type Platform func(ctx context.Context, plain, bound string) (string, error)

// Verifier judges the proofs for one grant. It is safe for concurrent use, and
// keeps nothing between the attempts of a join, since another server may get the next.
type Verifier interface {
	// Verify returns a [*ForgedError] unless the proof is genuine, and an
	// [*api.Error] if it is genuine but refused, or cannot be judged now.
	// It returns soon after ctx ends, which is how a server limits the joins that wait.
	Verify(ctx context.Context, attempt Attempt) (Verdict, error)
}

// Typed is a [Verifier] whose claims are always the same ones.
type Typed interface {
	// BlankClaims returns each of them, with no value.
	BlankClaims() rule.Claims
}

// Rechecker is a [Verifier] whose settings say which machines it accepts.
type Rechecker interface {
	// Recheck takes a machine whose evidence was verified earlier, perhaps under
	// other settings. It returns the reason if the present settings exclude the
	// machine. Only the issuer, the subject and the claims are known, so it cannot
	// notice every change, such as a new signing key of the same issuer.
	Recheck(m *Machine) error
}

// NewVerifier returns the verifier for a grant's evidence, or a [*SpecError].
// It contacts nobody.
type NewVerifier func(api.EvidenceSpec, Env) (Verifier, error)

// Env is what a server lends to its verifiers.
type Env struct {
	Now func() time.Time
	Pin api.Pin
	// DataKey is the same on every server of a store.
	DataKey *seal.Key
	// TokenHash returns the hash that is stored for a ticket's ID, or nil.
	TokenHash func(ctx context.Context, id string) ([]byte, error)
	// ClusterTrust returns the PEM bundle of the cluster's keyset.
	ClusterTrust func(context.Context) (string, error)
	// ClientCAs returns the CAs of that bundle which the API server accepts
	// client certificates from. It may ask the API server.
	ClientCAs func(context.Context) ([]*x509.Certificate, error)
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

// Ask returns the verdict that is a challenge.
func Ask[Params any](params Params) (Verdict, error) {
	raw, err := json.Marshal(params)
	return Verdict{Params: raw}, err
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

// SubjectBy returns the subject that a grant's rule finds in the claims.
func SubjectBy(r *rule.Rule[string], claims rule.Claims) (string, error) {
	subject, err := r.Eval(claims)
	if err == nil && (subject == "" || len(subject) > MaxSubject) {
		err = errors.New("it is empty, or longer than " + display.Size(MaxSubject))
	}
	return subject, err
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

// BoundBearer is the bearer of a proof that serves one key.
func BoundBearer(proof []byte, expires time.Time) *Bearer {
	digest := sha256.Sum256(proof)
	return &Bearer{Bound: true, Digest: hex.EncodeToString(digest[:]), Expires: expires}
}

// Refuse returns the refusal of a proof whose sender may know why.
func Refuse(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeEvidenceRefused, format, args...)
}

// ForgedError says why a proof is not genuine. It is for the server's log;
// the caller must not learn the reason.
type ForgedError struct {
	Reason string
	// Audited is set if the reason is for the audit log too.
	Audited bool
}

// Forged returns the [*ForgedError] for what may be a mere guess.
func Forged(format string, args ...any) error {
	return &ForgedError{Reason: fmt.Sprintf(format, args...)}
}

// Impostor returns the [*ForgedError] for a caller that posed as a certain device or instance.
func Impostor(format string, args ...any) error {
	return &ForgedError{Reason: fmt.Sprintf(format, args...), Audited: true}
}

func (e *ForgedError) Error() string { return e.Reason }

// SpecError is a fault in one field of a kind's settings.
type SpecError struct {
	Field string
	Err   error
}

func (e *SpecError) Error() string { return e.Field + ": " + e.Err.Error() }

// IsSecure reports whether a provider's URL is https, or else http to this very machine.
func IsSecure(u *url.URL) bool {
	ip, _ := netip.ParseAddr(u.Hostname())
	loopback := ip.IsLoopback() || u.Hostname() == "localhost"
	return u.Hostname() != "" && u.User == nil && (u.Scheme == "https" || u.Scheme == "http" && loopback)
}
