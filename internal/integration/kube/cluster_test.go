package kube

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const testServerID = "this-server"

// rig is a real control plane.
type rig struct {
	*lab.Cluster
	// admin has an administrator's credentials.
	admin *Cluster
	// server has only the rights that CreateServerAccount installs, so each test also shows that those rights are
	// enough.
	server *Cluster
}

func load(t *testing.T, content []byte) (*Cluster, error) {
	path := lab.WriteFile(t, filepath.Join(t.TempDir(), "kubeconfig"), string(content))
	return Load(path, slog.New(slog.DiscardHandler))
}

func awaitRights(t *testing.T, cluster *Cluster, rights Rights) {
	lab.Await(t, "the server's rights", func() error {
		lacking, err := cluster.MissingRights(t.Context(), rights)
		if len(lacking) > 0 {
			return fmt.Errorf("it lacks %s", lacking)
		}
		return err
	})
}

func TestWithARealAPIServer(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	r := &rig{Cluster: lab.StartCluster(t)}
	r.admin = must.Get(Load(r.Kubeconfig, slog.New(slog.DiscardHandler)))

	rights := Rights{Sign: true, K3s: true}
	r.server = must.Get(load(t, must.Get(r.admin.CreateServerAccount(t.Context(), rights))))
	awaitRights(t, r.server, rights)
	t.Cleanup(r.server.Start(t.Context(), testServerID, false))
	must.Do(r.server.waitForSync(t.Context()))

	for name, test := range map[string]func(*testing.T){
		"RightsThatWereNotInstalledAreNamed":               r.missingRightsAreNamed,
		"APIServersNamesAndTheClusterDomainAreReserved":    r.namesAreReserved,
		"ClientCAsAreReadWithAndWithoutCredentials":        r.clientCAsAreRead,
		"ViewFollowsANodeFromCreationToDeletion":           r.viewFollowsANode,
		"SetNodeCreatesANodeOnlyWhenAsked":                 r.setNodeCreatesOnlyWhenAsked,
		"StaleNodeIsDeletedAndTheMembersOwnNodeIsKept":     r.onlyAStaleNodeIsDeleted,
		"StaleNodeWithAFinalizerIsReportedAsBusy":          r.finalizerMakesBusy,
		"ExposureListsOnlyThePodsOnTheNode":                r.exposureListsPodsOnTheNode,
		"SignIssuesACertificateAndDeletesItsRequest":       r.signDeletesItsRequest,
		"OnlyThisServersUnusedRequestsAreLeftovers":        r.onlyOwnLeftoversAreDeleted,
		"TrialSaysWhichSideRejectsTheOther":                r.trialNamesTheSide,
		"NodeThatRenewsItsOwnCertificateIsNoticed":         r.selfRenewalIsNoticed,
		"BootstrapTokenIsReadAndDeletedOnlyByItsOwnMember": r.bootstrapTokenHasOneOwner,
	} {
		t.Run(name, test)
	}
}

func (r *rig) createNode(t *testing.T, node *core.Node) string {
	return string(must.Get(r.admin.Connection.client.Nodes().Create(t.Context(), node, meta.CreateOptions{})).UID)
}

func (r *rig) missingRightsAreNamed(t *testing.T) {
	lacking := must.Get(r.server.MissingRights(t.Context(), Rights{Sign: true, Hub: true}))
	must.Equal(t, "it lacks a hub's right", slices.Contains(lacking, "bind clusterroles"), true)
	must.Equal(t, "it lacks a right that it has", slices.Contains(lacking, "approve signers"), false)
}

func (r *rig) namesAreReserved(t *testing.T) {
	reserved := must.Get(r.server.Reserved(t.Context()))
	for name, want := range map[string]bool{
		"api.lab.example":      true, // This name is only in the API server's certificate.
		"a.svc.lab.internal":   true,
		"worker-1.lab.example": false,
	} {
		_, got := reserved.Name(name)
		must.Equal(t, name+" is reserved", got, want)
	}
	kubeletConfig, known := r.server.KubeletConfig()
	must.Equal(t, "the kubelet configuration", kubeletConfig, lab.KubeletConfig)
	must.Equal(t, "the kubelet configuration is known", known, true)
}

