package crl

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// The warning before a list expires lasts for a share of the list's lifetime, so that a short-lived list is not always
// about to expire. A person must replace a list in a grant. A CA replaces a list at a URL by itself, and often late:
// Vault does so in the last sixth of the lifetime.
const (
	inlineWarningShare  = 2
	fetchedWarningShare = 8
	longestWarning      = 7 * 24 * time.Hour
)

// Current is a list that no other list has replaced.
type Current struct {
	*List
	// Warning is how long before the list's expiry the administrators are warned.
	Warning time.Duration
	// MayBeForged is true for a list from a URL that no known CA has signed.
	MayBeForged bool
}

// ExpiryWarning returns a sentence if the list has expired or will soon expire, and "" otherwise.
func (c Current) ExpiryWarning(now time.Time) string {
	date := display.Timestamp(c.NextUpdate)
	switch {
	case c.HasExpired(now):
		return c.String() + " expired at " + date + ", so the devices of that CA cannot join or re-attest"
	case c.HasExpired(now.Add(c.Warning)):
		return c.String() + " expires at " + date + ", and the devices of that CA then cannot join or re-attest"
	}
	return ""
}

// Current returns the newest list of each CA and partition.
//
// Lists whose signer is unknown are grouped by their issuer's name. They are left out if they come from a URL and a
// known CA has that name, so that a forged list cannot hide or cause a warning.
func (s *Set) Current() []Current {
	known := s.KnownCAs()
	var order []string
	groups := map[string][]*List{}
	for _, list := range s.all() {
		group := strings.ToLower(list.Issuer)
		if signer := list.signerAmong(known); signer != nil {
			group = signer.id()
		} else if !slices.Contains(s.Inline, list) && slices.ContainsFunc(known, list.Names) {
			continue
		}
		if groups[group] == nil {
			order = append(order, group)
		}
		groups[group] = append(groups[group], list)
	}

	var current []Current
	for _, group := range order {
		for _, list := range newestOfEachPartition(groups[group]) {
			lifetime := max(list.NextUpdate.Sub(list.ThisUpdate), 0)
			isInline := slices.Contains(s.Inline, list)
			warning := lifetime / fetchedWarningShare
			if isInline {
				warning = lifetime / inlineWarningShare
			}
			current = append(current, Current{
				List:        list,
				Warning:     min(warning, longestWarning),
				MayBeForged: !isInline && list.signerAmong(known) == nil,
			})
		}
	}
	return current
}

// KnownCAs returns the grant's CAs, and the CAs that are known to have signed a fetched list.
func (s *Set) KnownCAs() []CA {
	known := slices.Clone(s.CAs)
	for _, source := range s.Sources {
		for _, fetched := range source.Lists {
			if fetched.Signer != nil {
				known = append(known, *fetched.Signer)
			}
		}
	}
	return known
}
