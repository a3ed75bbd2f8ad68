package outsidekey

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestURIsAreParsed(t *testing.T) {
	transit := must.Get(parseURI(" vault:teams/a/transit/ca.2024\n"))
	must.Equal(t, "the key", *transit.transit, transitURI{mount: "teams/a/transit", key: "ca.2024"})
	must.Equal(t, "the text", transit.text, "vault:teams/a/transit/ca.2024")

	token := must.Get(parseURI("PKCS11:token=My%20HSM;id=%00%ff;object=a+b;slot-id=07;type=private?module-path=/m.so"))
	want := pkcs11URI{
		token: "My HSM", id: "\x00\xff", object: "a+b", slotID: "7", objectType: "private", modulePath: "/m.so",
	}
	must.Equal(t, "the key", *token.pkcs11, want)
}

func TestMalformedURIIsRefusedWithoutQuotingIt(t *testing.T) {
	for uri, want := range map[string]string{ //nolint:gosec // The PINs in these URIs protect nothing.
		"vault:4711":                  "vault:MOUNT/KEY",
		"vault://host/transit/4711":   "vault:MOUNT/KEY",
		"vault:transit/../sys/4711":   "vault:MOUNT/KEY",
		"vault:transit/ca?token=4711": "vault:MOUNT/KEY",
		"awskms:4711":                 "must start with",
		"pkcs11:object=ca?module-path=/m.so&pin-value=4711":   "pin-value",
		"pkcs11:object=ca;pin-value=4711?module-path=/m.so":   "pin-value",
		"pkcs11:object=ca?module-path=/m.so;PIN-VALUE=4711":   "pin-value",
		"pkcs11:object=ca?module-path=/m.so&pin=4711":         "pin-value",
		"pkcs11:object=ca?module-path=/m.so&pin-source=/4711": "pin-source",
		"pkcs11:object=ca?module-path=/m.so&4711":             "unknown attribute",
		"pkcs11:object=4711":                                  "module-path",
		"pkcs11:object=ca?module-path=4711.so":                "absolute",
		"pkcs11:object=ca;object=4711?module-path=/m.so":      "twice",
		"pkcs11:object=;id=4711?module-path=/m.so":            "empty",
		"pkcs11:id=4711%z?module-path=/m.so":                  "hexadecimal",
		"pkcs11:slot-id=x4711?module-path=/m.so":              "decimal",
		"pkcs11:object=4711\nb?module-path=/m.so":             "control characters",
	} {
		err := CheckURI(uri)
		must.Fail(t, err, api.CodeInvalid, want)
		if err != nil && strings.Contains(err.Error(), "4711") {
			t.Errorf("the error for %q quotes the URI: %v", uri, err)
		}
	}
}

func FuzzAcceptedURIHoldsNoPIN(f *testing.F) {
	f.Add("vault:transit/ca")
	f.Add("pkcs11:token=a;id=%01?module-path=/m.so")
	f.Add("pkcs11:token=a?module-path=/m.so&pin-value=1")
	f.Fuzz(func(t *testing.T, text string) {
		uri, err := parseURI(text)
		if err != nil {
			return
		}
		if strings.Contains(uri.text, "pin-value=") || (uri.transit == nil) == (uri.pkcs11 == nil) {
			t.Errorf("%q was accepted as %+v", text, uri)
		}
	})
}
