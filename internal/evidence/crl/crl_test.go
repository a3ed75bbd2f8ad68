package crl_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const reasonHold = 6

func certs(text string) []*x509.Certificate { return must.Get(pki.ParseCerts(text)) }

func parse(text string) []*crl.List { return must.Get(crl.Parse([]byte(text))) }

// newDevice returns a device's PEM and its chain.
func newDevice(t testing.TB, f lab.Factory, edits ...func(*x509.Certificate)) (string, crl.Chain) {
	text := lab.ReadFile(t, f.Device(t, "box", edits...))
	return text, crl.NewChain(certs(text)[0], certs(f.Root+f.Intermediate()))
}

func inline(cas, lists string) *crl.Set {
	return &crl.Set{Settings: must.Get(crl.NewSettings(lists, nil, certs(cas)))}
}

func withExtension(id asn1.ObjectIdentifier, value ...byte) lab.CRLEdit {
	return func(list *x509.RevocationList) {
		list.ExtraExtensions = append(list.ExtraExtensions, pkix.Extension{Id: id, Critical: true, Value: value})
	}
}

func TestListCountsOnlyForTheCAThatSignedIt(t *testing.T) {
	f := lab.NewFactory(t)
	sameSerial := func(c *x509.Certificate) { c.SerialNumber = big.NewInt(0x0a17) }
	device, chain := newDevice(t, f, sameSerial)
	revoking := lab.Revoking(t, device, 0)

	must.Fail(t, inline(f.Root, f.CRL(t, 1, revoking)).Check(chain, time.Now()), api.CodeEvidenceRefused,
		"serial number 0A17, is revoked in CRL 1", "CN=line 1")
	for name, list := range map[string]string{
		"the root":                     f.RootCRL(t, 1, revoking),
		"another CA":                   f.Line(t, "line 2").CRL(t, 1, revoking),
		"another CA of the same name ": f.Line(t, "line 1").CRL(t, 1, revoking, lab.Lasting(-time.Hour, -time.Minute)),
	} {
		set := inline(f.Root, list)
		must.Equal(t, "the refusal by a list of "+name, set.Check(chain, time.Now()), nil)
		must.Equal(t, "covered by "+name, set.Covers(chain), false)
	}

	_, err := crl.NewSettings(lab.NewFactory(t).RootCRL(t, 1), nil, certs(f.Root))
	must.Fail(t, err, "", "was not signed by the CA of that name")
}

func TestAnotherChainDoesNotHideARevocation(t *testing.T) {
	f := lab.NewFactory(t)
	device, _ := newDevice(t, f)
	leaf, other := certs(device)[0], f.Recertified(t)
	viaOther := crl.NewChain(leaf, certs(f.Root+other.Intermediate()))
	must.Equal(t, "revoked", inline(f.Root, f.CRL(t, 1, lab.Revoking(t, device, 0))).Lookup(viaOther).Revokes(), true)

	revokesCA := f.RootCRL(t, 1, lab.Revoking(t, f.Intermediate(), 0))
	viaBoth := crl.NewChain(leaf, certs(f.Root+other.Intermediate()+f.Intermediate()))
	must.Fail(t, inline(f.Root, revokesCA).Check(viaBoth, time.Now()), api.CodeEvidenceRefused, "intermediate CA")
	must.Equal(t, "revoked, if the grant has the revoked certificate",
		inline(f.Root+f.Intermediate(), revokesCA).Lookup(viaOther).Revokes(), true)
}

