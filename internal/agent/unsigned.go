package agent

import (
	"errors"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// unsignedProfiles remembers the profiles that the server could not sign during one call of converge. A sync gets all
// its certificates or none, so the agent orders the other certificates again without those profiles.
type unsignedProfiles struct {
	names []string
	// err is the server's error for the first of them.
	err error
}

// add records the result of postponableProfile. It reports false if the request must be repeated unchanged.
func (u *unsignedProfiles) add(name string, failure error) bool {
	if name == "" {
		return false
	}
	u.names = append(u.names, name)
	if u.err == nil {
		u.err = failure
	}
	return true
}

func (u *unsignedProfiles) removeFrom(profiles []api.Profile) []api.Profile {
	return slices.DeleteFunc(profiles, func(p api.Profile) bool { return slices.Contains(u.names, p.Name) })
}

// postponableProfile returns the profile that could not be signed, if a sync is of use without it.
func (s *syncer) postponableProfile(failure error) string {
	refusal, isRefusal := errors.AsType[*api.Error](failure)
	if !isRefusal || !refusal.Code.Temporary() {
		return ""
	}

	// A member whose certificate is still valid keeps working while the server's signer is down, and must keep getting
	// secrets and new CAs. A request that the cluster signs is repeated instead, because it is waiting in the cluster.
	held, isHeld := s.state.Holding(refusal.Profile)
	if isHeld && !held.Profile.ClusterSigns && s.clock.now().Before(held.Certificate.NotAfter) {
		return refusal.Profile
	}
	if refusal.Profile == api.ProfileKubelet || len(s.state.Plan.Profiles) < 2 {
		return ""
	}
	return refusal.Profile
}
