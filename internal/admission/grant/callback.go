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

// metadataAddresses are those that are not link-local: AWS's, Google's, Azure's and Alibaba's.
var metadataAddresses = []string{"fd00:ec2::254", "fd20:ce::254", "168.63.129.16", "100.100.100.200"}

func (g *Grant) compileCallback(r *Report) {
	spec := g.Spec.Callback
	if spec == nil {
		return
	}
	if spec.Port < 1 || spec.Port > math.MaxUint16 {
		r.Fail("spec.callback.port", "it must be from 1 to %d", math.MaxUint16)
	}
	if kind := g.Spec.Evidence.Kind(); spec.Address == "" && kind != api.EvidenceAWS && kind != api.EvidenceX509 {
		r.Fail("spec.callback.address", "it is required, because this evidence attests no address: write a rule such as claims.ip")
	}
	g.callback = compileRule[string](g, r, "spec.callback.address", spec.Address)
}

// CallbackPort returns where a newcomer must listen, or 0.
func (g *Grant) CallbackPort() int {
	if g.Spec.Callback == nil {
		return 0
	}
	return g.Spec.Callback.Port
}

// CallbackAddress returns the HOST:PORT at which the evidence says that the machine is.
func (g *Grant) CallbackAddress(m *evidence.Machine) (address string, err error) {
	var host string
	switch {
	case g.callback != nil:
		host, err = g.callback.Eval(m.Claims)
	case len(m.Addresses) > 0:
		host = m.Addresses[0].String()
	default:
		err = errors.New("it is not set, and the evidence attests no address")
	}
	if address = net.JoinHostPort(host, strconv.Itoa(g.CallbackPort())); err == nil {
		err = names.CheckAddress(address)
	}
	if err != nil {
		return "", g.ruleFailed("callback.address", m, err)
	}
	return address, nil
}

// MayCallBack keeps a claim from aiming the server at itself, or at a cloud's metadata service.
func (g *Grant) MayCallBack(ip netip.Addr) error {
	ip = names.Plain(ip)
	listed := slices.ContainsFunc(g.Spec.Networks, func(network netip.Prefix) bool { return network.Masked().Addr().IsLoopback() && network.Contains(ip) })
	switch {
	case slices.Contains(metadataAddresses, ip.String()):
		return evidence.Refuse("the callback does not dial %s: it is a cloud's metadata service", ip)
	case ip.IsGlobalUnicast() || listed && ip.IsLoopback():
		return nil
	case ip.IsLoopback():
		return evidence.Refuse("the callback does not dial %s: it is a loopback address, and the grant's networks do not list it", ip)
	}
	return evidence.Refuse("the callback does not dial %s: it is link-local, or not the address of one machine", ip)
}
