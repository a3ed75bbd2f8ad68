package authz

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
)

// NodeGuard says which client certificates the API server may accept for one name. The zero value accepts all.
type NodeGuard struct {
	// Refused has the fingerprints that must be refused under any identity, including shared ones such as kube-proxy.
	Refused []string
	// Retired has the certificates that a rotation of the member's key has replaced. Each must be refused in the same
	// way, from its own time on.
	Retired []records.RetiredCertificate
	// Revoked is whether the name's member is revoked.
	Revoked bool

	// guarded is false for a name that was released, or that no admitted node has had.
	guarded bool
	// accepted has the fingerprints of the present member's certificates.
	accepted []string
	// acceptsUnlisted is set for a k3s or control-plane member, whose certificates muster never sees.
	acceptsUnlisted bool
	// renewsItself is set for a control-plane member, which asks the cluster for its certificates.
	renewsItself bool
	// graceUntil is the time until which the record may lack some of the member's certificates, after a restore.
	graceUntil time.Time
	// former has the fingerprints of earlier members. Neither acceptsUnlisted nor graceUntil applies to them.
	former []string
}

// NodeGuardOf returns the guard for a name's record, which may be nil.
func NodeGuardOf(m *records.Member) NodeGuard {
	if m == nil {
		return NodeGuard{}
	}

	g := NodeGuard{
		Refused:      records.Fingerprints(m.Past.Refused),
		Retired:      m.KeyRotation.Retired,
		Revoked:      m.State == api.StateRevoked,
		guarded:      m.GuardsNode(),
		renewsItself: m.Role == api.RoleControlPlane,
		former:       records.Fingerprints(m.Past.Former),
	}
	if g.Revoked {
		g.Refused = append(g.Refused, records.Fingerprints(m.CertificatesToRefuse())...)
		return g
	}

	g.accepted = records.Fingerprints(m.Certificates)
	g.acceptsUnlisted = (m.Output == api.OutputK3s || g.renewsItself) && m.IsInService()
	g.graceUntil = m.Grace.Until
	return g
}

// Refuses reports whether a certificate must be refused under any identity.
func (g NodeGuard) Refuses(fingerprint string, now time.Time) bool {
	isDue := func(c records.RetiredCertificate) bool {
		return c.Fingerprint == fingerprint && !c.RefuseAt.IsZero() && !now.Before(c.RefuseAt)
	}
	return slices.Contains(g.Refused, fingerprint) || slices.ContainsFunc(g.Retired, isDue)
}

// Listed returns every fingerprint that [NodeGuard.Refuses] may refuse, now or later.
func (g NodeGuard) Listed() []string {
	listed := slices.Clone(g.Refused)
	for _, cert := range g.Retired {
		listed = append(listed, cert.Fingerprint)
	}
	return listed
}

// Allows reports whether a certificate may identify the node. It does not consider [NodeGuard.Refuses].
func (g NodeGuard) Allows(fingerprint string, now time.Time) bool {
	if !g.guarded || slices.Contains(g.accepted, fingerprint) {
		return true
	}
	return (g.acceptsUnlisted || now.Before(g.graceUntil)) && !slices.Contains(g.former, fingerprint)
}

// Judge returns why the named node must not use the certificate, or "" if it may. isMember is whether muster issues
// the node's certificates.
func (g NodeGuard) Judge(name, fingerprint string, now time.Time) (refusal string, isMember bool) {
	switch {
	case g.Refuses(fingerprint, now):
		return RevokedCertificate(name), true
	case g.Allows(fingerprint, now):
		return "", g.guarded && !g.renewsItself
	case g.Revoked:
		return "member " + name + " is revoked", true
	case fingerprint == "":
		return "node " + name + " must use a certificate from muster, but the API server named no certificate: " +
			"the request uses impersonation or a token, or Kubernetes is older than 1.32", true
	}
	return "muster did not issue this certificate to the current member " + name, true
}

// RevokedCertificate returns the reason for refusing a certificate that [NodeGuard.Refuses].
func RevokedCertificate(member string) string {
	return "this certificate was issued to member " + member + ", and is revoked"
}
