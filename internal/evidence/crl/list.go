package crl

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"math/big"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// clockLeeway is how far the clock of a CA may be ahead.
const clockLeeway = 10 * time.Minute

// List is a complete CRL, or one partition of a CRL. Its signature has not been checked. It is safe for concurrent use.
type List struct {
	// DER is the encoded list.
	DER []byte
	// Issuer is the distinguished name of the CA that the list claims to be from.
	Issuer string
	// ThisUpdate is when the list was issued. NextUpdate is when it expires, and is zero if it never does.
	ThisUpdate, NextUpdate time.Time

	// number is nil if the CA does not number its lists.
	number *big.Int
	// partition is the list's issuing distribution point. A list replaces only the lists of the same partition.
	partition string
	// reasons has the reason code for each serial number, in the form of [Link.Serial].
	reasons map[string]int

	algorithm         x509.SignatureAlgorithm
	signed, signature []byte
	// signers caches the results of IsSignedBy. Only CAs under a grant's roots are asked about, so it stays small.
	signers sync.Map
}

// Digest identifies the list's content.
func (l *List) Digest() string {
	sum := sha256.Sum256(l.DER)
	return hex.EncodeToString(sum[:])
}

// String names the list in a sentence.
func (l *List) String() string {
	issuer := fmt.Sprintf("%.150q", l.Issuer)
	if l.number == nil {
		return "the CRL of " + issuer + " from " + display.Timestamp(l.ThisUpdate)
	}
	return fmt.Sprintf("CRL %.50s of %s", l.number.String(), issuer)
}

// HasExpired reports whether the CA should have replaced the list by now.
func (l *List) HasExpired(now time.Time) bool {
	return !l.NextUpdate.IsZero() && now.After(l.NextUpdate)
}

// IsPostdated reports whether the list claims to have been issued in the future.
func (l *List) IsPostdated(now time.Time) bool { return l.ThisUpdate.After(now.Add(clockLeeway)) }

// Names reports whether the list claims to be from the CA. The comparison ignores the case and the string types of a
// name, because a CA may encode its name differently in a list and in a certificate.
func (l *List) Names(ca CA) bool { return strings.EqualFold(l.Issuer, ca.String()) }

// IsSignedBy reports whether the list has the CA's name, and was signed with the CA's key.
//
// It does not require the key usage cRLSign. A CA may have several certificates, and a device must not be able to
// disable a list by presenting one that lacks the usage.
func (l *List) IsSignedBy(ca CA) bool {
	id := ca.id()
	if result, isCached := l.signers.Load(id); isCached {
		return result == true
	}

	isSigned := false
	if key, err := x509.ParsePKIXPublicKey(ca.Key); err == nil && l.Names(ca) {
		signer := x509.Certificate{PublicKey: key}
		isSigned = signer.CheckSignature(l.algorithm, l.signed, l.signature) == nil
	}
	l.signers.Store(id, isSigned)
	return isSigned
}

// signerAmong returns the CA that signed the list, or nil.
func (l *List) signerAmong(cas []CA) *CA {
	for _, ca := range cas {
		if l.IsSignedBy(ca) {
			return &ca
		}
	}
	return nil
}

// isNewerThan compares two lists of one CA. A date has whole seconds, so the longer of two lists from the same second
// is taken to be the later one.
func (l *List) isNewerThan(other *List) bool {
	byNumber := 0
	if l.number != nil && other.number != nil {
		byNumber = l.number.Cmp(other.number)
	}
	return cmp.Or(byNumber, l.ThisUpdate.Compare(other.ThisUpdate), len(l.reasons)-len(other.reasons)) > 0
}

// newestOfEachPartition takes lists of one CA, and leaves out those that a newer list has replaced.
func newestOfEachPartition(lists []*List) []*List {
	var newest []*List
	positions := map[string]int{}
	for _, l := range lists {
		switch i, isKnown := positions[l.partition]; {
		case !isKnown:
			positions[l.partition] = len(newest)
			newest = append(newest, l)
		case l.isNewerThan(newest[i]):
			newest[i] = l
		}
	}
	return newest
}