func (r *rig) clientCAsAreRead(t *testing.T) {
	ca := must.Get(pki.ReadCerts(r.CACert))[0]
	lab.Await(t, "the published client CA", func() error {
		if !slices.ContainsFunc(must.Get(r.server.ClientCAs(t.Context())), ca.Equal) {
			return errors.New("the cluster's CA is not listed")
		}
		return nil
	})

	subjects := must.Get(ClientCANames(t.Context(), r.URL, r.server.CAs()))
	must.Equal(t, "subjects", fmt.Sprint(subjects), fmt.Sprint([][]byte{ca.RawSubject}))
}

// awaitEvent skips the events of other tests' Nodes.
func awaitEvent(t *testing.T, events <-chan string, node string) {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Timeout)
	defer cancel()
	for {
		select {
		case name := <-events:
			if name == node {
				return
			}
		case <-ctx.Done():
			t.Fatalf("there was no event for Node %s", node)
		}
	}
}

func (r *rig) viewFollowsANode(t *testing.T) {
	const name = "followed"
	ip := netip.MustParseAddr("192.0.2.7")
	uid := r.createNode(t, &core.Node{
		ObjectMeta: meta.ObjectMeta{Name: name},
		Status: core.NodeStatus{Addresses: []core.NodeAddress{
			{Type: core.NodeHostName, Address: name},
			{Type: core.NodeInternalIP, Address: ip.String()},
		}},
	})
	awaitEvent(t, r.server.RegisteredNodes(), name)
	must.Equal(t, "UID", fmt.Sprintln(r.server.NodeUID(name)), fmt.Sprintln(uid, true))
	must.Equal(t, "address", fmt.Sprintln(r.server.AddressOf(name)), fmt.Sprintln(ip, true))
	must.Equal(t, "Nodes at the address", fmt.Sprint(r.server.NodesAt(ip)), "[followed]")

	must.Equal(t, "it existed", must.Get(r.server.DeleteNode(t.Context(), name)), true)
	awaitEvent(t, r.server.DeletedNodes(), name)
	must.Equal(t, "UID afterwards", fmt.Sprintln(r.server.NodeUID(name)), fmt.Sprintln("", true))
	must.Equal(t, "it existed a second time", must.Get(r.server.DeleteNode(t.Context(), name)), false)
}

func (r *rig) setNodeCreatesOnlyWhenAsked(t *testing.T) {
	const name = "configured"
	var none api.NodeSettings
	inZone := func(zone string) api.NodeSettings { return api.NodeSettings{Labels: map[string]string{"zone": zone}} }

	must.Equal(t, "UID", must.Get(r.server.SetNode(t.Context(), name, "id", none, inZone("a"), nil)), "")
	must.Equal(t, "UID in the cluster", must.Get(r.server.LookUpNode(t.Context(), name)), "")

	created := must.Get(r.server.SetNode(t.Context(), name, "id", none, inZone("a"), &none))
	updated := must.Get(r.server.SetNode(t.Context(), name, "id", inZone("a"), inZone("b"), nil))
	node := must.Get(r.admin.get(t.Context(), name))
	must.Equal(t, "UID when created", created, string(node.UID))
	must.Equal(t, "UID when updated", updated, string(node.UID))
	must.Equal(t, "label", node.Labels["zone"], "b")
}

func (r *rig) onlyAStaleNodeIsDeleted(t *testing.T) {
	const name = "reused"
	var none api.NodeSettings
	uid := must.Get(r.server.SetNode(t.Context(), name, "first", none, none, &none))

	must.Do(r.server.DeleteStaleNode(t.Context(), name, "first"))
	must.Equal(t, "the member's own Node", must.Get(r.server.LookUpNode(t.Context(), name)), uid)

	must.Do(r.server.DeleteStaleNode(t.Context(), name, "second"))
	must.Equal(t, "the stale Node", must.Get(r.server.LookUpNode(t.Context(), name)), "")
	must.Do(r.server.DeleteStaleNode(t.Context(), name, "second"))
}

