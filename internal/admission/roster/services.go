package roster

import (
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/muster-k8s/muster/api"
)

// planAPIServers tells a machine that reaches the API server over its link at
// which addresses to stand in for it, and has its kubeconfigs name one of them.
func (r *Roster) planAPIServers(p *plan) {
	if p.Services = p.grant.Spec.Services; !slices.Contains(p.Services, api.ServiceAPIServer) || p.Role == api.RoleCluster {
		return
	}
	if r.Cluster != nil {
		p.APIServers = slices.Clone(r.Cluster.APIServers())
	}
	switch named, ok := addressIn(p.Node.APIServer); {
	case ok && !slices.Contains(p.APIServers, named):
		p.APIServers = append(p.APIServers, named)
	case ok:
	case len(p.APIServers) > 0:
		p.Node.APIServer = "https://" + p.APIServers[0].String()
	default:
		p.warn("the API server is not carried over the link, because the muster server knows no address of it: give it --kubeconfig")
	}
}

// addressIn returns a URL's address, if it has one that another machine could have.
func addressIn(rawURL string) (netip.AddrPort, bool) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return netip.AddrPort{}, false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil {
		port = 443
	}
	return netip.AddrPortFrom(ip, uint16(port)), ip.IsGlobalUnicast()
}