func TestNewestListDecidesHoldsAndExpiryButAnyListRevokes(t *testing.T) {
	f, now := lab.NewFactory(t), time.Now()
	device, chain := newDevice(t, f)
	held, expired := f.CRL(t, 1, lab.Revoking(t, device, reasonHold)), lab.Lasting(-time.Hour, -time.Minute)

	must.Fail(t, inline(f.Root, held).Check(chain, now), api.CodeEvidenceRefused, "on hold")
	must.Equal(t, "a hold revokes", inline(f.Root, held).Lookup(chain).Revokes(), false)
	must.Equal(t, "the refusal after the release", inline(f.Root, f.CRL(t, 2)+held).Check(chain, now), nil)

	must.Fail(t, inline(f.Root, f.RootCRL(t, 1, expired)).Check(chain, now), api.CodeEvidenceRefused, "expired at")
	must.Equal(t, "the refusal", inline(f.Root, f.CRL(t, 1, expired)+f.CRL(t, 2)).Check(chain, now), nil)
	old := f.CRL(t, 1, expired, lab.Revoking(t, device, 0))
	must.Equal(t, "an expired list revokes", inline(f.Root, old+f.CRL(t, 2)).Lookup(chain).Revokes(), true)

	onlyUsers := withExtension(asn1.ObjectIdentifier{2, 5, 29, 28}, 0x30, 3, 0x81, 1, 0xff)
	must.Fail(t, inline(f.Root, f.CRL(t, 1, expired, onlyUsers)+f.CRL(t, 2)).Check(chain, now),
		api.CodeEvidenceRefused, "CRL 1", "expired at")
}

func TestListThatCouldBeMisreadIsRefused(t *testing.T) {
	f := lab.NewFactory(t)
	good := f.CRL(t, 1)
	for says, text := range map[string]string{
		"delta CRL":          f.CRL(t, 2, withExtension(asn1.ObjectIdentifier{2, 5, 29, 27}, 2, 1, 1)),
		"indirect CRL":       f.CRL(t, 1, withExtension(asn1.ObjectIdentifier{2, 5, 29, 28}, 0x30, 3, 0x84, 1, 0xff)),
		"critical extension": f.CRL(t, 1, withExtension(asn1.ObjectIdentifier{1, 2, 3}, 5, 0)),
		"cut short":          good + good[:len(good)/2],
		"holds no CRL":       f.Root,
		"is not a CRL":       strings.ReplaceAll(f.Root, "CERTIFICATE", "X509 CRL"),
		"more than 32":       strings.Repeat(good, 33),
		"too large":          good + strings.Repeat("\n", 512<<10),
	} {
		_, err := crl.NewSettings(text, nil, certs(f.Root))
		must.Fail(t, err, "", says)
	}

	saved := strings.ReplaceAll("\ufeff"+good+"\ufeff"+f.RootCRL(t, 1), "\n", " \r\n")
	must.Equal(t, "lists in a file from Windows", len(inline(f.Root, saved).Inline), 2)
}

