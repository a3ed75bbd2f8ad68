package transport

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
)

// CheckPin returns a [*PinError] unless the chain ends with the root that has the pin, and starts with a server
// certificate that this root has signed. It ignores names and dates. The chain must not be empty.
func CheckPin(pin api.Pin, chain []*x509.Certificate) error {
	leaf := chain[0]
	root := chain[len(chain)-1]

	actual := rootPin(chain)
	isServer := slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	if actual == pin && leaf.CheckSignatureFrom(root) == nil && isServer {
		return nil
	}
	return &PinError{Want: pin, Got: actual, Subject: leaf.Subject.String(), Issuer: leaf.Issuer.String()}
}

// rootPin returns the pin of the root that a chain claims to come from.
func rootPin(chain []*x509.Certificate) api.Pin {
	return api.PinOf(chain[len(chain)-1].RawSubjectPublicKeyInfo)
}

// PinError means that the peer is not a server with the expected pin.
type PinError struct {
	// Want is the expected pin. A client that trusts several pins names the one that it prefers.
	Want api.Pin
	// Got is the pin of the root that the peer presented. It can equal Want, because anyone can copy the root's
	// certificate.
	Got api.Pin
	// Subject is the subject of the peer's own certificate.
	Subject string
	// Issuer is the issuer of the peer's own certificate.
	Issuer string
}

// Error implements error. The message is meant to follow the address that was dialled.
func (e *PinError) Error() string {
	if e.Got == e.Want {
		return fmt.Sprintf("its certificate (subject %.100q) is not signed by the root with the pin %s: "+
			"something is posing as the server", e.Subject, e.Want)
	}
	return fmt.Sprintf("its pin is %s (subject %.100q, issuer %.100q), and %s was expected: "+
		"it is another server, or something intercepts TLS", e.Got, e.Subject, e.Issuer, e.Want)
}

// ServerName returns the TLS server name (SNI) that a client sends. The name contains the pin, so that a relay can tell
// which server the client wants. The pin is split in two because a DNS label has at most 63 characters.
func ServerName(pin api.Pin) string { return fmt.Sprintf("%x.%x.muster.invalid", pin[:16], pin[16:]) }

// ServerNameOf is like [ServerName], for one particular server among those that share a pin.
func ServerNameOf(pin api.Pin, id string) string { return id + "." + ServerName(pin) }

// PinInServerName returns the pin in a result of [ServerName] or [ServerNameOf]. It reports false for any other name.
func PinInServerName(name string) (pin api.Pin, ok bool) {
	rest, ok := strings.CutSuffix(name, ".muster.invalid")
	labels := strings.Split(rest, ".")
	if !ok || len(labels) < 2 {
		return api.Pin{}, false
	}

	digits := strings.Join(labels[len(labels)-2:], "")
	ok = pin.UnmarshalText([]byte(digits)) == nil
	return pin, ok
}
