package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/labels"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Members returns a page of the members, without their claims.
func (r *Roster) Members(ctx context.Context, page records.Page) (api.List[api.Member], error) {
	filter := page.Members
	selector, err := parseSelector(filter.Selector)
	if err != nil {
		return api.List[api.Member]{}, err
	}

	holdups, err := readHoldups(ctx, &r.config)
	if err != nil && filter.NeedsAttention {
		return api.List[api.Member]{}, err // The list would look complete, and would not be.
	}

	show := func(tx *ledger.Tx, m *records.Member) *api.Member {
		if (filter.Grant != "" && filter.Grant != m.Grant) || (filter.State != "" && filter.State != m.State) {
			return nil
		}
		if filter.Unhealthy && len(m.Problems()) == 0 && !r.authorizer.hasBootProblem(tx, m) {
			return nil
		}

		public := r.showMember(tx, m, holdups)
		if public == nil || (!selector.IsZero() && !selector.Matches(public.Labels.Map())) {
			return nil
		}
		if filter.NeedsAttention && len(public.Condition.Concerns) == 0 {
			return nil
		}
		public.Claims = nil
		for i := range public.Candidates {
			public.Candidates[i].Claims = nil
		}
		return public
	}

	list, err := memberCollection(show).List(ctx, r.config.Ledger, page)
	list.Selector = filter.Selector
	return list, err
}

// parseSelector returns the zero value, which matches every member, for "".
func parseSelector(text string) (labels.Selector, error) {
	if text == "" {
		return labels.Selector{}, nil
	}
	selector, err := labels.ParseSelector(text)
	if err != nil {
		return selector, api.Errorf(api.CodeInvalid, "%v", err)
	}
	return selector, nil
}

// Member returns one member.
func (r *Roster) Member(ctx context.Context, name string) (*api.Member, error) {
	holdups, _ := readHoldups(ctx, &r.config) // The member is shown even if the rollout or a keyset is damaged.
	show := func(tx *ledger.Tx, m *records.Member) *api.Member { return r.showMember(tx, m, holdups) }
	return memberCollection(show).Get(ctx, r.config.Ledger, name)
}

type collectionOfMembers = records.Collection[records.Member, api.Member]

func memberCollection(show func(*ledger.Tx, *records.Member) *api.Member) collectionOfMembers {
	return collectionOfMembers{Table: records.Members, Kind: "member", Show: show}
}

func (r *Roster) showMember(tx *ledger.Tx, m *records.Member, holdups holdups) *api.Member {
	if !isVisible(tx, m) {
		return nil
	}

	m.DropExpired(tx.Now())
	visible := visiblePart(tx, m)
	public := visible.Public()
	public.Connected = r.IsConnected(m, tx.Now())
	g, err := r.config.Grants.Load(tx, m.Grant)
	if err == nil { // A revoked member's grant may be gone.
		markDroppedProfiles(public, g.Spec, tx.Now())
		addBoot(public, m, g.Terms)
	}
	public.Labels = api.NewStringMap(labelsOf(m, g))
	public.Condition = new(condition.Assess(public, tx.Now(), holdups.concerns(tx, visible)))
	public.Condition.Incomplete = holdups.incomplete
	return public
}

// markDroppedProfiles lists the profiles that a member's grant no longer has, and hides their expired certificates.
func markDroppedProfiles(m *api.Member, spec api.GrantSpec, now time.Time) {
	for _, cert := range m.CurrentCertificates() {
		if slices.ContainsFunc(spec.Certificates, func(p api.ProfileSpec) bool { return p.Name == cert.Profile }) {
			continue
		}
		if now.After(cert.NotAfter) {
			m.Certificates = slices.DeleteFunc(m.Certificates, func(c api.Certificate) bool { return c == cert })
		}
		if slices.ContainsFunc(m.Certificates, func(c api.Certificate) bool { return c.Profile == cert.Profile }) {
			m.DroppedProfiles = append(m.DroppedProfiles, cert.Profile)
		}
	}
}

// memberCommand is the transaction of an administrator's command. It describes its effect in the outcome.
type memberCommand func(*ledger.Tx, *records.Member, *api.Outcome) error

// runCommand runs an administrator's command on an existing member.
func (r *Roster) runCommand(ctx context.Context, name string, command memberCommand) (*api.Outcome, error) {
	var outcome *api.Outcome
	decide := func(tx *ledger.Tx) error {
		m := records.MemberNamed(tx, name)
		if !isVisible(tx, m) {
			return records.NotFound("member", name)
		}
		outcome = &api.Outcome{Name: name}
		return command(tx, m, outcome)
	}

	if err := withFacts(ctx, func() error { return r.config.Ledger.Update(ctx, decide) }); err != nil {
		return nil, err
	}
	return outcome, nil
}
