package roster

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// minClusterTTL is the least expirationSeconds that the CSR API takes.
	minClusterTTL = api.Duration(10 * time.Minute)
	// maxIPs limits a serving certificate's IP addresses.
	maxIPs = 32
)

// plan is a member's plan, with what it was made from.
type plan struct {
	api.Plan
	grant   *liveGrant
	keysets map[string]*keyset.Keyset
	ips     []netip.Addr
}

func checkAddresses(reported []netip.Addr) error {
	if len(reported) > api.MaxAddresses {
		return api.Errorf(api.CodeInvalid, "the request has %d addresses, and the limit is %d", len(reported), api.MaxAddresses)
	}
	return nil
}

// plan works out what the member is to hold, given the addresses that it reports.
func (r *Roster) plan(tx *ledger.Tx, m *member, reported []netip.Addr) (*plan, error) {
	g, err := r.grant(tx, m.Grant)
	if err != nil {
		return nil, err
	}
	reserved, err := r.reserved(tx.Context())
	if err != nil {
		return nil, err
	}
	p := &plan{grant: g, keysets: map[string]*keyset.Keyset{}}
	if p.keysets[api.KeysetKubernetes], err = r.Keysets.Get(tx, api.KeysetKubernetes); err != nil {
		return nil, err
	}
	p.Role, p.Node.APIServer, p.MaxOffline = m.Role, r.APIServer, g.Spec.MaxOffline
	if r.Cluster != nil && m.Role != api.RoleCluster {
		p.Node.KubeletConfig = r.Cluster.KubeletConfig()
	}
	if g.Spec.Output == api.OutputK3s {
		p.Node.Output, p.Node.ServerCA = g.Spec.Output, r.ServerCA
	}
	if r.planAPIServers(p); p.Node.APIServer == "" {
		p.warn("the kubeconfigs name no API server, because the muster server has neither --kubeconfig nor --kube-server")
	}
	if p.Node.NodeSettings, err = g.NodeSettings(m.Claims); err != nil {
		if m.History.Counter == 0 {
			return nil, err
		}
		// A grant that changed under a working node must not stop its renewals.
		p.Node.NodeSettings = m.Node.Applied
		p.warn("the Node keeps its settings, because %v", err)
	}
	if m.isControlPlane() && r.Cluster != nil {
		reserved = reserved.Except(m.Name, func(ip netip.Addr) bool { return slices.Contains(r.Cluster.NodesAt(ip), m.Name) })
	}
	r.planAddresses(p, m, reported, reserved)

	p.Agent, p.Profiles = m.Agent, g.Profiles(m.Name, m.Agent)
	for i := range p.Profiles {
		if err := r.completeProfile(tx, p, &p.Profiles[i], reserved); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (r *Roster) completeProfile(tx *ledger.Tx, p *plan, profile *api.Profile, reserved names.Reserved) error {
	k, err := r.Keysets.Get(tx, profile.Keyset)
	if err != nil {
		return err
	}
	p.keysets[k.Name], profile.Keypair = k, k.Signing().ID()
	for _, name := range profile.DNSNames {
		if err := names.CheckDNS(name); err != nil {
			return api.Errorf(api.CodeNameInvalid, "in profile %s, %v", profile.Name, err).WithHint("give the machine a shorter name")
		}
		if err := checkUnreserved(reserved, name); err != nil {
			return err
		}
	}
	if profile.Has(api.UsageServer) {
		profile.IPs = p.ips
	}
	if k.Signer == api.SignerCluster {
		if !clusterCanSign(*profile) {
			return api.Errorf(api.CodeUnavailable, "the cluster's CSR API cannot sign profile %s of grant %s", profile.Name, p.grant.Name).
				WithHint("take the profile out of the grant, or give the server the cluster's CA")
		}
		profile.ClusterSigns, profile.TTL = true, max(profile.TTL, minClusterTTL)
	}
	return nil
}

// clusterCanSign reports whether one of Kubernetes' built-in signers takes the profile.
func clusterCanSign(p api.Profile) bool {
	return !p.Has(api.UsageServer) || p.Name == api.ProfileKubeletServer
}

// planAddresses chooses the IP addresses of the member's serving certificates.
func (r *Roster) planAddresses(p *plan, m *member, reported []netip.Addr, reserved names.Reserved) {
	candidates := slices.Clone(m.Attested)
	for _, ip := range reported {
		if ip = names.Plain(ip); p.grant.InNetworks(ip) {
			candidates = append(candidates, ip)
		}
	}
	slices.SortFunc(candidates, netip.Addr.Compare)
	for _, ip := range slices.Compact(candidates) {
		why, refused := reserved.IP(ip)
		if !refused && !slices.Contains(m.Attested, ip) {
			why, refused = r.otherNodeAt(ip, m.Name)
		}
		if !refused && len(p.ips) == maxIPs {
			why, refused = fmt.Sprintf("over the limit of %d", maxIPs), true
		}
		if refused {
			p.warn("no certificate carries the address %s: it is %s", ip, why)
		} else {
			p.ips = append(p.ips, ip)
		}
	}
}

func (r *Roster) otherNodeAt(ip netip.Addr, self string) (why string, found bool) {
	if r.Cluster == nil {
		return "", false
	}
	for _, node := range r.Cluster.NodesAt(ip) {
		if node != self {
			return "an address of Node " + node, true
		}
	}
	return "", false
}

func (p *plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// known returns those of the keypair IDs that are in the plan's keysets now.
func (p *plan) known(ids []string) (known []string) {
	for _, k := range p.keysets {
		for _, keypair := range k.Keypairs {
			if id := keypair.ID(); slices.Contains(ids, id) {
				known = append(known, id)
			}
		}
	}
	slices.Sort(known)
	return known
}
