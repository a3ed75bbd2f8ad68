package evidence

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// MaxSubject is the maximum length of a subject, in bytes.
const MaxSubject = 512

// Machine is what verified evidence says about the caller.
type Machine struct {
	// Issuer names who vouches for the machine, such as an OIDC issuer or an AWS account. Some kinds have no issuer.
	Issuer string
	// Subject identifies one machine among the machines of Issuer.
	Subject string
	// Claims are the facts that the grant's rules can read.
	Claims rule.Claims
	// Settling is true if the machine is so new that its issuer may not report all of its claims yet. A refusal by one
	// of the grant's rules is then temporary.
	Settling bool
	// Addresses are the IP addresses that the evidence attests.
	Addresses []netip.Addr
	// Node is set if the machine proved that it is the cluster's node named Subject. It is the node's certificate.
	Node *x509.Certificate
	// Chain is set for a device certificate, which a CRL may revoke.
	Chain crl.Chain
	// Bearer is set if the same evidence could be presented again.
	Bearer *Bearer
	// Boot is set if the machine has proved what it booted. Its attestation key is then known to be in its TPM.
	Boot *Boot
	// Ticket is the ID of a ticket, if admitting the machine spends one use of that ticket.
	Ticket string
}

// SubjectBy evaluates a grant's subject rule on the claims, and checks the length of the result.
func SubjectBy(r *rule.Rule[string], claims rule.Claims) (string, error) {
	subject, err := r.Eval(claims)
	if err != nil {
		return "", err
	}
	if subject == "" || len(subject) > MaxSubject {
		return subject, fmt.Errorf("the subject is empty, or longer than %s", display.Size(MaxSubject))
	}
	return subject, nil
}

// Bearer identifies one piece of evidence. The roster uses it in two ways. The first key that is admitted with unbound
// evidence owns that evidence, so no other key can replay it. Under `reattest`, a renewal needs evidence that the
// member has not used before.
type Bearer struct {
	// Bound is true if the evidence itself is valid for only one member key.
	Bound bool
	// Digest is the same for every encoding of the evidence.
	Digest string
	// Expires is when the verifier stops accepting the evidence.
	Expires time.Time
}

// BoundBearer returns the [Bearer] of a proof that is valid for only one member key.
func BoundBearer(proof []byte, expires time.Time) *Bearer {
	digest := sha256.Sum256(proof)
	return &Bearer{Bound: true, Digest: hex.EncodeToString(digest[:]), Expires: expires}
}
