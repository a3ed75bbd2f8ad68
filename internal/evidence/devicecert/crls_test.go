package devicecert_test

import (
	"context"
	"crypto/elliptic"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func withCRLs(factory lab.Factory, crls string) string {
	return fmt.Sprintf("evidence: {x509: {roots: %q, crls: %q}}", factory.Root, crls)
}

func revoking(t *testing.T, deviceFile string) lab.CRLEdit {
	return lab.Revoking(t, lab.ReadFile(t, deviceFile), 0)
}

func dryRun(t *testing.T, f *rostertest.Fixture, spec ...string) (*api.ApplyResponse, error) {
	request := api.ApplyRequest{Grants: []api.Grant{rostertest.Document("g", spec...)}, DryRun: true}
	return f.Apply(t.Context(), rostertest.Admin, request)
}

func approve(t *testing.T, f *rostertest.Fixture, name string) error {
	_, err := f.Approve(t.Context(), rostertest.Admin, api.DecisionRequest{Name: name})
	return err
}

// reattest shows a device certificate with the key of an existing member.
func reattest(t *testing.T, f *rostertest.Fixture, m *rostertest.Machine, deviceFile string) error {
	request := api.JoinRequest{Grant: "g", Reattest: true}
	challenge := must.Get(f.Join(t.Context(), m.Key, request)).Challenge
	proof := must.Get(proverOf(deviceFile).Prove(t.Context(), m.Question(challenge.Params)))
	request.Evidence = &api.Evidence{Kind: challenge.Kind, Proof: proof}
	_, err := f.Join(t.Context(), m.Key, request)
	return err
}

func TestApprovalChecksTheCRLsAgain(t *testing.T) {
	const manual = "approval: manual"
	f, factory := trusting(t, manual)
	pending, first, second := factory.Device(t, "a"), factory.Device(t, "b"), factory.Device(t, "b")
	must.Get(f.Machine("a").Prove("g", proverOf(pending)))
	must.Get(f.Machine("b").Prove("g", proverOf(first)))
	must.Do(approve(t, f, "b"))
	must.Get(f.Machine("b").Prove("g", proverOf(second)))

	f.SetGrant("g", manual, withCRLs(factory, factory.CRL(t, 1, lab.Lasting(-time.Hour, -time.Minute))))
	must.Fail(t, approve(t, f, "a"), api.CodeEvidenceRefused, "expired at")

	spec := withCRLs(factory, factory.CRL(t, 2, revoking(t, pending), revoking(t, second)))
	must.Contain(t, fmt.Sprint(must.Get(dryRun(t, f, spec)).Warnings), "member a would be revoked", "1 waiting key")
	f.SetGrant("g", manual, spec)
	for _, name := range []string{"a", "b"} {
		must.Fail(t, approve(t, f, name), api.CodeEvidenceRefused, "is revoked in CRL 2")
		must.Get(f.CRLEnforcer.Enforce(t.Context(), name))
	}
	must.Equal(t, "the pending member", f.Get("a").State, api.StateRevoked)
	must.Equal(t, "the member with a valid certificate", f.Get("b").State, api.StateActive)
	must.Equal(t, "its candidates", len(f.Get("b").Candidates), 0)
}

func TestMemberDependsOnTheCertificateThatItShowedLast(t *testing.T) {
	const always = "reattest: true"
	f, factory := trusting(t, always)
	m, old, renewed, third := f.Machine("a"), factory.Device(t, "a"), factory.Device(t, "a"), factory.Device(t, "a")
	must.Get(m.Prove("g", proverOf(old)))
	must.Do(reattest(t, f, m, old))
	must.Do(reattest(t, f, m, renewed))

	f.SetGrant("g", always, withCRLs(factory, factory.CRL(t, 1, revoking(t, old))))
	must.Equal(t, "the reason to revoke", must.Get(f.CRLEnforcer.Enforce(t.Context(), "a")), "")
	must.Fail(t, reattest(t, f, m, old), api.CodeEvidenceRefused, "is revoked")

	f.SetGrant("g", always, withCRLs(factory, factory.CRL(t, 2, lab.Lasting(-time.Hour, -time.Minute))))
	must.Fail(t, reattest(t, f, m, renewed), api.CodeEvidenceRefused, "expired at")

	f.SetGrant("g", always, withCRLs(factory, factory.CRL(t, 3, revoking(t, renewed))))
	must.Fail(t, reattest(t, f, m, third), api.CodeEvidenceRefused, "is revoked")
	must.Contain(t, must.Get(f.CRLEnforcer.Enforce(t.Context(), "a")), "is revoked in CRL 3")
}

func TestHoldRefusesAJoinButRevokesNoMember(t *testing.T) {
	f, factory := trusting(t)
	device := factory.Device(t, "a")
	must.Get(f.Machine("a").Prove("g", proverOf(device)))

	spec := withCRLs(factory, factory.CRL(t, 1, lab.Revoking(t, lab.ReadFile(t, device), 6)))
	must.Contain(t, fmt.Sprint(must.Get(dryRun(t, f, spec)).Warnings), "are on hold: a")
	f.SetGrant("g", spec)
	f.MustRefuse(f.Machine("a").Prove("g", proverOf(device)))("on hold")
	must.Equal(t, "the reason to revoke", must.Get(f.CRLEnforcer.Enforce(t.Context(), "a")), "")
}

func TestMemberOfAnEarlierReleaseIsReportedUntilItReattests(t *testing.T) {
	const manual = "approval: manual"
	f, factory := trusting(t, manual)
	m, device := f.Machine("a"), factory.Device(t, "a")
	must.Get(m.Prove("g", proverOf(device)))
	must.Do(approve(t, f, "a"))
	must.Get(f.Machine("b").Prove("g", proverOf(factory.Device(t, "b"))))
	must.Do(f.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		for name, record := range records.Members.Scan(tx, "") {
			record.Chain = nil
			records.Members.Put(tx, name, record)
		}
		return nil
	}))

	spec := withCRLs(factory, factory.CRL(t, 1))
	must.Contain(t, fmt.Sprint(must.Get(dryRun(t, f, spec)).Warnings), "cannot be checked", "certificates: a, b;")
	f.SetGrant("g", manual, spec)
	must.Fail(t, approve(t, f, "b"), api.CodeEvidenceRefused, "earlier release")
	must.Do(reattest(t, f, m, device))
	must.Contain(t, fmt.Sprint(must.Get(dryRun(t, f, spec)).Warnings), "certificates: b;")
}

