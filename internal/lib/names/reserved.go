package names

import (
	"net/netip"
	"slices"
	"strings"
)

// Reserved lists names and addresses that no member's certificate may carry,
// because its holder could then pose as something that others trust.
type Reserved []Reservation

// Reservation is one entry of [Reserved]. One of Name, Domain and Network is set.
type Reservation struct {
	// Name may start with "*.", and then matches as a certificate's would.
	Name string
	// Domain reserves itself and all names under it.
	Domain  string
	Network netip.Prefix
	// Why completes the sentence "it is …".
	Why string
	// OfMachine is set for a name or address that may be one machine's own.
	OfMachine bool
}

// Always returns what is reserved in every cluster.
func Always() Reserved {
	const (
		api       = "a name of the API server"
		loopback  = "a name of every machine itself"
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
		ip = Plain(ip)
		return Reservation{Network: netip.PrefixFrom(ip, ip.BitLen()), Why: why, OfMachine: true}
	}
	return Reservation{Name: canonical(host), Why: why, OfMachine: true}
}

func canonical(name string) string { return strings.TrimSuffix(Normalize(name), ".") }

// Plain returns the one form of an address that a certificate holds: without
// a zone, and IPv4 not wrapped in IPv6.
func Plain(ip netip.Addr) netip.Addr { return ip.WithZone("").Unmap() }

// Except returns the list without one control-plane machine's own name and addresses.
func (r Reserved) Except(name string, own func(netip.Addr) bool) Reserved {
	return slices.DeleteFunc(slices.Clone(r), func(e Reservation) bool {
		return e.OfMachine && (e.Name == name || e.Network.IsValid() && own(e.Network.Addr()))
	})
}

// Name says why a DNS name is reserved, if it is.
func (r Reserved) Name(name string) (why string, reserved bool) {
	_, parent, dotted := strings.Cut(name, ".")
	for _, e := range r {
		if e.Name != "" && (name == e.Name || dotted && e.Name == "*."+parent) ||
			e.Domain != "" && (name == e.Domain || Under(name, e.Domain)) {
			return e.Why, true
		}
	}
	return "", false
}

// IP says why an address is reserved, if it is.
func (r Reserved) IP(ip netip.Addr) (why string, reserved bool) {
	ip = Plain(ip)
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
