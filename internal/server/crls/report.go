package crls

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/server/part"
)

const (
	checkName = "crl"

	replaceFix = "have the CA issue a new CRL, and publish it at the grant's URL or apply it in the grant's crls"
	fetchFix   = "check the URL and what it serves; the leader among the servers fetches it"
)

// AddStatus warns about lists that expire, and about URLs that fail.
func (p *Part) AddStatus(ctx context.Context, status *api.Status) {
	found := &findings.List{}
	p.examineLists(ctx, found)
	for _, check := range found.Checks {
		if check.Verdict != api.VerdictOK {
			status.Warnings = append(status.Warnings, check.Detail)
		}
	}
}

// Examine checks the lists, the URLs, and whether the lists cover every member.
func (p *Part) Examine(ctx context.Context, exam *part.Exam) {
	grants := p.examineLists(ctx, exam.Server)
	surveys, err := p.Keeper.Survey(ctx, grants...)
	if err != nil {
		exam.Server.Fail(checkName, fmt.Errorf("the members cannot be read: %w", err), "see the server's log")
		return
	}

	for _, g := range grants {
		survey := surveys[g.Name]
		if count := len(survey.Revoked); count > 0 {
			err := fmt.Errorf("grant %s: the server has yet to revoke %s that a CRL lists, such as %s",
				g.Name, display.Count(count, "member"), survey.Revoked[0].Member)
			exam.Server.Fail(checkName, err, "run this again in a minute; if it still fails, see the leader's log")
		}
		for _, gap := range survey.Gaps() {
			exam.Server.Warn(checkName, "grant "+g.Name+": "+gap.Detail, gap.Fix)
		}
	}
}

// examineLists makes the checks that do not read the members. It returns the grants that have CRLs.
func (p *Part) examineLists(ctx context.Context, found *findings.List) []devicecrl.Grant {
	grants, err := p.Keeper.Grants(ctx)
	if err != nil {
		found.Fail(checkName, err, "see the server's log")
	}
	if len(grants) == 0 {
		return nil
	}

	if older, _ := p.OlderServers(ctx); len(older) > 0 { // The check of the store reports an error.
		err := fmt.Errorf("server %s runs an earlier release of muster, which ignores CRLs", older[0].ID)
		found.Fail(checkName, err, "upgrade or stop that server")
	}
	for _, g := range grants {
		for _, source := range g.Sources {
			examineSource(found, g, source)
		}
		for _, list := range g.Current() {
			examineExpiry(found, g.Name, list, p.Now())
		}
	}
	return grants
}

func examineSource(found *findings.List, g devicecrl.Grant, source crl.Source) {
	subject := "grant " + g.Name + ": " + source.URL.String()
	failure := " has failed since " + display.Timestamp(source.FailingSince) + ": " + source.Failure
	switch {
	case len(source.Lists) == 0 && source.Failure == "":
		found.Warn(checkName, subject+" has not been fetched yet, so joins wait", "run this again in a minute")
	case len(source.Lists) == 0:
		found.Fail(checkName, errors.New(subject+failure+"; joins wait until it has been fetched"), fetchFix)
	case source.Failure != "" && !source.IsVerified():
		err := errors.New(subject + failure + "; joins may wait until it has given a CRL that the server can verify")
		found.Fail(checkName, err, fetchFix)
	case source.Failure != "":
		found.Warn(checkName, subject+failure, fetchFix)
	case !source.IsVerified():
		found.Warn(checkName, subject+" serves a CRL that the server has not verified, because it did not know the "+
			"CA at the last fetch; devices whose own issuer has no CRL wait",
			"add the certificate of the intermediate CA to the grant's crls, or let one of that CA's devices join")
	}
}

func examineExpiry(found *findings.List, grant string, list crl.Current, now time.Time) {
	switch warning := list.ExpiryWarning(now); {
	case list.HasExpired(now):
		found.Fail(checkName, errors.New("grant "+grant+": "+warning), replaceFix)
	case warning != "":
		found.Warn(checkName, "grant "+grant+": "+warning, replaceFix)
	case list.MayBeForged:
		// Such a list must not be shown as healthy.
	case list.NextUpdate.IsZero():
		found.Pass(checkName, "grant %s: %s never expires", grant, list)
	default:
		found.Pass(checkName, "grant %s: %s lasts until %s", grant, list, display.Timestamp(list.NextUpdate))
	}
}

// ReportGauges reports when the lists expire, and whether the URLs work.
func (p *Part) ReportGauges(ctx context.Context, report metrics.Report) {
	grants, _ := p.Keeper.Grants(ctx) // The gauge store_up shows that the store cannot be read.
	for _, g := range grants {
		for _, source := range g.Sources {
			report("crl_fetch_up", "Whether the latest fetch of an entry of a grant's crlURLs gave a usable CRL.",
				metrics.Bit(source.Failure == "" && len(source.Lists) > 0),
				"grant", g.Name, "index", strconv.Itoa(source.URL.Index))
		}

		for issuer, list := range firstToExpire(g.Current()) {
			report("crl_expiry_timestamp_seconds", "When the newest CRL of a device CA expires.",
				metrics.Seconds(list.NextUpdate), "grant", g.Name, "issuer", issuer)
			report("crl_warning_seconds", "How long before that CRL expires muster warns about it.",
				list.Warning.Seconds(), "grant", g.Name, "issuer", issuer)
		}
	}
}

// firstToExpire returns one list for each name of an issuer, because a CA may have several keys or partitions.
func firstToExpire(lists []crl.Current) map[string]crl.Current {
	byIssuer := map[string]crl.Current{}
	for _, list := range lists {
		issuer := display.Printable(fmt.Sprintf("%.200s", list.Issuer))
		other, isKnown := byIssuer[issuer]
		if !list.NextUpdate.IsZero() && (!isKnown || list.NextUpdate.Before(other.NextUpdate)) {
			byIssuer[issuer] = list
		}
	}
	return byIssuer
}
