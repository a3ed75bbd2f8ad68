package roster

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// secondLook is well within the time that the API server waits.
const secondLook = 200 * time.Millisecond

// Gate says which credentials the API server must refuse. It answers from a
// copy in memory, which follows the store.
type Gate struct {
	ledger *ledger.Ledger
	now    func() time.Time
	// current is closed once the copy is whole.
	current chan struct{}

	mu    sync.RWMutex
	names map[string]guard
	// refused has the name of each certificate in a guard's list of that name.
	refused map[string]string
}

// guard is the part of a name's record that the gate needs.
type guard struct {
	// guarded is false for a name that was released, or that no admitted node has had.
	guarded bool
	state   api.State
	// byName is set while the name is a k3s or control-plane member's, whose certificates muster never sees.
	byName bool
	// renewsItself is set for the latter, which asks the cluster for them.
	renewsItself bool
	// amnesty is until when the record may lack some of the member's certificates.
	amnesty time.Time
	// accepted are the fingerprints that may bear the node's name, and refused
	// those that must not pass under another identity.
	accepted, refused []string
	// former are those of earlier members, for which neither byName nor amnesty counts.
	former []string
}

// NewGate returns a gate whose copy [Access.Follow] keeps. It must come before that.
func (a *Access) NewGate() *Gate {
	a.gate = &Gate{ledger: a.roster.Ledger, now: a.roster.Now, current: a.current, names: map[string]guard{}, refused: map[string]string{}}
	return a.gate
}

func guardOf(m *member) guard {
	if m == nil {
		return guard{}
	}
	g := guard{
		guarded: m.guardsNode(), state: m.State,
		accepted: fingerprints(m.Certificates), refused: fingerprints(m.Past.Refused),
		former: fingerprints(m.Past.Former),
	}
	g.renewsItself = m.Role == api.RoleControlPlane
	g.byName = (m.Output == api.OutputK3s || g.renewsItself) && m.Admitted && m.counts()
	if g.amnesty = m.Amnesty.Until; m.State == api.StateRevoked {
		g.amnesty, g.accepted, g.refused = time.Time{}, nil, append(g.refused, fingerprints(m.toRefuse())...)
	}
	return g
}

// lets reports whether a certificate may bear the node's name.
func (g guard) lets(fingerprint string, now time.Time) bool {
	if !g.guarded || slices.Contains(g.accepted, fingerprint) {
		return true
	}
	return (g.byName || now.Before(g.amnesty)) && !slices.Contains(g.former, fingerprint)
}

func (g guard) refuses(fingerprint string, now time.Time) bool {
	return !g.lets(fingerprint, now) || slices.Contains(g.refused, fingerprint)
}

func (g *Gate) update(name string, m *member) {
	next := guardOf(m)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, fingerprint := range g.names[name].refused {
		delete(g.refused, fingerprint)
	}
	if g.names[name] = next; m == nil {
		delete(g.names, name)
	}
	for _, fingerprint := range next.refused {
		g.refused[fingerprint] = name
	}
}

// Judge returns why a user with the given certificate must be refused, or "",
// and whether the user is the node of a name whose certificates are muster's to issue.
func (g *Gate) Judge(ctx context.Context, user, fingerprint string) (refusal string, isMember bool, err error) {
	name, isNode := strings.CutPrefix(user, api.NodeUserPrefix)
	if isNode && !isClosed(g.current) {
		// Reading 100,000 records takes seconds, and this one is all that a node needs.
		err := g.ledger.View(ctx, func(tx *ledger.Tx) error {
			m := members.Get(tx, name)
			refusal, isMember = guardOf(m).judge(name, fingerprint, g.now())
			return nil
		})
		return refusal, isMember, err
	}
	select {
	case <-g.current:
	case <-ctx.Done():
		return "", false, ctx.Err()
	}
	g.mu.RLock()
	guard := g.names[name]
	owner, refused := g.refused[fingerprint]
	g.mu.RUnlock()
	switch {
	case refused:
		return revokedCertificate(owner), true, nil
	case !isNode:
		return "", false, nil
	case !guard.lets(fingerprint, g.now()) && guard.state != api.StateRevoked:
		// A certificate that was issued an instant ago may not be in the copy yet.
		// If the store cannot say so in time, the refusal stands: a late answer
		// would count as none.
		ctx, cancel := context.WithTimeout(ctx, secondLook)
		defer cancel()
		_ = g.ledger.View(ctx, func(tx *ledger.Tx) error {
			if m := members.Get(tx, name); tx.Err() == nil {
				guard = guardOf(m)
			}
			return nil
		})
	}
	refusal, isMember = guard.judge(name, fingerprint, g.now())
	return refusal, isMember, nil
}

// judge is [Gate.Judge] for the node of the guard's name.
func (g guard) judge(name, fingerprint string, now time.Time) (refusal string, isMember bool) {
	switch {
	case slices.Contains(g.refused, fingerprint):
		return revokedCertificate(name), true
	case g.lets(fingerprint, now):
		return "", g.guarded && !g.renewsItself
	case g.state == api.StateRevoked:
		return "member " + name + " is revoked", true
	case fingerprint == "":
		return "node " + name + " must use a certificate from muster, and the API server named none: it does from Kubernetes 1.32 on", true
	}
	return "muster did not issue this certificate to the present member " + name, true
}

func revokedCertificate(member string) string {
	return "this certificate was issued to member " + member + ", and is revoked"
}
