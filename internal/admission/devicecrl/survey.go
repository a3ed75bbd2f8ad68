package devicecrl

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Survey says what the lists of one grant mean for its members. Members that are already revoked are left out.
type Survey struct {
	// Revoked has the members that the lists revoke.
	Revoked []Listed
	// RevokedCandidates has the members, of any grant, on which a key with a revoked certificate waits.
	RevokedCandidates []string

	// onHold has the members whose certificates are on hold.
	onHold []string
	// unrecorded has the members whose records lack a chain, and uncovered has those whose issuer has no list.
	unrecorded, uncovered []string
	// issuers has the CAs in the chains of the members and of the waiting keys.
	issuers []crl.CA
}

// Listed is a member whose certificate is in a list.
type Listed struct {
	Member  string
	Listing *crl.Listing
}

// Survey is [SurveyIn] in a transaction of its own.
func (k Keeper) Survey(ctx context.Context, grants ...Grant) (surveys map[string]*Survey, err error) {
	err = k.Ledger.View(ctx, func(tx *ledger.Tx) error {
		surveys = SurveyIn(tx, grants...)
		return nil
	})
	return surveys, err
}

// SurveyIn reads every member once, and returns a survey for each grant's name.
func SurveyIn(tx *ledger.Tx, grants ...Grant) map[string]*Survey {
	surveys, sets := map[string]*Survey{}, map[string]*crl.Set{}
	for _, g := range grants {
		surveys[g.Name], sets[g.Name] = &Survey{}, g.Set
	}
	if len(grants) == 0 {
		return surveys
	}

	for name, m := range records.Members.Scan(tx, "") {
		if s := surveys[m.Grant]; s != nil && m.Evidence == api.EvidenceX509 {
			s.addIssuers(m.Chain)
			if m.HasValidKey() {
				s.addMember(m, sets[m.Grant])
			}
		}
		for _, c := range m.Candidates {
			if s := surveys[c.Grant]; s != nil && !c.Copy {
				s.addIssuers(c.Chain)
				if sets[c.Grant].Lookup(c.Chain).Revokes() {
					s.RevokedCandidates = append(s.RevokedCandidates, name)
				}
			}
		}
	}
	return surveys
}

func (s *Survey) addIssuers(chain crl.Chain) {
	for _, issuer := range chain.Issuers() {
		if !slices.ContainsFunc(s.issuers, issuer.Equal) {
			s.issuers = append(s.issuers, issuer)
		}
	}
}

func (s *Survey) addMember(m *records.Member, set *crl.Set) {
	isUnfetched := func(source crl.Source) bool { return len(source.Lists) == 0 }
	switch listing := set.Lookup(m.Chain); {
	case len(m.Chain) == 0:
		s.unrecorded = append(s.unrecorded, m.Name)
	case listing.Revokes():
		s.Revoked = append(s.Revoked, Listed{Member: m.Name, Listing: listing})
	case listing != nil:
		s.onHold = append(s.onHold, m.Name)
	case !set.Covers(m.Chain) && !slices.ContainsFunc(set.Sources, isUnfetched):
		s.uncovered = append(s.uncovered, m.Name)
	}
}

// Gap describes members that keep their access although their certificates may not be valid.
type Gap struct{ Detail, Fix string }

// Gaps returns what an administrator should know about the members that are not revoked.
func (s *Survey) Gaps() []Gap {
	var gaps []Gap
	add := func(members []string, because, fix string) {
		if len(members) > 0 {
			gaps = append(gaps, Gap{Detail: because + ": " + display.ShortList(members), Fix: fix})
		}
	}

	add(s.unrecorded, "these members cannot be checked against a CRL, because an earlier release of muster "+
		"did not record the serial numbers of their certificates",
		"set `reattest: true` until each of them has renewed; until then, use `muster revoke`")
	add(s.uncovered, "these members are not checked, because the grant has no CRL that their certificates' issuer "+
		"has signed", "add that CA's CRL to crls or to crlURLs")
	add(s.onHold, "these members keep their access, although their certificates are on hold",
		"run `muster revoke` if they must lose their access")
	return gaps
}
