package roster

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// maxIPs limits the IP addresses in a serving certificate.
const maxIPs = 32

// planner works out what a member is to hold: the profile of each certificate, its Node's settings and its services.
type planner struct {
	grants   *catalog.Catalog
	keysets  *keyset.Ring
	rollouts *rollout.Coordinator
	// cluster is nil for a server that has no kubeconfig.
	cluster             ClusterCache
	apiServer, serverCA string
	tlsServerName       string
}

// plan is a member's plan, together with what it was made from.
type plan struct {
	api.Plan
	grant *catalog.Grant
	// keysets has the keysets that the member must trust, by name.
	keysets map[string]*keyset.Keyset
	// root is the keyset root. Only a sync reads it.
	root *keyset.Keyset
	// ips are the IP addresses of the member's serving certificates.
	ips     []netip.Addr
	kubelet rollout.Settings
}

func (p *plan) warn(warning string) { p.Warnings = append(p.Warnings, warning) }

// knownKeypairs returns those of the keypair IDs that are in the plan's keysets, in order.
func (p *plan) knownKeypairs(ids []string) []string {
	var known []string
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

func checkAddresses(reported []netip.Addr) error {
	if len(reported) > api.MaxAddresses {
		return api.Errorf(api.CodeInvalid,
			"the request has %d addresses, and the limit is %d", len(reported), api.MaxAddresses)
	}
	return nil
}

// plan returns the plan of a member whose agent reports the given addresses.
func (pl *planner) plan(tx *ledger.Tx, m *records.Member, reported []netip.Addr, facts *lookup) (*plan, error) {
	g, err := pl.grants.Load(tx, m.Grant)
	if err != nil {
		return nil, err
	}
	reserved, err := facts.reservedNames()
	if err != nil {
		return nil, err
	}
	kubernetes, err := pl.keysets.Get(tx, api.KeysetKubernetes)
	if err != nil {
		return nil, err
	}

	p := &plan{
		Plan:    api.Plan{Role: m.Role, Agent: m.Agent, MaxOffline: g.Spec.MaxOffline, Services: g.Spec.Services},
		grant:   g,
		keysets: map[string]*keyset.Keyset{api.KeysetKubernetes: kubernetes},
	}
	pl.planKubelet(tx, p)
	if err := pl.planNode(p, m); err != nil {
		return nil, err
	}

	// A control-plane machine may have its own name and addresses, although they are also an API server's.
	if m.IsControlPlane() && pl.cluster != nil {
		isOwn := func(ip netip.Addr) bool { return slices.Contains(pl.cluster.NodesAt(ip), m.Name) }
		reserved = reserved.Except(m.Name, isOwn)
	}
	pl.planAddresses(p, m, reported, reserved)

	p.Profiles = g.Profiles(m.Name, m.Agent)
	for i := range p.Profiles {
		if err := pl.completeProfile(tx, p, &p.Profiles[i], reserved); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// planKubelet fills in the kubelet's settings, as far as the rollout has released them.
func (pl *planner) planKubelet(tx *ledger.Tx, p *plan) {
	if p.Role == api.RoleCluster {
		return
	}
	p.kubelet = pl.rollouts.Settings(tx, p.grant)
	p.Node.KubeletConfig = p.kubelet.Released.Config
	p.Node.KubeletPatch = p.kubelet.Released.Patch
	p.Node.NextKubelet = p.kubelet.Next()
}

// planNode fills in how the member reaches the API server, and what its Node looks like.
func (pl *planner) planNode(p *plan, m *records.Member) error {
	p.Node.APIServer = pl.apiServer
	p.Node.TLSServerName = pl.tlsServerName
	if p.grant.Spec.Output == api.OutputK3s {
		p.Node.Output = api.OutputK3s
		p.Node.ServerCA = pl.serverCA
	}

	if slices.Contains(p.Services, api.ServiceAPIServer) && m.Role != api.RoleCluster {
		pl.planAPIServersOverLink(p)
		p.DirectFallback = p.grant.Spec.DirectFallback
	}
	if p.Node.APIServer == "" {
		p.warn("the kubeconfigs name no API server, " +
			"because the muster server has neither --kubeconfig nor --kube-server")
	}

	settings, err := p.grant.NodeSettings(m.Claims)
	if err != nil && m.History.Counter == 0 {
		return err
	}
	if err != nil {
		// A change to the grant must not stop the renewals of a node that works.
		settings = m.Node.Applied.Public()
		p.warn("the Node keeps its settings, because " + err.Error())
	}
	if m.InvitedNode != nil {
		settings = settings.With(m.InvitedNode.Settings.Public())
	}
	p.Node.NodeSettings = settings
	return nil
}

// planAPIServersOverLink is for a machine that reaches the API server over its link. It lists the addresses at which
// the agent listens in place of the API servers, and makes sure that the kubeconfigs name one of those addresses.
func (pl *planner) planAPIServersOverLink(p *plan) {
	if pl.cluster != nil {
		p.APIServers = slices.Clone(pl.cluster.APIServers())
	}

	address, usable := addressIn(p.Node.APIServer)
	switch {
	case usable:
		if !slices.Contains(p.APIServers, address) {
			p.APIServers = append(p.APIServers, address)
		}
	case len(p.APIServers) > 0:
		p.Node.APIServer = "https://" + p.APIServers[0].String()
	default:
		p.warn("the API server is not carried over the link, because the muster server knows no address of it: " +
			"give the muster server --kubeconfig")
	}
}

// addressIn returns the IP address and the port of a URL. It returns false if the URL has a host name, or an address
// that another machine cannot use, such as a loopback address.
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

// planAddresses chooses the IP addresses of the member's serving certificates. They are the addresses that the evidence
// proved, and the reported addresses that are in the grant's networks and belong to no other Node.
func (pl *planner) planAddresses(p *plan, m *records.Member, reported []netip.Addr, reserved names.Reserved) {
	candidates := slices.Clone(m.Attested)
	for _, ip := range reported {
		if plain := names.CanonicalIP(ip); p.grant.InNetworks(plain) {
			candidates = append(candidates, plain)
		}
	}
	slices.SortFunc(candidates, netip.Addr.Compare)

	for _, ip := range slices.Compact(candidates) {
		why, refused := reserved.IP(ip)
		if !refused && !slices.Contains(m.Attested, ip) {
			why, refused = pl.otherNodeAt(ip, m.Name)
		}
		if !refused && len(p.ips) == maxIPs {
			why, refused = fmt.Sprintf("over the limit of %d", maxIPs), true
		}

		if refused {
			p.warn(fmt.Sprintf("no certificate carries the address %s: it is %s", ip, why))
		} else {
			p.ips = append(p.ips, ip)
		}
	}
}

func (pl *planner) otherNodeAt(ip netip.Addr, self string) (why string, found bool) {
	if pl.cluster == nil {
		return "", false
	}
	for _, node := range pl.cluster.NodesAt(ip) {
		if node != self {
			return "an address of Node " + node, true
		}
	}
	return "", false
}

// completeProfile checks the names in one of the grant's profiles, and adds the keypair and the IP addresses.
func (pl *planner) completeProfile(tx *ledger.Tx, p *plan, profile *api.Profile, reserved names.Reserved) error {
	k, err := pl.keysets.Get(tx, profile.Keyset)
	if err != nil {
		return err
	}
	p.keysets[k.Name] = k
	profile.Keypair = k.Signing().ID()

	for _, name := range profile.DNSNames {
		if err := names.CheckDNS(name); err != nil {
			return api.Errorf(api.CodeNameInvalid, "in profile %s, %v", profile.Name, err).
				WithHint("give the machine a shorter name")
		}
		if err := checkUnreserved(reserved, name); err != nil {
			return err
		}
	}
	if profile.Has(api.UsageServer) {
		profile.IPs = p.ips
	}

	if k.Signer == api.SignerCluster {
		if !issuer.ClusterCanSign(*profile) {
			return api.Errorf(api.CodeUnavailable,
				"the cluster's CSR API cannot sign profile %s of grant %s", profile.Name, p.grant.Name).
				WithHint("take the profile out of the grant, or give the server the cluster's CA")
		}
		profile.ClusterSigns = true
		profile.TTL = max(profile.TTL, issuer.MinClusterTTL)
	}
	return nil
}
