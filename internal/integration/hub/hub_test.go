package hub

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// spokes is a roster that has exactly these members.
type spokes []roster.Spoke

func (s spokes) Spokes(context.Context) ([]roster.Spoke, error) { return s, nil }
func (s spokes) ExpectsSpokes(context.Context) (bool, error)    { return len(s) > 0, nil }

func activeSpoke(name string) roster.Spoke {
	return roster.Spoke{
		Name:    name,
		ID:      name + "-id",
		Grant:   "clusters",
		State:   api.StateActive,
		Claim:   records.Claim{Owner: name + "-owner"},
		Binding: records.Binding{User: name + "-agent", Role: api.DefaultClusterRole},
	}
}

// rig is one muster on a real API server. Each rig has a pin of its own.
type rig struct {
	*testing.T
	hub      *Hub
	newOther func() *Hub
}

func TestWithARealAPIServer(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	cluster := lab.NewCluster(t)
	cluster.StartAPIServer(t)
	config := must.Get(clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig))
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}

	var pin api.Pin
	newHub := func() *Hub {
		pin[0]++
		return must.Get(New(config, pin))
	}
	for name, test := range map[string]func(rig){
		"BindCanBeRepeatedAndUnbindKeepsTheNamespace":     bindAndUnbind,
		"NamespaceOfSomeoneElseIsBoundOnlyIfItWasGiven":   foreignNamespaceIsRefused,
		"CustomRoleMustExistAndIsBoundWithTheLeaseRole":   customRoleIsBound,
		"EditedBuiltInRoleIsKept":                         editedRoleIsKept,
		"PassRemovesRevokedRightsAndRestoresMissingOnes":  bindingsFollowTheRoster,
		"MemberClustersFollowTheRosterOfTheirOwnMuster":   clustersFollowTheRoster,
		"PassForOneSpokeGoesOnAfterAFailureForAnotherOne": oneFailureStopsNoOther,
	} {
		t.Run(name, func(t *testing.T) { test(rig{T: t, hub: newHub(), newOther: newHub}) })
	}
}

// rights describes every RoleBinding in a namespace, as USER:ROLE.
func (r rig) rights(namespace string) string {
	var all []string
	for _, binding := range must.Get(r.hub.client.RoleBindings(namespace).List(r.Context(), meta.ListOptions{})).Items {
		all = append(all, binding.Subjects[0].Name+":"+binding.RoleRef.Name)
	}
	return strings.Join(all, " ")
}

func (r rig) hasLease(namespace string) bool {
	_, found := must.Get(r.hub.listLeases(r.Context()))[namespace]
	return found
}

func (r rig) createNamespace(name string) (uid string) {
	namespace := &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: name}}
	return string(must.Get(r.hub.client.Namespaces().Create(r.Context(), namespace, meta.CreateOptions{})).UID)
}

func bindAndUnbind(r rig) {
	for range 2 {
		must.Do(r.hub.Bind(r.Context(), activeSpoke("paris")))
		must.Equal(r, "rights", r.rights("paris"), "paris-agent:muster-cluster")
		must.Equal(r, "it has a Lease", r.hasLease("paris"), true)
	}

	must.Do(r.newOther().Unbind(r.Context(), "paris"))
	must.Equal(r, "rights after another muster unbinds", r.rights("paris"), "paris-agent:muster-cluster")
	must.Do(r.hub.Unbind(r.Context(), "paris"))
	must.Equal(r, "rights after unbinding", r.rights("paris"), "")
	must.Equal(r, "the namespace's owner", must.Get(r.hub.Namespace(r.Context(), "paris")).Owner, "paris-owner")
}

func foreignNamespaceIsRefused(r rig) {
	uid := r.createNamespace("payroll")
	spoke := activeSpoke("payroll")
	must.Fail(r, r.hub.Bind(r.Context(), spoke), api.CodeNameTaken, "was not made for member payroll")
	must.Equal(r, "rights", r.rights("payroll"), "")

	spoke.Claim.Given = uid
	must.Do(r.hub.Bind(r.Context(), spoke))
	must.Equal(r, "rights in a given namespace", r.rights("payroll"), "payroll-agent:muster-cluster")
}

