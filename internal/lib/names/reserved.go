package names

import (
	"net/netip"
	"slices"
	"strings"
)

// Reserved lists the names and IP addresses that must not be in a member's certificate. A member with such a
// certificate could impersonate something that others trust, such as the API server.
type Reserved []Reservation

// Reservation is one entry of [Reserved]. Exactly one of Name, Domain and Network is set.
type Reservation struct {
	// Name reserves one DNS name. If it starts with "*.", it matches like a wildcard in a certificate.
	Name string
	// Domain reserves a DNS name and all its subdomains.
	Domain string
	// Network reserves a range of IP addresses.
	Network netip.Prefix
	// Why is the reason. It completes the sentence "the name is reserved: it is ...".
	Why string
	// OfMachine is set if the name or address may belong to a single machine. [Reserved.Except] can lift only such an
	// entry.
	OfMachine bool
}

// AlwaysReserved returns the names and addresses that are reserved in every cluster.
func AlwaysReserved() Reserved {
	const (
		api       = "a name of the API server"
		loopback  = "a name for the loopback address"
		linkLocal = "a link-local address"
	)
	return Reserved{
		{Name: "kubernetes", Why: api},
		{Name: "kubernetes.default", Why: api},
		{Domain: "svc", Why: "a name of a Service"},
		ClusterDomain("cluster.local"),
		{Domain: "localhost", Why: loopback},
		{Name: "localhost.localdomain", Why: loopback},
		{Network: netip.MustParsePrefix("127.0.0.0/8"), Why: "a loopback address"},
		{Network: netip.MustParsePrefix("::1/128"), Why: "a loopback address"},
		{Network: netip.MustParsePrefix("169.254.0.0/16"), Why: linkLocal},
		{Network: netip.MustParsePrefix("fe80::/10"), Why: linkLocal},
	}
}

// ClusterDomain reserves the DNS domain of a cluster's Services.
func ClusterDomain(domain string) Reservation {
	return Reservation{Domain: canonical(domain), Why: "in the cluster's DNS domain"}
}

// Host reserves one name or IP address.
func Host(host, why string) Reservation {
	if ip, err := netip.ParseAddr(host); err == nil {
		ip = CanonicalIP(ip)
		return Reservation{Network: netip.PrefixFrom(ip, ip.BitLen()), Why: why, OfMachine: true}
	}
	return Reservation{Name: canonical(host), Why: why, OfMachine: true}
}

func canonical(name string) string { return strings.TrimSuffix(Normalize(name), ".") }

// CanonicalIP returns an address in the form that a certificate holds. It removes an IPv6 zone, and converts an
// IPv4-mapped IPv6 address to IPv4.
func CanonicalIP(ip netip.Addr) netip.Addr { return ip.WithZone("").Unmap() }

// Except returns a copy of the list without the name and the addresses of one control-plane machine. own reports
// whether an address belongs to that machine.
func (r Reserved) Except(name string, own func(netip.Addr) bool) Reserved {
	return slices.DeleteFunc(slices.Clone(r), func(e Reservation) bool {
		return e.OfMachine && (e.Name == name || e.Network.IsValid() && own(e.Network.Addr()))
	})
}

// Name reports whether a DNS name is reserved, and why.
func (r Reserved) Name(name string) (why string, reserved bool) {
	_, parent, hasParent := strings.Cut(name, ".")
	for _, e := range r {
		matchesName := e.Name != "" && name == e.Name
		matchesWildcard := hasParent && e.Name == "*."+parent
		matchesDomain := e.Domain != "" && (name == e.Domain || Under(name, e.Domain))
		if matchesName || matchesWildcard || matchesDomain {
			return e.Why, true
		}
	}
	return "", false
}

// IP reports whether an IP address is reserved, and why.
func (r Reserved) IP(ip netip.Addr) (why string, reserved bool) {
	ip = CanonicalIP(ip)
	for _, e := range r {
		if e.Network.Contains(ip) {
			return e.Why, true
		}
	}
	if !ip.IsGlobalUnicast() {
		return "not the address of one machine", true
	}
	return "", false
}
