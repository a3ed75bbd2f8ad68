package part

import (
	"context"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/lib/metrics"
)

// List is a [Part] that calls each of its parts in order.
type List []Part

// Start starts every part.
func (l List) Start(ctx context.Context, running *sync.WaitGroup) {
	for _, p := range l {
		p.Start(ctx, running)
	}
}

// Lead starts the leader's work of every part.
func (l List) Lead(ctx context.Context, running *sync.WaitGroup) {
	for _, p := range l {
		p.Lead(ctx, running)
	}
}

// Endpoints returns the endpoints of all parts.
func (l List) Endpoints(ctx context.Context) []Endpoint {
	var all []Endpoint
	for _, p := range l {
		all = append(all, p.Endpoints(ctx)...)
	}
	return all
}

// HandOver tells every part.
func (l List) HandOver() {
	for _, p := range l {
		p.HandOver()
	}
}

// AddStatus adds the status of every part.
func (l List) AddStatus(ctx context.Context, status *api.Status) {
	for _, p := range l {
		p.AddStatus(ctx, status)
	}
}

// Examine runs the checks of every part.
func (l List) Examine(ctx context.Context, exam *Exam) {
	for _, p := range l {
		p.Examine(ctx, exam)
	}
}

// ReportGauges reports the metrics of every part.
func (l List) ReportGauges(ctx context.Context, report metrics.Report) {
	for _, p := range l {
		p.ReportGauges(ctx, report)
	}
}

// CompleteSync stops at the first part that fails.
func (l List) CompleteSync(ctx context.Context, caller authz.Caller, response *api.SyncResponse) error {
	for _, p := range l {
		if err := p.CompleteSync(ctx, caller, response); err != nil {
			return err
		}
	}
	return nil
}

// DescribeMember stops at the first part that fails.
func (l List) DescribeMember(ctx context.Context, member *api.Member) error {
	for _, p := range l {
		if err := p.DescribeMember(ctx, member); err != nil {
			return err
		}
	}
	return nil
}

// AfterRevoke tells every part.
func (l List) AfterRevoke(ctx context.Context, revocation *Revocation) {
	for _, p := range l {
		p.AfterRevoke(ctx, revocation)
	}
}

// LocateService returns the answer of the first part that offers the service.
func (l List) LocateService(service, endpoint string) (string, bool) {
	for _, p := range l {
		if address, found := p.LocateService(service, endpoint); found {
			return address, true
		}
	}
	return "", false
}
