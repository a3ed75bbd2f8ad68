package grant_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// profile returns the line of a spec that defines one profile, named p.
func profile(fields string) string { return "certificates: [{name: p, " + fields + "}]" }

func describe(p api.Profile) string {
	return fmt.Sprintf("%s %v %v %v", p.CommonName, p.Groups, p.Usages, p.DNSNames)
}

func TestBuiltInProfilesHaveTheIdentitiesOfKubernetes(t *testing.T) {
	g := mustCompile(t, "certificates: [kubelet, kubelet-server, kube-proxy]")
	profiles := g.Profiles("w1", "")

	must.Equal(t, "kubelet", describe(profiles[0]), "system:node:w1 [system:nodes] [client] []")
	must.Equal(t, "kubelet-server", describe(profiles[1]), "system:node:w1 [system:nodes] [server] [w1]")
	must.Equal(t, "kube-proxy", describe(profiles[2]), "system:kube-proxy [] [client] []")
}

func TestClusterProfileIsBuiltInOnlyForRoleCluster(t *testing.T) {
	builtIn := mustCompile(t, "role: cluster").Profiles("east", "a1")[0]
	must.Equal(t, "role cluster", describe(builtIn),
		"muster:cluster:east:a1 [muster:cluster:east muster:members] [client] []")

	custom := mustCompile(t, "certificates: [{name: cluster, commonName: app}]").Profiles("w1", "")[0]
	must.Equal(t, "role node", custom.CommonName, "app")
}

func TestCustomProfileIsExpandedForTheMember(t *testing.T) {
	for _, test := range []struct{ fields, want string }{
		// Only a client of the API server is put into the group muster:members, and only once.
		{"commonName: 'app:{name}', groups: ['of:{name}']", "app:w1 [of:w1 muster:members] [client] []"},
		{"commonName: app, groups: ['muster:members']", "app [muster:members] [client] []"},
		{"commonName: app, keyset: etcd", "app [] [client] []"},

		// A serving certificate always has the member's name, and no name twice.
		{"commonName: app, usages: [server]", "app [] [server] [w1]"},
		{"commonName: app, usages: [server], dnsNames: ['{name}.example', w1]", "app [] [server] [w1 w1.example]"},
	} {
		must.Equal(t, test.fields, describe(mustCompile(t, profile(test.fields)).Profiles("w1", "")[0]), test.want)
	}
}

func TestProfileInheritsTheTTLAndKeysetThatItDoesNotSet(t *testing.T) {
	g := mustCompile(t, "ttl: 2h", "certificates: [{name: kubelet, ttl: 1h}, {name: p, commonName: p, keyset: etcd}]")
	profiles := g.Profiles("w1", "")

	must.Equal(t, "kubelet", profiles[0].TTL.String()+" "+profiles[0].Keyset, "1h kubernetes")
	must.Equal(t, "p", profiles[1].TTL.String()+" "+profiles[1].Keyset, "2h etcd")
}

func TestInvalidProfileIsRefused(t *testing.T) {
	const field = "spec.certificates[0]"
	mustRefuseEach(t, []finding{
		{"certificates: [kublet]", field, "not a built-in"},
		{"certificates: [kubelet, kubelet]", "spec.certificates[1]", "twice"},
		{"certificates: [{name: kubelet, groups: [x]}]", field, "only its ttl"},
		{"certificates: [{name: kubelet, keyset: etcd}]", field, "only its ttl"},
		{"certificates: [{name: ../p, commonName: p}]", field, "not a valid name"},
		{profile("commonName: p, keyset: root"), field + ".keyset", "muster's servers"},
		{profile("commonName: ' p'"), field + ".commonName", "no space"},
		{profile("commonName: p, usages: [ca]"), field + ".usages[0]", "not one of"},
		{profile("commonName: p, dnsNames: [a.example]"), field + ".dnsNames", "usage server"},
	})
}

func TestReservedIdentityIsRefusedAsUserAndAsGroup(t *testing.T) {
	for template, says := range map[string]string{
		"system:node:other":      "a node's identity",
		"system:node:{name}":     "a node's identity",
		"system:nodes":           "a node's identity",
		"system:{name}":          "could pick",
		"system:kube-{name}":     "could pick",
		"kubeadm:{name}":         "could pick",
		"{name}:masters":         "could pick",
		"sys{name}:masters":      "could pick",
		"{host}":                 "placeholder",
		"app:{name}:{agent}":     "placeholder",
		strings.Repeat("a", 257): "1 to 256",
	} {
		mustRefuseEach(t, []finding{
			{profile("commonName: '" + template + "'"), "spec.certificates[0].commonName", says},
			{profile("commonName: p, groups: ['" + template + "']"), "spec.certificates[0].groups[0]", says},
		})
	}
}

func TestAdministratorsGroupsAreRefused(t *testing.T) {
	for _, group := range []string{"system:masters", "kubeadm:cluster-admins"} {
		spec := profile("commonName: p, groups: [ok, '" + group + "']")
		mustRefuseEach(t, []finding{{spec, "spec.certificates[0].groups", group}})
	}
}

func TestIdentityThatNoMemberNameCanMakeReservedIsAccepted(t *testing.T) {
	for template, want := range map[string]string{
		"app:{name}":                            "app:masters",
		"app:system:{name}":                     "app:system:masters",
		"system:monitoring":                     "system:monitoring",
		"system:open-cluster-management:{name}": "system:open-cluster-management:masters",
	} {
		g := mustCompile(t, profile("commonName: '"+template+"'"))
		must.Equal(t, template, g.Profiles("masters", "")[0].CommonName, want)
	}
}

func TestReservedOrInvalidDNSNameIsRefused(t *testing.T) {
	for name, says := range map[string]string{
		"kubernetes":           "reserved",
		"kubernetes.default":   "reserved",
		"{name}.default.svc":   "reserved",
		"{name}.cluster.local": "reserved",
		"localhost":            "reserved",
		"*.example":            "not a valid name",
		"10.0.0.1":             "not a valid name",
	} {
		spec := profile("commonName: p, usages: [server], dnsNames: ['" + name + "']")
		mustRefuseEach(t, []finding{{spec, "spec.certificates[0].dnsNames[0]", says}})
	}
}

func TestEachClusterMustGetItsOwnClientIdentity(t *testing.T) {
	const field = "spec.certificates[0]"
	cluster := func(fields string) string { return "role: cluster\n" + profile(fields) }

	g := mustCompile(t, cluster("commonName: 'hub:{name}:{agent}'"))
	must.Equal(t, "user", g.Profiles("east", "a1")[0].CommonName, "hub:east:a1")

	mustRefuseEach(t, []finding{
		{cluster("commonName: hub"), field + ".commonName", "must have {name}"},
		{cluster("commonName: 'hub:{agent}:{name}'"), field + ".commonName", "placeholder"},
		{cluster("commonName: 'hub:{name}', keyset: etcd"), field, "keyset kubernetes"},
		{cluster("commonName: 'hub:{name}', usages: [client, server]"), field, "client certificate"},
	})
}