func TestApplyRefusesWhatAnOlderServerWouldIgnore(t *testing.T) {
	f, factory := trusting(t)
	f.Configure(func(config *admission.Config) {
		config.IgnoringGrantFields = func(context.Context) ([]api.ServerStatus, error) {
			return []api.ServerStatus{{Server: api.Server{ID: "old-one"}}}, nil
		}
	})

	for field, spec := range map[string]string{
		"x509.crls":    withCRLs(factory, factory.CRL(t, 1)),
		"x509.crlURLs": fmt.Sprintf("evidence: {x509: {roots: %q, crlURLs: ['http://pki.example']}}", factory.Root),
		"tpm.quote":    fmt.Sprintf("evidence: {tpm: {ekCAs: %q, quote: true}}", factory.Root),
	} {
		_, err := dryRun(t, f, spec)
		must.Fail(t, err, api.CodeBlocked, field, "old-one")
	}
	f.SetGrant("g", fmt.Sprintf("evidence: {x509: {roots: %q, crlURLs: []}}", factory.Root))
}

func TestFetchedListsAreDeletedWhenTheyAreReplacedOrUnused(t *testing.T) {
	f, factory := trusting(t)
	f.SetGrant("g", fmt.Sprintf("evidence: {x509: {roots: %q, crlURLs: ['http://pki.example']}}", factory.Root))
	keeper := devicecrl.Keeper{Ledger: f.Ledger, Catalog: f.Catalog}
	stored := func() int { return len(must.Get(f.Store.List(t.Context(), "crl-", "", 100))) }

	for number := range int64(3) {
		g := must.Get(keeper.Grants(t.Context()))[0]
		download := devicecrl.Download{URL: g.URLs[0], Content: []byte(factory.RootCRL(t, number))}
		must.Equal(t, "the failure", must.Get(keeper.Record(t.Context(), g, download)).Failure, "")
		must.Do(keeper.Prune(t.Context()))
		must.Equal(t, "records", stored(), 2)
	}

	must.Do(f.DeleteGrant(t.Context(), rostertest.Admin, "g"))
	must.Do(keeper.Prune(t.Context()))
	must.Equal(t, "records without the grant", stored(), 0)
}

func TestReencodedCertificateStaysRevoked(t *testing.T) {
	f, factory := trusting(t)
	device := factory.Device(t, "a")
	f.SetGrant("g", withCRLs(factory, factory.CRL(t, 1, revoking(t, device))))

	// If (r, s) is a valid ECDSA signature, so is (r, -s). The result is a certificate with another fingerprint.
	block, rest := pem.Decode([]byte(lab.ReadFile(t, device)))
	var cert struct {
		Signed, Algorithm asn1.RawValue
		Signature         asn1.BitString
	}
	var signature struct{ R, S *big.Int }
	must.Get(asn1.Unmarshal(block.Bytes, &cert))
	must.Get(asn1.Unmarshal(cert.Signature.Bytes, &signature))
	signature.S.Sub(elliptic.P256().Params().N, signature.S)
	encoded := must.Get(asn1.Marshal(signature))
	cert.Signature = asn1.BitString{Bytes: encoded, BitLength: 8 * len(encoded)}
	block.Bytes = must.Get(asn1.Marshal(cert))
	lab.WriteFile(t, device, string(pem.EncodeToMemory(block))+string(rest))

	f.MustRefuse(f.Machine("a").Prove("g", proverOf(device)))("is revoked in CRL 1")
}

func TestDiffShowsAHashForLongCRLs(t *testing.T) {
	f, factory := trusting(t)
	long := strings.Repeat(factory.CRL(t, 1), 20)
	f.SetGrant("g", withCRLs(factory, long))

	change := must.Get(dryRun(t, f, withCRLs(factory, long+factory.CRL(t, 2)))).Items[0]
	must.Equal(t, "the action", change.Action, api.ActionChanged)
	must.Contain(t, fmt.Sprint(change.Diff), "bytes, SHA-256")
	must.Equal(t, "the stored CRLs", must.Get(f.Grant(t.Context(), "g")).Spec.Evidence.X509.CRLs, long)
}
