package crl

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// maxEarlierUnverified limits the unverified lists that are kept although the URL no longer serves them.
const maxEarlierUnverified = 4

// Merge returns the lists to keep for a URL, given the lists that were kept so far and those that the URL serves now.
// known are the CAs that may have signed them. The error explains a served list that is of no use. The lists are valid
// even if there is an error.
//
// Anyone on the network may have chosen what the URL serves. So a verified list is replaced only by a newer list from
// the same CA. Two lists that cannot be verified yet cannot be compared either, because either may be forged. Several
// of them are kept, and the first device of their CA shows which are genuine.
func Merge(kept []Fetched, served []*List, known []CA, now time.Time) ([]Fetched, error) {
	var merged []Fetched
	for _, f := range kept {
		// An error here only means that the list has been verified at last, and that a newer list is kept.
		merged, _ = add(merged, Fetched{List: f.List, Signer: cmp.Or(f.Signer, f.signerAmong(known))})
	}

	var problem error
	for _, list := range served {
		if list.IsPostdated(now) {
			problem = cmp.Or(problem, fmt.Errorf("%s is dated %s, which is in the future: check the clocks of the "+
				"CA and of the server", list, display.Timestamp(list.ThisUpdate)))
			continue
		}
		var err error
		merged, err = add(merged, Fetched{List: list, Signer: list.signerAmong(known)})
		problem = cmp.Or(problem, err, checkNotForged(list, known))
	}
	return dropSurplus(merged, served), problem
}

func add(lists []Fetched, next Fetched) ([]Fetched, error) {
	verified := 0
	for i, f := range lists {
		if bytes.Equal(f.DER, next.DER) {
			return lists, nil
		}
		if f.Signer == nil || next.Signer == nil {
			continue
		}

		verified++
		if !f.Signer.Equal(*next.Signer) || f.partition != next.partition {
			continue
		}
		if f.isNewerThan(next.List) {
			return lists, fmt.Errorf("%s is older than %s, which stays in use", next.List, f.List)
		}
		if next.isNewerThan(f.List) {
			lists[i] = next
		}
		return lists, nil
	}

	if verified >= maxLists {
		return lists, fmt.Errorf("the URL has served the CRLs of more than %d CAs or partitions", maxLists)
	}
	return append(lists, next), nil
}

// dropSurplus limits the unverified lists that are no longer served. It keeps the first of them, which a series of
// forged lists therefore cannot push out, and the latest ones.
func dropSurplus(lists []Fetched, served []*List) []Fetched {
	var earlier []Fetched
	for _, f := range lists {
		isServed := slices.ContainsFunc(served, func(l *List) bool { return bytes.Equal(l.DER, f.DER) })
		if f.Signer == nil && !isServed {
			earlier = append(earlier, f)
		}
	}
	if len(earlier) <= maxEarlierUnverified {
		return lists
	}

	surplus := earlier[1 : 1+len(earlier)-maxEarlierUnverified]
	return slices.DeleteFunc(lists, func(f Fetched) bool { return slices.Contains(surplus, f) })
}