func TestURLsAreCheckedWithoutBeingQuoted(t *testing.T) {
	for says, address := range map[string]string{ //nolint:gosec // The password is an example.
		"http or https": "ldap://pki.example/hunter2",
		"password":      "https://user:hunter2@pki.example/",
		"must be":       "http://pki.example/%hunter2",
	} {
		_, err := crl.ParseURLs([]string{address})
		must.Fail(t, err, "", says)
		must.Equal(t, "the error has the secret", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestWarningIsScaledToTheLifetime(t *testing.T) {
	const day = 24 * time.Hour
	f := lab.NewFactory(t)
	for _, c := range []struct {
		age, left time.Duration
		warns     bool
	}{
		{time.Minute, time.Hour, false},
		{time.Hour, time.Minute, true},
		{300 * day, 8 * day, false},
		{300 * day, 6 * day, true},
	} {
		current := inline(f.Root, f.CRL(t, 1, lab.Lasting(-c.age, c.left))).Current()
		must.Equal(t, "warning with "+c.left.String(), current[0].ExpiryWarning(time.Now()) != "", c.warns)
	}
}

func TestOlderOrForgedListNeverReplacesAGoodOne(t *testing.T) {
	f, now := lab.NewFactory(t), time.Now()
	device, chain := newDevice(t, f)
	good, forger := parse(f.CRL(t, 5, lab.Revoking(t, device, 0))), f.Line(t, "line 1")
	revokes := func(kept []crl.Fetched) bool {
		set := crl.Set{Settings: &crl.Settings{}, Sources: []crl.Source{{Lists: kept}}}
		return set.Lookup(chain).Revokes()
	}

	kept := must.Get(crl.Merge(nil, good, chain.Issuers(), now))
	for says, text := range map[string]string{
		"is older than":  f.CRL(t, 4),
		"was not signed": forger.CRL(t, 6),
		"in the future":  f.CRL(t, 6, lab.Lasting(time.Hour, 2*time.Hour)),
	} {
		merged, err := crl.Merge(kept, parse(text), chain.Issuers(), now)
		must.Fail(t, err, "", says)
		must.Equal(t, "revoked after a list that "+says, revokes(merged), true)
	}
	must.Equal(t, "revoked after another CA's list",
		revokes(must.Get(crl.Merge(kept, parse(f.RootCRL(t, 9)), chain.Issuers(), now))), true)
	replaced := must.Get(crl.Merge(kept, parse(f.CRL(t, 6)), chain.Issuers(), now))
	must.Equal(t, "lists after a newer one", len(replaced), 1)
	must.Contain(t, replaced[0].String(), "CRL 6")

	// The same holds before the server knows the CA.
	kept = must.Get(crl.Merge(nil, good, nil, now))
	for number := range int64(20) {
		kept = must.Get(crl.Merge(kept, parse(forger.CRL(t, number)), nil, now))
	}
	must.Equal(t, "unverified lists", len(kept), 5)
	must.Equal(t, "revoked after many forged lists", revokes(kept), true)
}

func TestJoinWaitsUntilTheURLHasGivenAGenuineList(t *testing.T) {
	f, now := lab.NewFactory(t), time.Now()
	_, chain := newDevice(t, f)
	check := func(own string, served ...string) error {
		set := inline(f.Root, own)
		set.Sources = []crl.Source{{}}
		for _, text := range served {
			set.Sources[0].Lists, _ = crl.Merge(nil, parse(text), set.CAs, now)
		}
		return set.Check(chain, now)
	}

	ofRoot, ofIssuer, ofOtherLine := f.RootCRL(t, 1), f.CRL(t, 1), f.Line(t, "line 2").CRL(t, 1)
	must.Fail(t, check(ofIssuer), api.CodeUnavailable, "not yet fetched")
	must.Fail(t, check(ofIssuer, lab.NewFactory(t).RootCRL(t, 1)), api.CodeUnavailable)
	must.Fail(t, check(ofRoot, f.Line(t, "line 1").CRL(t, 1)), api.CodeUnavailable)
	must.Fail(t, check(ofRoot, ofOtherLine), api.CodeUnavailable)
	must.Do(check(ofRoot, ofIssuer))
	must.Do(check(ofIssuer, ofOtherLine))
}

// No change to a list can make its CA seem to have revoked another certificate, or not to have revoked this one.
func FuzzChangedListIsNeverBelieved(f *testing.F) {
	factory := lab.NewFactory(f)
	device, revoked := newDevice(f, factory)
	_, valid := newDevice(f, factory)
	text := factory.CRL(f, 1, lab.Revoking(f, device, 1))
	block, _ := pem.Decode([]byte(text))
	f.Add([]byte(text))
	f.Add(block.Bytes)
	f.Add([]byte{0x30, 6, 0x30, 0, 0x30, 0, 3, 0})

	f.Fuzz(func(t *testing.T, content []byte) {
		lists, err := crl.Parse(content)
		if err != nil {
			return
		}
		for _, list := range lists {
			must.Equal(t, "the stored form", must.Get(crl.ParseDER(list.DER)).Digest(), list.Digest())
		}
		set := &crl.Set{Settings: &crl.Settings{Inline: lists}}
		must.Equal(t, "the valid device is listed", set.Lookup(valid) != nil, false)
		must.Equal(t, "the revoked device is listed", set.Lookup(revoked).Revokes(), set.Covers(revoked))
	})
}
