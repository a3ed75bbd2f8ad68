package health

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/server/part"
)

// Doctor runs the checks of `muster doctor` that only the server can run. actor is the administrator who asked.
func (m *Monitor) Doctor(ctx context.Context, actor string) (api.List[api.Check], error) {
	grants, err := m.Admission.Grants.Grants(ctx, firstPage)
	if err != nil {
		return api.List[api.Check]{}, err
	}
	exam := &part.Exam{
		Actor:   actor,
		Grants:  grants.Items,
		Server:  &findings.List{Group: "server"},
		Cluster: &findings.List{Group: "cluster"},
	}

	if err := errors.Join(m.examineStore(ctx, exam.Server), m.examineCAs(ctx, exam.Server)); err != nil {
		return api.List[api.Check]{}, err
	}
	examineGrantCAs(exam.Grants, m.Now(), exam.Server)
	m.examineRenewals(exam.Server)
	if err := m.examineRollout(ctx, exam.Server); err != nil {
		return api.List[api.Check]{}, err
	}
	m.examineHealth(exam.Server)
	m.Parts.Examine(ctx, exam)
	return api.List[api.Check]{Items: slices.Concat(exam.Server.Checks, exam.Cluster.Checks)}, nil
}

func (m *Monitor) examineRenewals(found *findings.List) {
	census, complete := m.Admission.Access.Census()
	switch {
	case len(census.Overdue) > 0:
		err := fmt.Errorf("these members have not renewed a certificate in time: %s", display.ShortList(census.Overdue))
		found.Fail("renewals", err, "run `muster doctor` on them; or, for machines that are gone, `muster forget`")
	case !complete:
		found.Warn("renewals", "the server is still reading its members", "run this again in a minute")
	default:
		found.Pass("renewals", "no member is overdue")
	}
}
