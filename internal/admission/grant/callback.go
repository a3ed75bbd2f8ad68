package grant

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const defaultCallbackPort = 3987

func (g *Grant) compileCallback(r *Report) {
	spec := g.Spec.Callback
	if spec == nil {
		return
	}

	if spec.Port < 1 || spec.Port > math.MaxUint16 {
		r.Fail("spec.callback.port", "it must be from 1 to %d", math.MaxUint16)
	}
	if spec.Address == "" && !attestsAddresses(g.Spec.Evidence.Kind()) {
		r.Fail("spec.callback.address",
			"it is required, because this evidence attests no address: write a rule such as claims.ip")
	}
	g.callbackHost = compileRule[string](g, r, "spec.callback.address", spec.Address)
}

// attestsAddresses reports whether a kind of evidence can set [evidence.Machine.Addresses].
func attestsAddresses(kind api.EvidenceKind) bool {
	return kind == api.EvidenceAWS || kind == api.EvidenceX509
}

// CallbackPort returns the port on which a joining agent must listen, or 0 if the grant has no callback.
func (g *Grant) CallbackPort() int {
	if g.Spec.Callback == nil {
		return 0
	}
	return g.Spec.Callback.Port
}

// CallbackAddress returns the HOST:PORT that the server must call back. The host comes from the grant's rule. Without
// a rule, the host is the first address that the evidence attests.
func (g *Grant) CallbackAddress(m *evidence.Machine) (string, error) {
	var host string
	var err error
	switch {
	case g.callbackHost != nil:
		host, err = g.callbackHost.Eval(m.Claims)
	case len(m.Addresses) > 0:
		host = m.Addresses[0].String()
	default:
		err = errors.New("the rule is not set, and the evidence attests no address")
	}
	if err != nil {
		return "", g.ruleFailed("callback.address", m, err)
	}

	address := net.JoinHostPort(host, strconv.Itoa(g.CallbackPort()))
	if err := names.CheckAddress(address); err != nil {
		return "", g.ruleFailed("callback.address", m, err)
	}
	return address, nil
}

// MayCallBack returns a refusal if the server must not dial an address for a callback. The address comes from a claim,
// and a claim must not direct the server to itself or to a cloud's metadata service.
func (g *Grant) MayCallBack(ip netip.Addr) error {
	ip = names.CanonicalIP(ip)
	// A loopback address needs a loopback network in the grant. A wider network, such as 0.0.0.0/0, is not enough.
	isLoopbackNetworkOfIP := func(network netip.Prefix) bool {
		return network.Masked().Addr().IsLoopback() && network.Contains(ip)
	}

	var reason string
	switch {
	case names.IsMetadataService(ip):
		reason = "it is a cloud's metadata service"
	case ip.IsGlobalUnicast():
		return nil
	case !ip.IsLoopback():
		reason = "it is link-local, or not the address of one machine"
	case slices.ContainsFunc(g.Spec.Networks, isLoopbackNetworkOfIP):
		return nil
	default:
		reason = "it is a loopback address, and the grant's networks do not list it"
	}
	return evidence.Refuse("the callback does not dial %s: %s", ip, reason)
}