func (r *rig) finalizerMakesBusy(t *testing.T) {
	withFinalizer := meta.ObjectMeta{Name: "finalized", Finalizers: []string{"example.com/keep"}}
	r.createNode(t, &core.Node{ObjectMeta: withFinalizer})
	must.Fail(t, r.server.DeleteStaleNode(t.Context(), "finalized", "id"), api.CodeBusy, "still being deleted")
}

func (r *rig) exposureListsPodsOnTheNode(t *testing.T) {
	for pod, node := range map[string]string{"a": "exposed", "b": "exposed", "c": "elsewhere"} {
		must.Get(r.admin.Connection.client.Pods(meta.NamespaceDefault).Create(t.Context(), &core.Pod{
			ObjectMeta: meta.ObjectMeta{Name: pod},
			Spec: core.PodSpec{
				NodeName:         node,
				Containers:       []core.Container{{Name: "main", Image: "none"}},
				ImagePullSecrets: []core.LocalObjectReference{{Name: "shared"}, {Name: pod}},
			},
		}, meta.CreateOptions{}))
	}

	secrets, accounts, err := r.server.Exposure(t.Context(), "exposed")
	must.Do(err)
	must.Equal(t, "Secrets", fmt.Sprint(secrets), "[default/a default/b default/shared]")
	must.Equal(t, "service accounts", fmt.Sprint(accounts), "[default/default]")
}

func kubeletProfile(node string) api.Profile {
	return api.Profile{
		Name:       api.ProfileKubelet,
		CommonName: api.NodeUserPrefix + node,
		Groups:     []string{"system:nodes"},
		Usages:     []api.Usage{api.UsageClient},
		TTL:        api.Duration(time.Hour),
	}
}

func newCSR(profile api.Profile) (*x509.CertificateRequest, crypto.Signer) {
	key := must.Get(pki.NewKey())
	return must.Get(pki.ParseCSR(must.Get(pki.NewCSR(profile, key)))), key
}

// signKubelet tries again if the signing times out, as it may while the controller manager is starting.
func (r *rig) signKubelet(t *testing.T, node string) (chain []*x509.Certificate, key crypto.Signer) {
	csr, key := newCSR(kubeletProfile(node))
	lab.Await(t, "a certificate", func() (err error) {
		chain, err = r.server.Sign(t.Context(), kubeletProfile(node), csr)
		return err
	})
	return chain, key
}

// requestsOf returns the names of the CertificateSigningRequests that have a server's label.
func (r *rig) requestsOf(t *testing.T, serverID string) (names []string) {
	options := meta.ListOptions{LabelSelector: serverLabel + "=" + serverID}
	for _, request := range must.Get(r.admin.Connection.client.CSRs().List(t.Context(), options)).Items {
		names = append(names, request.Name)
	}
	return names
}

func (r *rig) signDeletesItsRequest(t *testing.T) {
	chain, key := r.signKubelet(t, "signed")
	must.Equal(t, "subject", chain[0].Subject.CommonName, api.NodeUserPrefix+"signed")
	must.Equal(t, "it is for the key", pki.SameKey(chain[0].PublicKey, key.Public()), true)
	must.Equal(t, "it has the profile's TTL", chain[0].NotAfter.Sub(chain[0].NotBefore) < 2*time.Hour, true)
	must.Equal(t, "requests after a success", fmt.Sprint(r.requestsOf(t, testServerID)), "[]")

	// The signer for kubelets refuses a subject that is not a node's.
	notANode := kubeletProfile("")
	notANode.CommonName = "someone"
	csr, _ := newCSR(notANode)
	_, err := r.server.Sign(t.Context(), notANode, csr)
	must.Fail(t, err, api.CodeUnavailable, "did not sign")
	must.Equal(t, "requests after a failure", fmt.Sprint(r.requestsOf(t, testServerID)), "[]")
}

