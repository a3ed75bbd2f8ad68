// Package names validates names and network addresses.
//
// The Check functions test the syntax of a value, and return an error that tells the user what is allowed. [Reserved]
// is a separate test: it lists the names and IP addresses that are well formed, but that no member may have in a
// certificate.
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
	labelPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	// A resolver reads a name whose last label is a number as an IPv4 address, even "10.1" or "0x7f000001".
	numberPattern    = regexp.MustCompile(`^([0-9]+|0x[0-9a-f]*)$`)
	secretKeyPattern = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
)

// Normalize trims a host name and converts it to lower case, as the kubelet does. It converts only ASCII letters, so
// that a character such as the Kelvin sign cannot turn into an allowed letter.
func Normalize(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.TrimSpace(name))
}

// CheckLabel checks that name is a single DNS label. Grants, profiles and keysets have such names.
func CheckLabel(name string) error {
	if !isLabel(name) {
		return fmt.Errorf("%.70q is not a valid name: use 1 to %d lower-case letters, digits and inner hyphens",
			name, maxLabel)
	}
	return nil
}

func isLabel(s string) bool { return len(s) <= maxLabel && labelPattern.MatchString(s) }

// Random returns a random DNS label that cannot be guessed.
func Random() string { return strings.ToLower(rand.Text()[:12]) }

// CheckSecretKey checks the key of a secret, which the agent uses as a file name. The error does not quote the key,
// because the user may have given the secret's value by mistake.
func CheckSecretKey(key string) error {
	if !secretKeyPattern.MatchString(key) {
		return errors.New("the secret's key is not valid: use 1 to 128 letters, digits, underscores, dots and " +
			"hyphens, and do not start with a dot or a hyphen")
	}
	return nil
}

// CheckDNS checks that name is a lower-case DNS name that cannot be mistaken for an IP address.
func CheckDNS(name string) error {
	labels := strings.Split(name, ".")
	if _, err := netip.ParseAddr(name); err == nil || numberPattern.MatchString(labels[len(labels)-1]) {
		return fmt.Errorf("%.70q is not a valid name: it looks like an IP address, but a DNS name is required", name)
	}

	valid := len(name) <= maxName
	for _, part := range labels {
		valid = valid && isLabel(part)
	}
	if !valid {
		return fmt.Errorf("%.70q is not a valid name: a DNS name has lower-case letters, digits, inner hyphens "+
			"and dots, with at most %d characters between dots and %d in total", name, maxLabel, maxName)
	}
	return nil
}

// Under reports whether name is a subdomain of domain.
func Under(name, domain string) bool { return strings.HasSuffix(name, "."+domain) }

// CheckAddress checks that address is a HOST:PORT that a client could connect to.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("%.70q is not an address: write HOST:PORT, as in muster.example.com:7443", address)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("the port of %.70q must be a number from 1 to 65535", address)
	}

	ip, err := netip.ParseAddr(host)
	isIP := err == nil
	if host == "" || isIP && ip.IsUnspecified() {
		return fmt.Errorf("%.70q names no host: give the name or address at which others reach the machine", address)
	}
	if !isIP && !isHostName(host) {
		return fmt.Errorf("the host of %.70q is neither a DNS name nor an IP address", address)
	}
	return nil
}

// isHostName reports whether a resolver accepts host. Unlike a certificate, a resolver also accepts upper-case letters,
// underscores and a final dot.
func isHostName(host string) bool {
	if host != strings.TrimSpace(host) {
		return false
	}
	return CheckDNS(strings.ReplaceAll(canonical(host), "_", "x")) == nil
}
