package view

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// recheckTimeout limits how long a refusal waits for the store. It is well below the API server's own timeout.
const recheckTimeout = 200 * time.Millisecond

// Certificates says which client certificates the API server must refuse. It is safe for concurrent use.
type Certificates struct {
	ledger *ledger.Ledger
	now    func() time.Time
	// loaded is closed once the copy has every record.
	loaded <-chan struct{}

	mu     sync.RWMutex
	guards map[string]authz.NodeGuard // by name
	// refused leads from each fingerprint that a guard lists to the name of that guard.
	refused map[string]string
}

// TrackCertificates adds the members' certificates to the copy. It must be called before [Access.Follow].
func (a *Access) TrackCertificates() *Certificates {
	a.certificates = &Certificates{
		ledger:  a.config.Ledger,
		now:     a.config.Now,
		loaded:  a.loaded,
		guards:  map[string]authz.NodeGuard{},
		refused: map[string]string{},
	}
	return a.certificates
}

func (c *Certificates) update(name string, m *records.Member) {
	guard := authz.NodeGuardOf(m)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, fingerprint := range c.guards[name].Listed() {
		delete(c.refused, fingerprint)
	}
	if m == nil {
		delete(c.guards, name)
		return
	}

	c.guards[name] = guard
	for _, fingerprint := range guard.Listed() {
		c.refused[fingerprint] = name
	}
}

// Judge returns why a user with the given certificate must be refused, or "" if there is no reason. isMember is whether
// the user is a node whose certificates muster issues.
func (c *Certificates) Judge(ctx context.Context, user, fingerprint string) (refusal string, isMember bool, err error) {
	name, isNode := strings.CutPrefix(user, api.NodeUserPrefix)
	if isNode && !isClosed(c.loaded) {
		// Loading 100,000 records takes seconds, and the decision about a node needs only that node's record.
		guard, err := c.readGuard(ctx, name)
		refusal, isMember = guard.Judge(name, fingerprint, c.now())
		return refusal, isMember, err
	}

	select {
	case <-c.loaded:
	case <-ctx.Done():
		return "", false, ctx.Err()
	}

	c.mu.RLock()
	guard := c.guards[name]
	owner, isListed := c.refused[fingerprint]
	isRefused := isListed && c.guards[owner].Refuses(fingerprint, c.now())
	c.mu.RUnlock()

	switch {
	case isRefused:
		return authz.RevokedCertificate(owner), true, nil
	case !isNode:
		return "", false, nil
	case !guard.Allows(fingerprint, c.now()) && !guard.Revoked:
		// A certificate that was issued a moment ago may not be in the copy yet. If the store does not answer in time,
		// the certificate is refused, because the API server would treat a late answer as no answer.
		ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
		defer cancel()
		if stored, err := c.readGuard(ctx, name); err == nil {
			guard = stored
		}
	}
	refusal, isMember = guard.Judge(name, fingerprint, c.now())
	return refusal, isMember, nil
}

func (c *Certificates) readGuard(ctx context.Context, name string) (authz.NodeGuard, error) {
	var guard authz.NodeGuard
	err := c.ledger.View(ctx, func(tx *ledger.Tx) error {
		guard = authz.NodeGuardOf(records.Members.Get(tx, name))
		return nil
	})
	return guard, err
}
