package console

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

const namedBehind = 30

type keyset struct {
	Name     string        `json:"name"`
	Signer   api.Signer    `json:"signer"`
	Keypairs []api.Keypair `json:"keypairs"`
	// Next is the step that a rotation under way comes to next.
	Next api.RotateStep `json:"next,omitempty"`
	// Progress is missing if it cannot be told.
	Progress *progress `json:"progress,omitempty"`
}

// progress counts the members that are ready for a rotation's next step.
type progress struct {
	Ready int `json:"ready"`
	Total int `json:"total"`
	// Behind names the first few of the others.
	Behind []string `json:"behind"`
}

func (c *Console) keysets(ctx context.Context, _ url.Values) ([]keyset, error) {
	members, err := c.fleet.members(ctx)
	if err != nil {
		return nil, err
	}
	all, err := c.server.Keysets(ctx)
	shown := make([]keyset, len(all))
	for i, k := range all {
		s := &shown[i]
		s.Name, s.Signer, s.Keypairs = k.Name, k.Signer, k.Keypairs
		for _, keypair := range k.Keypairs {
			switch keypair.State {
			case api.KeypairStaged:
				s.Next = api.RotatePromote
				if staged := c.stagedAt(ctx, k.Name, keypair.ID); !staged.IsZero() {
					s.Progress = measure(members, k.Name, func(m *api.Member) bool { return !m.SyncedAt.Before(staged) })
				}
			case api.KeypairPrevious:
				s.Next = api.RotateRetire
				s.Progress = measure(members, k.Name, func(m *api.Member) bool {
					return !slices.ContainsFunc(inUse(m), func(cert api.Certificate) bool {
						return cert.Keypair == keypair.ID && time.Now().Before(cert.NotAfter)
					})
				})
			}
		}
	}
	return shown, err
}

// measure looks at the members that have a certificate of the keyset.
func measure(members []api.Member, keyset string, ready func(*api.Member) bool) *progress {
	p := &progress{Behind: []string{}}
	for i := range members {
		m := &members[i]
		if !slices.ContainsFunc(inUse(m), func(cert api.Certificate) bool { return cert.Keyset == keyset }) {
			continue
		}
		if p.Total++; ready(m) {
			p.Ready++
		} else if len(p.Behind) < namedBehind {
			p.Behind = append(p.Behind, m.Name)
		}
	}
	return p
}

// stagedAt returns when a keypair was staged, or zero if the audit log does
// not say. Searching that is costly, so the answer is kept for a while: not for
// ever, since a keypair can be dropped and staged again.
func (c *Console) stagedAt(ctx context.Context, keyset, keypair string) (at time.Time) {
	c.staging.Lock()
	defer c.staging.Unlock()
	if known, ok := c.staged[keypair]; ok && time.Since(known.askedAt) < time.Minute {
		return known.at
	}
	entries, err := c.server.AuditLog(ctx, api.AuditFilter{Action: string(audit.Rotate), Object: "keyset/" + keyset})
	if err != nil {
		return at
	}
	for _, entry := range entries {
		if strings.Contains(entry.Detail, keypair) {
			at = entry.Time
		}
	}
	c.staged[keypair] = staging{at: at, askedAt: time.Now()}
	return at
}

type staging struct{ at, askedAt time.Time }
