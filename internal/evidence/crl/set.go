package crl

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// Set has all lists of one grant at one moment.
type Set struct {
	*Settings
	// Sources has one entry for each of the URLs.
	Sources []Source
}

// Source has what has been fetched from one URL.
type Source struct {
	URL   URL
	Lists []Fetched
	// Failure says why the latest fetch failed, or is "". Every fetch since FailingSince has failed.
	Failure      string
	FailingSince time.Time
}

// Fetched is a list from a URL.
type Fetched struct {
	*List
	// Signer is nil if no CA that the server knows has signed the list. Such a list may be forged.
	Signer *CA
}

// IsVerified reports whether a CA that the server knows has signed a list from the URL.
func (s Source) IsVerified() bool {
	return slices.ContainsFunc(s.Lists, func(f Fetched) bool { return f.Signer != nil })
}

// Listing says that a list has a certificate of a chain.
type Listing struct {
	List   *List
	Serial string
	// OfCA is true if the certificate is that of an intermediate CA.
	OfCA bool
	// OnHold is true if the CA may still withdraw the entry.
	OnHold bool
}

// String describes the listing in a sentence.
func (l *Listing) String() string {
	whose, state := "the device certificate", "revoked"
	if l.OfCA {
		whose = "the certificate of the device's intermediate CA"
	}
	if l.OnHold {
		state = "on hold"
	}
	return fmt.Sprintf("%s, with serial number %.100s, is %s in %s", whose, l.Serial, state, l.List)
}

// Revokes reports whether the listing is permanent. l may be nil.
func (l *Listing) Revokes() bool { return l != nil && !l.OnHold }

// Lookup returns a listing of a certificate in the chain, or nil. It prefers a revocation to a hold.
//
// A revocation counts in any list, even one that has expired or has been replaced. A hold counts only in the newest.
func (s *Set) Lookup(chain Chain) *Listing {
	var hold *Listing
	for i, link := range chain.extended(s.certificates) {
		lists := s.signedBy(link.Issuer)
		for _, list := range lists {
			reason, isListed := list.reasons[link.Serial]
			if !isListed {
				continue
			}

			listing := &Listing{List: list, Serial: link.Serial, OfCA: i > 0, OnHold: reason == reasonHold}
			if !listing.OnHold {
				return listing
			}
			if slices.Contains(newestOfEachPartition(lists), list) {
				hold = listing
			}
		}
	}
	return hold
}

// Covers reports whether there is a list from the CA that issued the device certificate itself.
func (s *Set) Covers(chain Chain) bool { return len(chain) > 0 && len(s.signedBy(chain[0].Issuer)) > 0 }

// CheckNotListed returns a refusal if a certificate in the chain is revoked or on hold.
func (s *Set) CheckNotListed(chain Chain) error {
	listing := s.Lookup(chain)
	switch {
	case listing == nil:
		return nil
	case listing.OnHold:
		return api.Errorf(api.CodeEvidenceRefused, "%s", listing).WithHint("have the device's CA release the hold")
	}
	return api.Errorf(api.CodeEvidenceRefused, "%s", listing).WithHint("have the device's CA issue a new certificate")
}

// Check returns a refusal unless the chain may be accepted as evidence now.
func (s *Set) Check(chain Chain, now time.Time) error {
	if err := s.CheckNotListed(chain); err != nil {
		return err
	}

	issuers := chain.extended(s.certificates).Issuers()
	for _, issuer := range issuers {
		for _, list := range newestOfEachPartition(s.signedBy(issuer)) {
			if list.HasExpired(now) {
				return api.Errorf(api.CodeEvidenceRefused,
					"%s expired at %s, so the server cannot tell whether the device certificate is revoked",
					list, display.Timestamp(list.NextUpdate)).
					WithHint("an administrator must give the grant a current CRL; `muster doctor` says how")
			}
		}
	}

	for _, source := range s.Sources {
		if source.mayLackListOf(issuers, s.Covers(chain)) {
			return api.Errorf(api.CodeUnavailable,
				"the server has not yet fetched a CRL that it can verify from crlURLs[%d] of the grant",
				source.URL.Index).
				WithHint("if this lasts, an administrator finds the cause with `muster doctor`")
		}
	}
	return nil
}

// mayLackListOf reports whether the genuine list at the URL is unknown, and could concern a device with these issuers.
//
// A list that nobody can verify is either forged, or from an intermediate CA whose first device has yet to join. The
// second case must not block the devices of other CAs. They may join if their own issuer has a list.
func (s Source) mayLackListOf(issuers []CA, isCovered bool) bool {
	isVerified := func(f Fetched) bool { return f.signerAmong(issuers) != nil }
	if s.IsVerified() || slices.ContainsFunc(s.Lists, isVerified) {
		return false
	}
	namesIssuer := func(f Fetched) bool { return slices.ContainsFunc(issuers, f.Names) }
	return len(s.Lists) == 0 || !isCovered || slices.ContainsFunc(s.Lists, namesIssuer)
}

func (s *Set) signedBy(ca CA) []*List {
	return slices.DeleteFunc(s.all(), func(l *List) bool { return !l.IsSignedBy(ca) })
}

func (s *Set) all() []*List {
	lists := slices.Clone(s.Inline)
	for _, source := range s.Sources {
		for _, fetched := range source.Lists {
			lists = append(lists, fetched.List)
		}
	}
	return lists
}