func (r *rig) onlyOwnLeftoversAreDeleted(t *testing.T) {
	csr, _ := newCSR(kubeletProfile("left"))
	for name, serverID := range map[string]string{"leftover": "one", "in-use": "one", "of-another": "another"} {
		must.Get(r.admin.Connection.client.CSRs().Create(t.Context(), &kubeclient.CSR{
			ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{serverLabel: serverID}},
			Spec:       requestSpec("custom", csr),
		}, meta.CreateOptions{}))
	}

	signer := newSigner(r.server.Connection.client, slog.New(slog.DiscardHandler))
	signer.serverID = "one"
	signer.openRequests.Store("in-use", nil)
	must.Do(signer.deleteLeftovers(t.Context()))
	must.Equal(t, "this server's requests", fmt.Sprint(r.requestsOf(t, "one")), "[in-use]")
	must.Equal(t, "the other server's requests", fmt.Sprint(r.requestsOf(t, "another")), "[of-another]")
}

func (r *rig) trialNamesTheSide(t *testing.T) {
	chain, key := r.signKubelet(t, "trial")
	must.Do(r.server.Try(t.Context(), chain, key, r.server.CAFile()))
	restricted := must.Get(r.server.RestrictsNodes(t.Context(), chain, key, r.server.CAFile()))
	must.Equal(t, "nodes are restricted", restricted, true)

	otherCA := must.Get(pki.NewCA("other", time.Now()))
	err := r.server.Try(t.Context(), chain, key, pki.EncodeCerts(otherCA.Cert()))
	must.Fail(t, err, "", "would no longer trust the API server")

	fromOtherCA := must.Get(otherCA.Sign(kubeletProfile("trial"), key.Public(), time.Now()))
	err = r.server.Try(t.Context(), []*x509.Certificate{fromOtherCA}, key, r.server.CAFile())
	must.Fail(t, err, "", "--client-ca-file")
}

func (r *rig) selfRenewalIsNoticed(t *testing.T) {
	const name = "leaving"
	chain, key := r.signKubelet(t, name)
	must.Equal(t, "renewals before", len(must.Get(r.server.SelfRenewals(t.Context()))), 0)

	node := must.Get(load(t, must.Get(kubeconfig.Config{
		Server: r.URL,
		CAs:    r.server.CAFile(),
		Cert:   pki.EncodeCerts(chain...),
		Key:    must.Get(pki.EncodeKey(key)),
	}.Encode())))
	csr, _ := newCSR(kubeletProfile(name))
	lab.Await(t, "the node's own certificate", func() error {
		_, err := node.RequestAsKubelet(t.Context(), csr)
		return err
	})
	must.Equal(t, "it has not renewed", must.Get(r.server.SelfRenewals(t.Context()))[name].IsZero(), false)
}

func (r *rig) bootstrapTokenHasOneOwner(t *testing.T) {
	const id, secret = "abcdef", "0123456789abcdef"
	expires := time.Now().Add(time.Hour).Truncate(time.Second).UTC()
	must.Do(r.server.CreateBootstrapToken(t.Context(), "owner", id, secret, expires))
	readAs := func(member string) string { return fmt.Sprintln(r.server.BootstrapToken(t.Context(), member, id)) }
	absent := fmt.Sprintln("", time.Time{}, nil)

	must.Equal(t, "another member's view", readAs("other"), absent)
	must.Do(r.server.DeleteBootstrapToken(t.Context(), "other", id))
	must.Equal(t, "the owner's view", readAs("owner"), fmt.Sprintln(secret, expires, nil))

	must.Do(r.server.DeleteBootstrapToken(t.Context(), "owner", id))
	must.Equal(t, "the owner's view after deleting", readAs("owner"), absent)
}
