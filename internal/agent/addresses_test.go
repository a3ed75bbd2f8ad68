package agent_test

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/must"
)

// machineAddresses gives the agent's machine IP addresses that the test can change.
func (r *rig) machineAddresses() (set func(ips ...string)) {
	var current atomic.Pointer[[]netip.Addr]
	r.config.Machine.Addresses = func() []netip.Addr { return *current.Load() }
	return func(ips ...string) {
		var parsed []netip.Addr
		for _, ip := range ips {
			parsed = append(parsed, netip.MustParseAddr(ip))
		}
		current.Store(&parsed)
	}
}

func (r *rig) certifiedAddresses() string { return fmt.Sprint(r.cert("kubelet-server").IPAddresses) }

func TestServingCertificateFollowsANewAddressWithin15Seconds(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		setAddresses := r.machineAddresses()
		setAddresses("10.0.0.1")
		r.startService()
		must.Equal(t, "at first", r.certifiedAddresses(), "[10.0.0.1]")

		setAddresses("10.0.0.2")
		elapse(15 * time.Second)
		must.Equal(t, "after the change", r.certifiedAddresses(), "[10.0.0.2]")
	}, "networks: [10.0.0.0/8]")
}

// A sync with the old address has failed, and the agent must repeat it unchanged before it can send a new one.
func TestServingCertificateFollowsAnAddressThatChangedDuringAnOutage(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		setAddresses := r.machineAddresses()
		setAddresses("10.0.0.1")
		r.startService()

		r.setUnreachable(true)
		elapse(2 * api.SyncEvery)

		r.setUnreachable(false)
		setAddresses("10.0.0.2")
		elapse(15 * time.Second)
		must.Equal(t, "after the change", r.certifiedAddresses(), "[10.0.0.2]")
	}, "networks: [10.0.0.0/8]")
}

func TestAgentSavesOnlyValidRelays(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.tamper = func(response *api.SyncResponse) { response.Relays = []string{"no port", "relay.example:7443"} }
		must.Get(r.runOnce())
		must.Equal(t, "relays", fmt.Sprint(must.Get(state.Dir(r.dir).Load()).Relays), "[relay.example:7443]")
	})
}
