// Package names says which names and addresses are well formed, and which
// no member may have.
package names

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxLabel = 63
	maxName  = 253
)

var (
	label = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	// A resolver takes a name that ends in a number for an IPv4 address, even
	// in forms such as "10.1" and "0x7f000001".
	number = regexp.MustCompile(`^([0-9]+|0x[0-9a-f]*)$`)
)

// Normalize trims and lowers a host name, as the kubelet does. It lowers
// ASCII only, so that no other letter can turn into one that is allowed.
func Normalize(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.TrimSpace(name))
}

// CheckLabel accepts one DNS label, the form of a grant's, profile's or keyset's name.
func CheckLabel(name string) error {
	if len(name) > maxLabel || !label.MatchString(name) {
		return fmt.Errorf("%.70q is not a valid name: use 1 to %d lower-case letters, digits and inner hyphens", name, maxLabel)
	}
	return nil
}

// Random returns a label that nobody can guess.
func Random() string { return strings.ToLower(rand.Text()[:12]) }

var secretKey = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// CheckSecretKey accepts the key of a secret, which becomes the name of a file.
// Its error does not quote the key: a value may have been given in its place.
func CheckSecretKey(key string) error {
	if !secretKey.MatchString(key) {
		return errors.New("that is not a valid key for a secret: use 1 to 128 letters, digits, underscores, dots and hyphens, and start with neither a dot nor a hyphen")
	}
	return nil
}

// CheckDNS accepts a lower-case DNS name that cannot be taken for an IP address.
func CheckDNS(name string) error {
	labels := strings.Split(name, ".")
	if _, err := netip.ParseAddr(name); err == nil || number.MatchString(labels[len(labels)-1]) {
		return fmt.Errorf("%.70q is not a valid name: it reads as an IP address, and a DNS name is needed", name)
	}
	valid := len(name) <= maxName
	for _, part := range labels {
		valid = valid && len(part) <= maxLabel && label.MatchString(part)
	}
	if !valid {
		return fmt.Errorf("%.70q is not a valid name: a DNS name has lower-case letters, digits, inner hyphens and dots, with at most %d characters between dots and %d in all",
			name, maxLabel, maxName)
	}
	return nil
}

// Under reports whether name lies below domain.
func Under(name, domain string) bool { return strings.HasSuffix(name, "."+domain) }

// CheckAddress accepts a HOST:PORT that can be dialled.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("%.70q is not an address: write HOST:PORT, as in muster.example.com:7443", address)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("the port of %.70q must be a number from 1 to 65535", address)
	}
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		return fmt.Errorf("%.70q names no host: give the name or address at which others reach the machine", address)
	} else if err == nil {
		return nil
	}
	// Resolvers accept a final dot and underscores, though certificates do not.
	if CheckDNS(strings.ReplaceAll(strings.TrimSuffix(Normalize(host), "."), "_", "x")) != nil || host != strings.TrimSpace(host) {
		return fmt.Errorf("the host of %.70q is neither a DNS name nor an IP address", address)
	}
	return nil
}