func customRoleIsBound(r rig) {
	spoke := activeSpoke("rome")
	must.Do(r.hub.Bind(r.Context(), spoke))

	spoke.Binding.Role = "custom"
	must.Fail(r, r.hub.CheckRole(r.Context(), "custom"), api.CodeUnavailable, "no ClusterRole custom")
	must.Fail(r, r.hub.Bind(r.Context(), spoke), api.CodeUnavailable, "no ClusterRole custom")

	role := &rbac.ClusterRole{ObjectMeta: meta.ObjectMeta{Name: "custom"}}
	must.Get(r.hub.client.ClusterRoles().Create(r.Context(), role, meta.CreateOptions{}))
	must.Do(r.hub.CheckRole(r.Context(), "custom"))
	must.Do(r.hub.Bind(r.Context(), spoke))
	must.Equal(r, "rights", r.rights("rome"), "rome-agent:custom rome-agent:muster-cluster-lease")
}

func editedRoleIsKept(r rig) {
	roles := r.hub.client.ClusterRoles()
	withoutRules := &rbac.ClusterRole{ObjectMeta: meta.ObjectMeta{Name: api.DefaultClusterRole}}
	must.Get(roles.Update(r.Context(), withoutRules, meta.UpdateOptions{}))

	must.Do(r.hub.Bind(r.Context(), activeSpoke("oslo")))
	must.Equal(r, "rules", len(must.Get(roles.Get(r.Context(), api.DefaultClusterRole, meta.GetOptions{})).Rules), 0)
}

func bindingsFollowTheRoster(r rig) {
	revoked, forgotten, replaced := activeSpoke("revoked"), activeSpoke("forgotten"), activeSpoke("replaced")
	withoutLease := activeSpoke("without-lease")
	must.Do(r.hub.Bindings(spokes{revoked, forgotten, replaced, withoutLease})(r.Context()))
	must.Equal(r, "rights at first", r.rights("revoked"), "revoked-agent:muster-cluster")
	must.Do(r.newOther().Bind(r.Context(), activeSpoke("of-another")))

	revoked.Binding = records.Binding{}
	replaced.Binding.User = "successor"
	must.Do(r.hub.client.Leases("without-lease").Delete(r.Context(), api.ClusterLease, meta.DeleteOptions{}))
	must.Do(r.hub.Bindings(spokes{revoked, replaced, withoutLease})(r.Context()))

	must.Equal(r, "a revoked spoke", r.rights("revoked"), "")
	must.Equal(r, "a forgotten spoke", r.rights("forgotten"), "")
	must.Equal(r, "a replaced agent", r.rights("replaced"), "successor:muster-cluster")
	must.Equal(r, "another muster's spoke", r.rights("of-another"), "of-another-agent:muster-cluster")
	must.Equal(r, "the Lease is back", r.hasLease("without-lease"), true)
}

func oneFailureStopsNoOther(r rig) {
	r.createNamespace("taken")
	must.Fail(r, r.hub.Bindings(spokes{activeSpoke("taken"), activeSpoke("next")})(r.Context()), api.CodeNameTaken)
	must.Equal(r, "rights", r.rights("next"), "next-agent:muster-cluster")
}

func clustersFollowTheRoster(r rig) {
	namesOf := func(h *Hub) string {
		return fmt.Sprint(slices.Sorted(maps.Keys(must.Get(h.listClusters(r.Context())))))
	}
	// The first pass defines the kind, which the API server serves a moment later.
	firstPass := r.hub.Clusters(spokes{activeSpoke("lima"), activeSpoke("quito")})
	lab.Await(r, "the MemberClusters", func() error { return firstPass(r.Context()) })
	must.Equal(r, "MemberClusters", namesOf(r.hub), "[lima quito]")
	other := r.newOther()
	must.Do(other.Clusters(spokes{activeSpoke("cairo")})(r.Context()))

	locked := activeSpoke("lima")
	locked.State = api.StateLocked
	must.Do(r.hub.Clusters(spokes{locked})(r.Context()))
	must.Equal(r, "MemberClusters afterwards", namesOf(r.hub), "[lima]")
	must.Equal(r, "the other muster's", namesOf(other), "[cairo]")
	status := must.Get(r.hub.listClusters(r.Context()))["lima"]
	must.Equal(r, "status", status.MemberID+" "+status.Conditions[0].Reason, "lima-id Locked")
}
