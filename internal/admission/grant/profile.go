package grant

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
)

const (
	// namePlaceholder stands for the member's name in a profile.
	namePlaceholder = "{name}"
	// agentPlaceholder stands for the name of a cluster's agent.
	agentPlaceholder = "{agent}"
)

// nodeProfiles are the built-in profiles for the components of a node.
var nodeProfiles = map[string]api.ProfileSpec{
	api.ProfileKubelet: {
		CommonName: api.NodeUserPrefix + namePlaceholder,
		Groups:     []string{api.NodeGroup},
	},
	api.ProfileKubeletServer: {
		CommonName: api.NodeUserPrefix + namePlaceholder,
		Groups:     []string{api.NodeGroup},
		Usages:     []api.Usage{api.UsageServer},
	},
	api.ProfileKubeProxy: {
		CommonName: api.KubeProxyUser,
	},
}

// clusterProfile is built in only for role cluster. A grant with another role may define its own profile of that name.
var clusterProfile = api.ProfileSpec{
	CommonName: api.ClusterPrefix + namePlaceholder + ":" + agentPlaceholder,
	Groups:     []string{api.ClusterPrefix + namePlaceholder, api.GroupMembers},
}

// builtInProfile returns the definition of a profile, if the profile is built in for the grant's role.
func (g *Grant) builtInProfile(name string) (api.ProfileSpec, bool) {
	if g.Spec.Role == api.RoleCluster && name == api.ProfileCluster {
		return clusterProfile, true
	}
	spec, ok := nodeProfiles[name]
	return spec, ok
}

// Profiles returns the certificates that a member is to hold, in the order in which the grant lists them. agent is ""
// unless the member is a cluster.
//
// The caller must add the keypairs and the IP addresses, which the grant does not know.
func (g *Grant) Profiles(member, agent string) []api.Profile {
	profiles := make([]api.Profile, len(g.Spec.Certificates))
	for i, spec := range g.Spec.Certificates {
		profiles[i] = g.expandProfile(spec, member, agent)
	}
	return profiles
}

func (g *Grant) expandProfile(listed api.ProfileSpec, member, agent string) api.Profile {
	definition, isBuiltIn := g.builtInProfile(listed.Name)
	if !isBuiltIn {
		definition = listed
	}

	commonName := strings.ReplaceAll(definition.CommonName, namePlaceholder, member)
	profile := api.Profile{
		Name:       listed.Name,
		Keyset:     cmp.Or(listed.Keyset, api.KeysetKubernetes),
		TTL:        cmp.Or(listed.TTL, g.Spec.TTL),
		CommonName: strings.ReplaceAll(commonName, agentPlaceholder, agent),
		Groups:     expandAll(definition.Groups, member),
		Usages:     definition.Usages,
	}
	if len(profile.Usages) == 0 {
		profile.Usages = []api.Usage{api.UsageClient}
	}

	// This group makes the API server ask muster whether the certificate is revoked.
	isAPIServerClient := profile.Keyset == api.KeysetKubernetes && profile.Has(api.UsageClient)
	if !isBuiltIn && isAPIServerClient && !slices.Contains(profile.Groups, api.GroupMembers) {
		profile.Groups = append(profile.Groups, api.GroupMembers)
	}
	if profile.Has(api.UsageServer) {
		profile.DNSNames = expandAll(append([]string{namePlaceholder}, definition.DNSNames...), member)
	}
	return profile
}

// expandAll puts the member's name into each template, and leaves out duplicate results.
func expandAll(templates []string, member string) []string {
	var values []string
	for _, template := range templates {
		value := strings.ReplaceAll(template, namePlaceholder, member)
		if !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}
