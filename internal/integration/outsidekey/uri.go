package outsidekey

import (
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

const (
	vaultScheme  = "vault:"
	pkcs11Scheme = "pkcs11:"
	maxURIBytes  = 2048

	pkcs11Example = "pkcs11:token=LABEL;object=LABEL?module-path=/usr/lib/softhsm/libsofthsm2.so"
)

// IsURI reports whether a value that may be a file's path is meant as a key's URI. The URI may still be malformed.
func IsURI(value string) bool { return hasScheme(value, vaultScheme) || IsPKCS11(value) }

// IsPKCS11 reports whether a value is meant as the URI of a key in a PKCS #11 token.
func IsPKCS11(value string) bool { return hasScheme(value, pkcs11Scheme) }

func hasScheme(value, scheme string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(value)), scheme)
}

// CheckURI returns what is wrong with the form of a URI. A URI that passes holds no PIN, and is safe to show.
func CheckURI(value string) error {
	_, err := parseURI(value)
	return err
}

// keyURI is a parsed URI. Exactly one of transit and pkcs11 is set.
type keyURI struct {
	text    string
	transit *transitURI
	pkcs11  *pkcs11URI
}

// parseURI never quotes the URI or any of its values in an error, because a malformed URI may hold a PIN.
func parseURI(value string) (uri keyURI, err error) {
	uri.text = strings.TrimSpace(value)
	switch {
	case len(uri.text) > maxURIBytes || uri.text != display.Printable(uri.text):
		err = wrong("a key's URI must have at most %d bytes, and no control characters", maxURIBytes)
	case hasScheme(value, vaultScheme):
		uri.transit, err = parseTransitURI(uri.text[len(vaultScheme):])
	case IsPKCS11(value):
		uri.pkcs11, err = parsePKCS11URI(uri.text[len(pkcs11Scheme):])
	default:
		err = wrong("a key's URI must start with %s or %s", vaultScheme, pkcs11Scheme).
			WithHint("write vault:MOUNT/KEY or %s", pkcs11Example)
	}
	return uri, err
}

// transitURI names a key in Vault's transit engine.
type transitURI struct {
	mount, key string
}

// path returns the path in Vault of an operation on the key.
func (u transitURI) path(operation string) string { return u.mount + "/" + operation + "/" + u.key }

// transitPath matches MOUNT/KEY. A mount may have several segments. No segment starts with a dot, so none is "..".
var transitPath = regexp.MustCompile(`^((?:[\w-][\w.-]*/)+)(\w[\w.-]*)$`)

func parseTransitURI(rest string) (*transitURI, error) {
	match := transitPath.FindStringSubmatch(rest)
	if match == nil {
		return nil, wrong("the URI of a key in Vault must be vault:MOUNT/KEY, such as vault:transit/cluster-ca").
			WithHint("Vault's address and token come from --vault-addr and --vault-token-file")
	}
	return &transitURI{mount: strings.TrimSuffix(match[1], "/"), key: match[2]}, nil
}

// pkcs11URI names a key in a PKCS #11 token, as in RFC 7512. An empty field matches every token or key.
type pkcs11URI struct {
	token, manufacturer, model, serial, slotID string
	object, id, objectType                     string
	modulePath                                 string
}

// pinAttribute also matches misspellings and other tools' names for the attributes, wherever they are in the URI.
var pinAttribute = regexp.MustCompile(`(?i)(pin[-_]?(value|source)|\bpin)\s*(=|%3d)`)

func parsePKCS11URI(rest string) (*pkcs11URI, error) {
	// A URI is logged and stored, so it must not hold the PIN. And an administrator's request must not be able to make
	// the server send the content of any file to a token.
	if pinAttribute.MatchString(rest) {
		return nil, wrong("a pkcs11: URI must not have pin-value or pin-source").
			WithHint("put the PIN in a file, and name that file in the server's --pkcs11-pin-file")
	}

	var u pkcs11URI
	path, query, _ := strings.Cut(rest, "?")
	err := parseAttributes(path, ";", `before the "?"`, map[string]*string{
		"token": &u.token, "manufacturer": &u.manufacturer, "model": &u.model, "serial": &u.serial,
		"slot-id": &u.slotID, "object": &u.object, "id": &u.id, "type": &u.objectType,
	})
	if err != nil {
		return nil, err
	}
	err = parseAttributes(query, "&", `after the "?"`, map[string]*string{"module-path": &u.modulePath})
	if err != nil {
		return nil, err
	}

	if u.slotID != "" {
		slot, err := strconv.ParseUint(u.slotID, 10, 64)
		if err != nil {
			return nil, malformedPKCS11("its slot-id is not a decimal number")
		}
		u.slotID = strconv.FormatUint(slot, 10)
	}
	if !filepath.IsAbs(u.modulePath) || u.modulePath != display.Printable(u.modulePath) {
		return nil, malformedPKCS11("it needs a module-path, which is the absolute path of the token's library")
	}
	return &u, nil
}

// parseAttributes sets the fields from a list of NAME=VALUE. The place says where the list is in the URI.
func parseAttributes(list, separator, place string, fields map[string]*string) error {
	for attribute := range strings.SplitSeq(list, separator) {
		if attribute == "" {
			continue
		}
		name, encoded, _ := strings.Cut(attribute, "=")
		field, known := fields[name]
		if !known {
			names := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
			return malformedPKCS11(fmt.Sprintf("it has an unknown attribute %s, where muster takes %s", place, names))
		}

		value, err := url.PathUnescape(encoded)
		switch {
		case err != nil:
			return malformedPKCS11("its " + name + ` has a "%" that is not followed by two hexadecimal digits`)
		case value == "":
			return malformedPKCS11("its " + name + " is empty")
		case *field != "":
			return malformedPKCS11("it has " + name + " twice")
		}
		*field = value
	}
	return nil
}

func malformedPKCS11(reason string) *api.Error {
	return wrong("the pkcs11: URI is malformed: %s", reason).WithHint("write it in quotes, as '%s'", pkcs11Example)
}
