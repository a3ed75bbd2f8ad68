package roster_test

import (
	"crypto"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kubelet"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// oldNode is a kubelet that had a certificate before muster was installed.
type oldNode struct {
	api.Issued
	kubeconfig string
}

func nodeProfile(name string) api.Profile {
	return api.Profile{
		CommonName: api.NodeUserPrefix + name,
		Groups:     []string{api.NodeGroup},
		Usages:     []api.Usage{api.UsageClient},
		TTL:        api.Duration(time.Hour),
	}
}

func newOldNode(t *testing.T, ca pki.Keypair, p api.Profile) oldNode {
	key := must.Get(pki.NewKey())
	cert := must.Get(ca.Sign(p, key.Public(), time.Now()))
	issued := api.Issued{Chain: pki.EncodeCerts(cert), Certificate: api.Certificate{Fingerprint: pki.Fingerprint(cert)}}
	return withKey(t, issued, key)
}

func withKey(t *testing.T, issued api.Issued, key crypto.Signer) oldNode {
	keyPEM := must.Get(pki.EncodeKey(key))
	config := must.Get(kubeconfig.Config{Server: "https://api.example", Cert: issued.Chain, Key: keyPEM}.Encode())
	return oldNode{issued, lab.WriteFile(t, filepath.Join(t.TempDir(), "kubelet.conf"), string(config))}
}

func (o oldNode) evidence(t *testing.T, key api.KeyID) *api.Evidence {
	prover := kubelet.NewProver(evidence.Sources{KubeletKubeconfig: o.kubeconfig})
	proof := must.Get(prover.Prove(t.Context(), evidence.Question{KeyID: key}))
	return &api.Evidence{Kind: api.EvidenceKubelet, Proof: proof}
}

func (f fleet) adopt(o oldNode, addresses ...string) (*rostertest.Machine, error) {
	m := f.Machine("ignored", addresses...)
	return m, errOf(m.Join("g", o.evidence(f.t, m.Key)))
}

func withKubeletGrant(t *testing.T, spec ...string) (fleet, *cluster) {
	f := fleet{rostertest.New(t), t, nil}
	c := withCSRAPI(f.Fixture)
	f.SetGrant("g", append(spec, "evidence: {kubelet: {}}")...)
	return f, c
}

func (f fleet) accepts(o oldNode) bool {
	return f.accepted(&api.SyncResponse{Certificates: []api.Issued{o.Issued}}) == 1
}

func TestOnlyALiveNodeCertificateOfThisClusterAdopts(t *testing.T) {
	f, c := withKubeletGrant(t)
	forged := func(err error) {
		t.Helper()
		if _, ok := errors.AsType[*evidence.ForgedError](err); !ok {
			t.Errorf("got %v, want a forgery", err)
		}
	}
	good := newOldNode(t, c.ca, nodeProfile("a"))
	forged(errOf(f.adopt(newOldNode(t, must.Get(pki.NewCA("cluster", time.Now())), nodeProfile("a")))))
	forged(errOf(f.Machine("").Join("g", good.evidence(t, f.Machine("").Key))))
	for _, change := range []func(*api.Profile){
		func(p *api.Profile) { p.CommonName = "admin" },
		func(p *api.Profile) { p.Groups = nil },
		func(p *api.Profile) { p.Usages = []api.Usage{api.UsageServer} },
	} {
		p := nodeProfile("a")
		change(&p)
		must.Fail(t, errOf(f.adopt(newOldNode(t, c.ca, p))), api.CodeEvidenceRefused, "not a node's")
	}
	must.Fail(t, errOf(f.adopt(newOldNode(t, c.ca, nodeProfile("kubernetes")))), api.CodeNameReserved)
	f.Advance(2 * time.Hour)
	must.Fail(t, errOf(f.adopt(good)), api.CodeEvidenceRefused, "expired")
}

func TestAdoptedCertificateIsRecordedAndRevocationCoversIt(t *testing.T) {
	f, c := withKubeletGrant(t, "replace: auto")
	c.nodes["a.any.example"] = nil
	old, other := newOldNode(t, c.ca, nodeProfile("a.any.example")), newOldNode(t, c.ca, nodeProfile("a.any.example"))
	m := must.Get(f.adopt(old))
	certify(m)
	must.Equal(t, "what was done to the Node", len(c.nodeChanges), 0)
	must.Equal(t, "accepted: its own, and another", fmt.Sprint(f.accepts(old), f.accepts(other)), "true false")
	must.Fail(t, errOf(f.adopt(other)), api.CodeEvidenceRefused, "no longer valid")

	must.Do(f.revoke("a.any.example"))
	must.Equal(t, "accepted once revoked", f.accepts(old), false)
	removal := api.RemovalRequest{Name: "a.any.example"}
	must.Fail(t, errOf(f.Release(t.Context(), rostertest.Admin, removal)), api.CodeRevoked)
	must.Do(f.forget("a.any.example"))
	must.Fail(t, errOf(m.Join("g", old.evidence(t, m.Key))), api.CodeEvidenceRefused, "no longer valid")

	must.Get(f.Release(t.Context(), rostertest.Admin, removal))
	must.Equal(t, "accepted once the name is released", fmt.Sprint(f.accepts(old), f.accepts(other)), "false true")
	must.Fail(t, errOf(f.adopt(old)), api.CodeEvidenceRefused, "no longer valid")
}

func TestControlPlaneMachineGetsItsOwnNameAndAddressAndNoMore(t *testing.T) {
	f, c := withKubeletGrant(t, "networks: [0.0.0.0/0]")
	f.SetGrant("token", lab.Token)
	invite := func() error {
		request := api.InviteRequest{Name: "control-1", Grant: "token", Replace: true}
		return errOf(f.Invite(t.Context(), rostertest.Admin, request))
	}
	must.Fail(t, invite(), api.CodeNameReserved)
	c.nodes["control-1"], c.nodes["worker"] = []string{"10.0.0.1", "127.0.0.1"}, nil
	token := rostertest.Token(f.Token("token", 1))
	must.Fail(t, errOf(f.Machine("control-1").Join("token", token)), api.CodeNameReserved)

	serving := func(name string) string {
		m := must.Get(f.adopt(newOldNode(t, c.ca, nodeProfile(name)), "10.0.0.1", "127.0.0.1"))
		cert := leaf(certify(m).Certificates[1])
		return fmt.Sprint(cert.DNSNames, cert.IPAddresses)
	}
	must.Equal(t, "its SANs", serving("control-1"), "[control-1] [10.0.0.1]")
	must.Equal(t, "a worker's", serving("worker"), "[worker] []")
	must.Do(invite())
}

func TestReleasedNodeRenewsUntilItHasLeft(t *testing.T) {
	f, c := withKubeletGrant(t)
	own := newOldNode(t, c.ca, nodeProfile("a"))
	m := must.Get(f.adopt(newOldNode(t, c.ca, nodeProfile("a"))))
	must.Do(f.FinishRelease(t.Context(), "a"))
	must.Get(f.Release(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"}))
	certify(m)
	f.withGate(func(gate *view.Certificates) {
		refusal, isMember, err := gate.Judge(t.Context(), "system:node:a", own.Fingerprint)
		must.Equal(t, "the gate's answer", fmt.Sprint(refusal, isMember, err), "false <nil>")
	})
	must.Equal(t, "released", len(must.Get(f.Released(t.Context()))), 1)

	must.Do(f.FinishRelease(t.Context(), "a"))
	must.Equal(t, "members and released", len(f.AllMembers())+len(must.Get(f.Released(t.Context()))), 0)
	must.Fail(t, errOf(m.Join("g", own.evidence(t, m.Key))), api.CodeReleased)

	must.Get(f.adopt(own))
	must.Get(f.Release(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"}))
	must.Do(f.revoke("a"))
	must.Do(f.FinishRelease(t.Context(), "a"))
	must.Equal(t, "accepted after the revocation", f.accepts(own), false)
	must.Equal(t, "state", f.Get("a").State, api.StateRevoked)
}

func TestNodeHasItsSettingsBeforeAnyCertificate(t *testing.T) {
	node := func(zone string) string {
		return "node: {labels: {zone: " + zone + "}, taints: [new:NoSchedule], providerID: claims.sub}"
	}
	f := newFleet(t, node("claims.zone"))
	c := withCluster(f.Fixture)
	join := func(m *rostertest.Machine, zone string) error {
		return errOf(m.Join("g", rostertest.JWT(f.issuer.JWT(issuer.Claims{"sub": "m", "host": "a", "zone": zone}))))
	}
	m := f.Machine("")
	must.Fail(t, join(m, "not a label"), api.CodeRuleRefused, "label zone", "not a valid value")
	must.Do(join(m, "z1"))

	c.down = api.Errorf(api.CodeUnavailable, "down")
	must.Fail(t, errOf(m.Renew()), api.CodeUnavailable)
	must.Equal(t, "certificates", len(f.Get("a").Certificates), 0)
	c.down = nil
	must.Get(m.Send(m.Last))
	certify(m)
	must.Equal(t, "Node changes", fmt.Sprint(c.nodeChanges), "[set a {map[zone:z1] [{new  NoSchedule}] m}]")

	// Later, neither an unreachable cluster nor a rule that fails stops a renewal.
	f.SetGrant("g", lab.OIDC(f.issuer), "when: true", node(`'"z2"'`))
	c.down = errors.New("down")
	must.Get(m.Renew())
	c.down = nil
	must.Get(m.Sync())
	must.Contain(t, c.nodeChanges[1], "zone:z2")
	f.SetGrant("g", lab.OIDC(f.issuer), "when: true", node("claims.absent"))
	must.Contain(t, must.Get(m.Renew()).Plan.Warnings[0], "keeps its settings")
}

func TestMemberIsForgottenOnlyWhenItsNodeIsKnownToBeDeleted(t *testing.T) {
	f := newFleet(t, "forgetWithNode: true", "maxMembers: 3")
	c := withCluster(f.Fixture)
	certify(f.join("1", "a"))
	certify(f.join("2", "revoked"))
	f.join("3", "starting")
	must.Fail(t, errOf(f.try("4", "d")), api.CodeBusy, "full")
	must.Do(f.revoke("revoked"))
	must.Do(f.NodeDeleted(t.Context(), "a"))

	clear(c.nodes)
	c.down = errors.New("down")
	must.Fail(t, f.ForgetWithNodes(t.Context()), "", "down")
	must.Equal(t, "members while the cluster does not answer", len(f.AllMembers()), 3)
	c.down = nil
	must.Do(f.ForgetWithNodes(t.Context()))
	must.Do(f.NodeDeleted(t.Context(), "revoked"))
	must.Do(f.NodeDeleted(t.Context(), "starting"))
	if all := f.AllMembers(); len(all) != 2 || all[0].Name != "revoked" {
		t.Errorf("got %+v", all)
	}
}

func TestDeadMachinesNodeIsDeletedBeforeItsSuccessorIsCertified(t *testing.T) {
	f := newFleet(t, "replace: auto")
	c := withCluster(f.Fixture)
	certify(f.join("old", "a"))
	c.nodes["a"], c.nodes["foreign"] = nil, nil
	next := f.join("new", "a")
	must.Do(f.NodeDeleted(t.Context(), "a"))
	certify(next)
	must.Equal(t, "Node changes", strings.Join(c.nodeChanges, ", "), "delete a, set a {map[] [] }")
	certify(f.join("new", "a"))
	must.Equal(t, "Node changes after the same machine joined anew", len(c.nodeChanges), 2)
	must.Fail(t, errOf(f.try("x", "foreign")), api.CodeBusy, "Node")
}

func TestKubeletsRestartAFewAtATime(t *testing.T) {
	f := withTokenGrant(t)
	a, b, c := f.Joined("g", "a"), f.Joined("g", "b"), f.Joined("g", "c")
	turn := func(m *rostertest.Machine, done bool) error {
		return f.Turn(t.Context(), m.Key, api.TurnRequest{Done: done})
	}
	must.Do(errors.Join(turn(a, false), turn(b, false), turn(b, false)))
	must.Fail(t, turn(c, false), api.CodeRateLimited, "a, b")
	must.Do(errors.Join(turn(a, true), turn(c, false)))
	must.Fail(t, turn(a, false), api.CodeRateLimited, "b, c")
	f.Advance(3 * time.Minute)
	must.Do(turn(a, false))
	must.Fail(t, turn(f.Machine(""), false), api.CodeUnknownMember)
}

func TestHundredsOfInvitationsAreAppliedAtOnce(t *testing.T) {
	f := newFleet(t)
	var request api.ApplyRequest
	for i := range 300 {
		request.Invitations = append(request.Invitations, api.InvitationDocument{
			APIVersion: api.Version,
			Kind:       api.KindInvitation,
			Metadata:   api.Metadata{Name: ownName(i)},
			Spec:       api.InvitationSpec{Grant: "g", Subject: fmt.Sprint("s", i)},
		})
	}
	request.Invitations[299].Spec.Subject = "s0"
	must.Fail(t, errOf(f.Apply(t.Context(), rostertest.Admin, request)), api.CodeInvalid, "1 problem")
	must.Equal(t, "members", len(f.AllMembers()), 0)

	request.Invitations[299].Spec.Subject = "s299"
	must.Equal(t, "changed", must.Get(f.Apply(t.Context(), rostertest.Admin, request)).Changed, true)
	must.Equal(t, "name", must.Get(f.join("s7", "whatever").Sync()).Member.Name, "n7")
	must.Equal(t, "changed again", must.Get(f.Apply(t.Context(), rostertest.Admin, request)).Changed, false)
	must.Equal(t, "members", len(f.AllMembers()), 300)
}

func TestNodeIsLookedUpAgainIfItsMemberChangesMeanwhile(t *testing.T) {
	f := rostertest.New(t)
	c := withCluster(f)
	f.SetGrant("g", lab.Token, "forgetWithNode: true")
	m := f.Joined("g", "a")
	must.Get(m.Renew())

	// After the API server has said that the Node is gone, the kubelet registers it again and the agent syncs.
	delete(c.nodes, "a")
	c.lookedUp = sync.OnceFunc(func() {
		c.register("a")
		must.Get(m.Sync())
	})
	must.Do(f.NodeDeleted(t.Context(), "a"))
	must.Equal(t, "the member's state", f.Get("a").State, api.StateActive)
}

func TestNodeThatStillExistsIsLookedUpOnlyOnce(t *testing.T) {
	f := rostertest.New(t)
	c := withCluster(f)
	f.SetGrant("g", lab.Token, "forgetWithNode: true")
	m := f.Joined("g", "a")
	must.Get(m.Renew())

	lookups := 0
	c.lookedUp = func() {
		lookups++
		if lookups == 1 {
			must.Get(m.Sync())
		}
	}
	must.Do(f.NodeDeleted(t.Context(), "a"))
	must.Equal(t, "lookups", lookups, 1)
}
