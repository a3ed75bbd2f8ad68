package evidence

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"net/netip"
	"net/url"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/seal"
)

// Verifier is the server's half of a kind of evidence. It checks the proofs for one grant.
//
// A verifier is safe for concurrent use. It keeps no state between the attempts of a join, because another server may
// receive the next attempt.
type Verifier interface {
	// Verify returns a [*ForgedError] if the proof is not genuine. It returns an [*api.Error] if the proof is genuine
	// but refused, or if the proof cannot be checked now.
	//
	// Verify must return soon after ctx ends, because the server relies on that to limit the joins that are waiting.
	Verify(ctx context.Context, attempt Attempt) (Verdict, error)
}

// FixedClaims is a [Verifier] whose claims always have the same names. It lets `muster apply` warn about a rule that
// reads an unknown claim.
type FixedClaims interface {
	// BlankClaims returns every claim, each with an empty value.
	BlankClaims() rule.Claims
}

// Rechecker is a [Verifier] whose settings select the machines that it accepts.
type Rechecker interface {
	// Recheck takes a machine whose evidence was verified earlier, perhaps under other settings. It returns the reason
	// if the current settings exclude the machine.
	//
	// Only the issuer, the subject and the claims are known. Recheck therefore cannot notice every change, such as a
	// new signing key of the same issuer.
	Recheck(m *Machine) error
}

// Revocable is a [Verifier] whose evidence a CRL can revoke. It sets [Machine.Chain].
type Revocable interface {
	// CRLSettings returns nil if the grant uses no CRLs.
	CRLSettings() *crl.Settings
}

// CRLSettingsOf returns the settings of a [Revocable] verifier, and nil for any other verifier.
func CRLSettingsOf(v Verifier) *crl.Settings {
	if revocable, ok := v.(Revocable); ok {
		return revocable.CRLSettings()
	}
	return nil
}

// NewVerifier returns the verifier for a grant's evidence settings, or a [*SpecError]. It must not use the network.
type NewVerifier func(api.EvidenceSpec, Env) (Verifier, error)

// Env is what a server provides to its verifiers.
type Env struct {
	// Now is the server's clock.
	Now func() time.Time
	// Pins returns the server's pins. While the root is rotated, a proof may be bound to any pin that is served.
	Pins func() api.Pins
	// DataKey seals challenges. All servers of one store have the same data key.
	DataKey seal.Sealer
	// TokenHash returns the stored hash of a ticket's secret, or nil if there is no such ticket.
	TokenHash func(ctx context.Context, id string) ([]byte, error)
	// ClusterTrust returns the PEM bundle of the cluster's keyset.
	ClusterTrust func(context.Context) (string, error)
	// ClientCAs returns the CAs in that bundle that the API server trusts for client certificates. It may call the API
	// server.
	ClientCAs func(context.Context) ([]*x509.Certificate, error)
}

// Attempt is one request of a join.
type Attempt struct {
	// Key is the member key. The caller has proved in the TLS handshake that it holds this key.
	Key api.KeyID
	// Subject is set if the key already belongs to a member. It is the subject with which that member joined.
	Subject string
	// Proof is nil in the first request.
	Proof json.RawMessage
}

// Verdict is the result of an attempt that did not fail.
type Verdict struct {
	// Machine is set once the evidence is verified.
	Machine *Machine
	// Params holds the parameters of the next challenge, if Machine is nil.
	Params json.RawMessage
}

// Ask returns a verdict that sends a challenge with the given parameters to the agent.
func Ask[Params any](params Params) (Verdict, error) {
	raw, err := json.Marshal(params)
	return Verdict{Params: raw}, err
}

// IsSecure reports whether a verifier may trust answers from a URL. The URL must use https, or http to a loopback
// address, and it must not have a user name.
func IsSecure(u *url.URL) bool {
	host := u.Hostname()
	if host == "" || u.User != nil {
		return false
	}

	ip, _ := netip.ParseAddr(host) // a DNS name gives the zero address, which is not loopback
	isLoopback := ip.IsLoopback() || host == "localhost"
	return u.Scheme == "https" || (u.Scheme == "http" && isLoopback)
}
