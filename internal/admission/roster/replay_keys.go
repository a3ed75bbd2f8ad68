package roster

import (
	"regexp"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// These steps of a [Replay] are for the rotation of a member's key. See keyrotation.go.

var oldKeyDetail = regexp.MustCompile(`, old key ([0-9a-f]{64})`)

// rotatable returns the member that an entry about a key names, or nil if the entry no longer applies.
func (p *Replay) rotatable(tx *ledger.Tx, name string, e audit.Entry) (m *records.Member, isLater bool) {
	m, isLater = p.current(tx, name)
	if m.ID != parseMemberID(e.Detail) || !m.IsInService() || p.isAbandoned(e) {
		return nil, false
	}
	return m, isLater
}

func (p *Replay) requestKeyRotation(tx *ledger.Tx, name string, e audit.Entry) (string, error) {
	m, isLater := p.rotatable(tx, name, e)
	if m == nil || isLater || m.Key != parseLastKey(e.Detail) || m.KeyRotation.IsRequested() {
		return "", nil
	}
	return "asked for a new key", p.registry.requestKeyRotation(tx, m, audit.ActorOffline)
}

// rotateKey bars the old key. It also gives the member the new key, without which the machine could not sync.
func (p *Replay) rotateKey(tx *ledger.Tx, name string, e audit.Entry) (string, error) {
	m, isLater := p.rotatable(tx, name, e)
	key := parseLastKey(e.Detail)
	// The store also knows the new key if the clocks have ordered the next rotation before this one.
	if m == nil || m.Key == key || records.KnowsKey(tx, key) {
		return "", nil
	}

	if isLater {
		// The mark names the member, so that its agent is told to join again, and not that it was replaced.
		p.later[name] = m.WithRotatedKey(key, "", e.Time)
		markKeyRotated(tx, p.later[name], m.Key)
		return "", nil
	}
	rotated, err := p.registry.rotateKey(tx, m, key, "", audit.ActorOffline)
	if err != nil {
		return "", err
	}
	// The entry's old key is not the stored key if this rotation is ordered too early.
	if old := oldKeyDetail.FindStringSubmatch(e.Detail); old != nil {
		markKeyRotated(tx, rotated, api.KeyID(old[1]))
	}
	return "replaced its key with " + key.Short(), nil
}

func (p *Replay) confirmKey(tx *ledger.Tx, name string, e audit.Entry) (string, error) {
	m, isLater := p.rotatable(tx, name, e)
	if m == nil || isLater || m.Key != parseLastKey(e.Detail) {
		return "", nil
	}
	return "confirmed its key", p.registry.confirmKey(tx, m, audit.ActorOffline)
}

// finishRenewedRotation has the retired certificates refused, once each of them has a successor. A server waits for the
// agent's report instead, but the audit log does not have that report.
func finishRenewedRotation(m *records.Member, e audit.Entry) {
	isRetired := func(cert records.Certificate) bool {
		return slices.ContainsFunc(m.KeyRotation.Retired, func(retired records.RetiredCertificate) bool {
			return retired.Fingerprint == cert.Fingerprint
		})
	}
	if m.KeyRotation.Renewing && !slices.ContainsFunc(m.LatestCertificates(), isRetired) {
		m.FinishKeyRotation(e.Time)
	}
}
