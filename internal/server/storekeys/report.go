package storekeys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/datakey"
)

const (
	// scanLimit is how long `muster doctor` spends on reading records.
	scanLimit = 10 * time.Second
	scanPage  = 500
)

// AddStatus implements [part.Part].
func (m *Manager) AddStatus(_ context.Context, status *api.Status) {
	status.Store = m.describe()
	if refused := status.Store.Refused; len(refused) > 0 {
		status.Warnings = append(status.Warnings, refusedError(refused).Error())
	}
}

// ReportGauges implements [part.Part].
func (m *Manager) ReportGauges(_ context.Context, report metrics.Report) {
	report("store_authenticated", "Whether the server refuses every record that no server wrote.",
		metrics.Bit(m.dir.DataKey.Status().Authenticated()))
	report("store_refused_records", "Records that the server has found to be forged, changed or moved.",
		float64(len(m.dir.Store.RefusedKeys())))
}

// Examine implements [part.Part].
func (m *Manager) Examine(ctx context.Context, exam *part.Exam) {
	m.examineRecords(ctx, exam.Server)
	m.examineLock(ctx, exam.Server)
}

func (m *Manager) examineRecords(ctx context.Context, found *findings.List) {
	const name = "records"

	status := m.describe()
	if status.Format == datakey.PlainFormat {
		found.Warn(name, "the store has format 1, so whoever can write to it is an administrator",
			"when every server runs this version, run `muster store upgrade`")
		return
	}
	if status.Rewriting != "" {
		found.Warn(name, fmt.Sprintf("the records are still being rewritten for the %s", status.Rewriting),
			"wait; if this lasts, see the log of the server that `muster status` shows as the leader")
		return
	}

	count, complete, err := m.scan(ctx)
	refused := m.dir.Store.RefusedKeys()
	switch {
	case len(refused) > 0:
		found.Fail(name, refusedError(refused), datadir.ForgeryFix)
	case err != nil:
		found.Fail(name, err, "see the server's log")
	case complete:
		found.Pass(name, "all %d records are authentic", count)
	default:
		found.Pass(name, "the first %d records are authentic, and there was no time to read the others", count)
	}
}

// scan reads records for up to scanLimit, so that the store finds the ones that are not authentic.
func (m *Manager) scan(ctx context.Context) (count int, complete bool, err error) {
	if err := m.dir.Store.RecheckRefused(ctx); err != nil {
		return 0, false, err
	}

	deadline := time.Now().Add(scanLimit)
	for after := ""; time.Now().Before(deadline); {
		page, err := m.dir.Store.List(ctx, "", after, scanPage)
		count += len(page)
		if err != nil || len(page) < scanPage {
			return count, err == nil, err
		}
		after = page[len(page)-1].Key
	}
	return count, false, nil
}

// examineLock checks that the server could open the store after a restart.
func (m *Manager) examineLock(ctx context.Context, found *findings.List) {
	const name = "data key"

	if err := m.dir.DataKey.CheckLock(ctx, m.dir.KeyLock); err != nil {
		found.Fail(name, m.explainOwnLock(err, ", or the server cannot start again"), "")
		return
	}
	if path := m.dir.LeftoverToken(); path != "" {
		found.Warn(name, "the seal key opens the store, but the token in "+path+" is still there",
			"keep the token elsewhere for earlier backups, remove the file and --token-file, "+
				"and run `muster rotate data-key`")
		return
	}

	opener := "the token in " + m.dir.TokenPath()
	if m.dir.SealKey != nil {
		opener = "the seal key"
	}
	found.Pass(name, "%s unwraps data key %s", opener, m.describe().DataKey)
}

func refusedError(keys []string) error {
	quoted := make([]string, len(keys))
	for i, key := range keys {
		quoted[i] = fmt.Sprintf("%.100q", key)
	}
	return errors.New("these records are refused, because no muster server wrote them: " + display.ShortList(quoted))
}
