// Package health reports on a running server in three forms: `muster status`, `muster doctor`, and the metrics with the
// readiness probe.
//
// The [Monitor] itself covers what every server has: the store, the CAs and the members. Each optional part adds its
// own status, checks and gauges.
package health

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/server/ha"
	"github.com/muster-k8s/muster/internal/server/part"
)

// firstPage selects as many grants or keysets as a report looks at.
var firstPage = records.Page{Limit: 1000}

// Store is the server's store.
type Store interface {
	// CheckStore returns an error unless the store can be read.
	CheckStore(context.Context) error
	// CheckWritable returns an error if the store is full, or has refused the latest write. It writes nothing.
	CheckWritable() error
	// Explain adds the fix to an error of the store, as the hint of an [api.Error], if it knows a fix.
	Explain(error) error
	// StoreName says where the store is.
	StoreName() string
}

// Monitor gathers the reports.
type Monitor struct {
	// Self has the fields of the status that never change.
	Self      api.Status
	Store     Store
	Admission *admission.Services
	Group     ha.Group
	// ClientCAs are the CAs in --kube-client-ca.
	ClientCAs []*x509.Certificate
	// Parts stands for all optional parts.
	Parts part.Part
	Now   func() time.Time
}

// Status answers `muster status`.
func (m *Monitor) Status(ctx context.Context) (api.Status, error) {
	status := m.Self
	status.Time = m.Now().UTC()
	m.Parts.AddStatus(ctx, &status)
	if err := m.addServers(ctx, &status); err != nil {
		return status, err
	}
	if err := m.checkWritable(); err != nil {
		status.Warnings = append(status.Warnings, err.Error())
	}
	err := m.addFleetStatus(ctx, &status)
	return status, err
}
