package console

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// maxNamesBehind limits how many of the members that delay a rotation are listed by name.
const maxNamesBehind = 30

// keysetView is a keyset and the state of its rotation.
type keysetView struct {
	Name     string        `json:"name"`
	Signer   api.Signer    `json:"signer"`
	Keypairs []api.Keypair `json:"keypairs"`
	// Next is the next step of the rotation. It is empty if no rotation is in progress.
	Next api.RotateStep `json:"next,omitempty"`
	// Progress is nil if there is no rotation, or if its progress is not known.
	Progress *progress `json:"progress,omitempty"`
}

// progress counts the members that are ready for a rotation's next step.
type progress struct {
	Ready int `json:"ready"`
	Total int `json:"total"`
	// Behind names the first members that are not ready.
	Behind []string `json:"behind"`
}

func (c *Console) keysets(ctx context.Context, _ url.Values) ([]keysetView, error) {
	members, err := c.memberCache.get(ctx)
	if err != nil {
		return nil, err
	}
	keysets, err := c.server.Keysets(ctx)
	if err != nil {
		return nil, err
	}

	views := make([]keysetView, len(keysets))
	for i, keyset := range keysets {
		views[i] = c.viewKeyset(ctx, keyset, members)
	}
	return views, nil
}

func (c *Console) viewKeyset(ctx context.Context, keyset api.Keyset, members []api.Member) keysetView {
	view := keysetView{Name: keyset.Name, Signer: keyset.Signer, Keypairs: keyset.Keypairs}
	for _, keypair := range keyset.Keypairs {
		switch keypair.State {
		case api.KeypairStaged:
			view.Next = api.RotatePromote
			if stagedAt := c.stageTimes.get(ctx, keyset.Name, keypair.ID); !stagedAt.IsZero() {
				hasSynced := func(m *api.Member) bool { return !m.SyncedAt.Before(stagedAt) }
				view.Progress = measureProgress(members, keyset.Name, hasSynced)
			}

		case api.KeypairPrevious:
			view.Next = api.RotateRetire
			hasRenewed := func(m *api.Member) bool { return !dependsOnKeypair(m, keypair.ID) }
			view.Progress = measureProgress(members, keyset.Name, hasRenewed)
		}
	}
	return view
}

// measureProgress counts only the members that have a certificate from the keyset.
func measureProgress(members []api.Member, keyset string, isReady func(*api.Member) bool) *progress {
	p := &progress{Behind: []string{}}
	for i := range members {
		m := &members[i]
		if !usesKeyset(m, keyset) {
			continue
		}

		p.Total++
		if isReady(m) {
			p.Ready++
		} else if len(p.Behind) < maxNamesBehind {
			p.Behind = append(p.Behind, m.Name)
		}
	}
	return p
}

func usesKeyset(m *api.Member, keyset string) bool {
	return slices.ContainsFunc(currentCertificates(m), func(cert api.Certificate) bool { return cert.Keyset == keyset })
}

// dependsOnKeypair reports whether the keypair signed one of the member's current certificates that has not expired.
func dependsOnKeypair(m *api.Member, keypair string) bool {
	return slices.ContainsFunc(currentCertificates(m), func(cert api.Certificate) bool {
		return cert.Keypair == keypair && time.Now().Before(cert.NotAfter)
	})
}

// stageTimeTTL is how long a stageTime is cached. It must expire, because a keypair can be removed and staged again.
const stageTimeTTL = time.Minute

// stageTimeCache finds out when keypairs were staged. Only the audit log has that time, and a search of the log is too
// expensive to repeat at every poll.
type stageTimeCache struct {
	server Server

	mu        sync.Mutex
	byKeypair map[string]stageTime
}

type stageTime struct {
	stagedAt  time.Time
	fetchedAt time.Time
}

// get returns when a keypair was staged. It returns the zero time if the audit log cannot be read or has no such entry.
func (c *stageTimeCache) get(ctx context.Context, keyset, keypair string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached, ok := c.byKeypair[keypair]; ok && time.Since(cached.fetchedAt) < stageTimeTTL {
		return cached.stagedAt
	}

	entries, err := c.server.AuditLog(ctx, api.AuditFilter{Action: string(audit.Rotate), Object: "keyset/" + keyset})
	if err != nil {
		return time.Time{}
	}

	var stagedAt time.Time
	for _, entry := range entries {
		if strings.Contains(entry.Detail, keypair) {
			stagedAt = entry.Time
		}
	}
	c.byKeypair[keypair] = stageTime{stagedAt: stagedAt, fetchedAt: time.Now()}
	return stagedAt
}
