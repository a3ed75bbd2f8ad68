package names

import (
	"net/netip"
	"strings"
	"testing"
)

func TestOnlyLowerCaseDNSNamesThatAreNotAddressesAreValid(t *testing.T) {
	for _, name := range []string{
		"a", "worker-1", "1a", "ip-10-0-0-1.ec2.internal", "10.example", strings.Repeat("a", 63),
	} {
		if err := CheckDNS(name); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
	for _, name := range []string{
		"", "A", "-a", "a-", "a_b", "a..b", "a.", ".a", "*.a", "a b", "a\n", "../a", "system:node:a", "é",
		"10.0.0.1", "::1", "10.1", "2130706433", "0x7f000001", strings.Repeat("a", 64), strings.Repeat("a.", 127) + "a",
	} {
		if CheckDNS(name) == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestNormalizeLowersOnlyASCII(t *testing.T) {
	if got := Normalize(" Node-\u212a\n"); got != "node-\u212a" { // the Kelvin sign lowers to k
		t.Errorf("got %q", got)
	}
}

func TestAddressNeedsAHostAndAPort(t *testing.T) {
	for address, valid := range map[string]bool{
		"Muster.example.com.:7443": true, "10.0.0.1:1": true, "[::1]:65535": true, "my_host:1": true,
		"host": false, ":7443": false, "0.0.0.0:7443": false, "host:0": false, "host:65536": false,
		"https://host:7443": false, "a\nb:1": false,
		" host:1": false, //nolint:gocritic // the space is part of the test
	} {
		if err := CheckAddress(address); (err == nil) != valid {
			t.Errorf("%q: got %v", address, err)
		}
	}
}

func TestReservedNamesAndAddressesAreRecognized(t *testing.T) {
	r := append(AlwaysReserved(),
		ClusterDomain("Corp.Internal."),
		Host("*.api.example", "x"),
		Host("Muster.example.", "x"),
		Host("::ffff:10.0.0.1", "x"),
	)
	for name, want := range map[string]bool{
		"kubernetes": true, "kubernetes.default": true, "db.prod.svc": true, "a.cluster.local": true,
		"localhost": true, "a.localhost": true, "corp.internal": true, "a.b.corp.internal": true,
		"eu.api.example": true, "muster.example": true,
		"kubernetes-1": false, "notsvc": false, "mycorp.internal": false,
		"a.eu.api.example": false, "api.example": false,
	} {
		if _, got := r.Name(name); got != want {
			t.Errorf("%s: reserved is %v", name, got)
		}
	}
	for ip, want := range map[string]bool{
		"127.0.0.2": true, "::1": true, "::ffff:127.0.0.1": true, "169.254.1.1": true, "fe80::1%eth0": true,
		"0.0.0.0": true, "224.0.0.1": true, "10.0.0.1": true, "10.0.0.2": false, "2001:db8::1": false,
	} {
		if _, got := r.IP(netip.MustParseAddr(ip)); got != want {
			t.Errorf("%s: reserved is %v", ip, got)
		}
	}
}
