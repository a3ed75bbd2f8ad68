package agent

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"hash/crc32"
	"math"
	"time"

	"github.com/muster-k8s/muster/api"
)

// A running agent renews a certificate between these two fractions of its lifetime. The range spreads out the renewals
// of machines that joined together. Its upper end leaves time to finish by 60%.
const (
	earliestRenewal = 0.50
	latestRenewal   = 0.58
)

// RenewAt returns when a running agent renews a certificate, by the server's clock. The point in the range depends only
// on the time of issue. So it is the same after a restart, and certificates that were issued together renew together.
func RenewAt(cert api.Certificate) time.Time {
	hash := crc32.ChecksumIEEE([]byte(cert.IssuedAt.UTC().Format(time.RFC3339Nano)))
	spread := float64(hash) / math.MaxUint32
	return atFractionOfLifetime(cert, earliestRenewal+spread*(latestRenewal-earliestRenewal))
}

func atFractionOfLifetime(cert api.Certificate, fraction float64) time.Time {
	lifetime := cert.NotAfter.Sub(cert.IssuedAt)
	return cert.IssuedAt.Add(time.Duration(fraction * float64(lifetime)))
}

// renewalPolicy decides which certificates must be ordered, and when.
type renewalPolicy struct {
	once  bool
	state *savedState
	clock *serverClock
	files *fileWriter
}

// dueProfiles returns the profiles in the plan that need a new certificate now.
func (p *renewalPolicy) dueProfiles() []api.Profile {
	var due []api.Profile
	for _, profile := range p.state.Plan.Profiles {
		if p.isDue(profile) {
			due = append(due, profile)
		}
	}
	return due
}

func (p *renewalPolicy) isDue(profile api.Profile) bool {
	held, ok := p.state.Holding(profile.Name)
	if !ok || held.Retired {
		return true
	}

	// A change of the signing keypair also counts as a change of the profile.
	profileChanged := !sameProfile(held.Profile, profile)
	fileDamaged := p.files.intactCredential(held) == ""
	oldEnough := !p.clock.now().Before(p.renewAt(held.Certificate))
	return profileChanged || fileDamaged || oldEnough || p.isFromTheFuture(held.Certificate)
}

// isFromTheFuture reports whether a certificate was issued while the server's clock was ahead, and so is not valid yet.
// Both clocks must agree on that. Otherwise a server whose clock is behind would replace a good certificate with one
// that has already expired.
func (p *renewalPolicy) isFromTheFuture(cert api.Certificate) bool {
	return cert.IssuedAt.Sub(p.clock.now()) > maxSkew && cert.IssuedAt.Sub(p.clock.local()) > maxSkew
}

// renewAt returns when this agent renews a certificate. An agent that runs once cannot wait for a later point in the
// range, so it renews from the start of the range.
func (p *renewalPolicy) renewAt(cert api.Certificate) time.Time {
	if p.once {
		return atFractionOfLifetime(cert, earliestRenewal)
	}
	return RenewAt(cert)
}

// hasUsableCredentials reports whether the machine can work with what the output holds. A node needs only the kubelet's
// credential. A member without a kubelet needs all of its credentials.
//
// It reads the files and not the state, because after a crash the files may be newer. A certificate counts as expired
// only if both clocks say so, because the machine's clock may have been corrected since the skew was measured.
func (p *renewalPolicy) hasUsableCredentials() bool {
	needed := p.state.Plan.Profiles
	if kubelet, ok := p.state.Plan.Profile(api.ProfileKubelet); ok {
		needed = []api.Profile{kubelet}
	}

	for _, profile := range needed {
		credential := []byte(p.files.output.Credential(profile.Name))
		pair, err := tls.X509KeyPair(credential, credential)
		if err != nil {
			return false
		}
		if expiry := pair.Leaf.NotAfter; p.clock.local().After(expiry) && p.clock.now().After(expiry) {
			return false
		}
	}
	return true
}

// sameProfile compares profiles as JSON, which is how they are saved.
func sameProfile(a, b api.Profile) bool {
	aJSON, aErr := json.Marshal(a)
	bJSON, bErr := json.Marshal(b)
	return aErr == nil && bErr == nil && bytes.Equal(aJSON, bJSON)
}
