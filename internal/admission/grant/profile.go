package grant

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// MaxProfiles limits a grant's certificates.
	MaxProfiles = 16
	// maxProfileList limits a profile's groups, and its DNS names.
	maxProfileList = 16
	maxSubjectPart = 256

	placeholder      = "{name}"
	agentPlaceholder = "{agent}"
	// ocmPrefix starts the identities that Open Cluster Management expects, and none of Kubernetes' own.
	ocmPrefix = "system:open-cluster-management:"
	nodeUser  = api.NodeUserPrefix
	nodeGroup = api.NodeGroup
)

var builtIn = map[string]api.ProfileSpec{
	api.ProfileKubelet:       {CommonName: nodeUser + placeholder, Groups: []string{nodeGroup}},
	api.ProfileKubeletServer: {CommonName: nodeUser + placeholder, Groups: []string{nodeGroup}, Usages: []api.Usage{api.UsageServer}},
	api.ProfileKubeProxy:     {CommonName: api.KubeProxyUser},
}

// clusterProfile is built in for role cluster alone, so other grants may use its name.
var clusterProfile = api.ProfileSpec{
	CommonName: api.ClusterPrefix + placeholder + ":" + agentPlaceholder, Groups: []string{api.ClusterPrefix + placeholder, api.GroupMembers},
}

func (g *Grant) builtIn(name string) (api.ProfileSpec, bool) {
	if g.Spec.Role == api.RoleCluster && name == api.ProfileCluster {
		return clusterProfile, true
	}
	spec, ok := builtIn[name]
	return spec, ok
}

// Profiles returns the certificates of the named member, in the grant's order.
// Only a cluster's agent has a name. The caller adds what the grant cannot
// know: keypairs and addresses.
func (g *Grant) Profiles(member, agent string) []api.Profile {
	profiles := make([]api.Profile, len(g.Spec.Certificates))
	for i, spec := range g.Spec.Certificates {
		p := api.Profile{Name: spec.Name, Keyset: cmp.Or(spec.Keyset, api.KeysetKubernetes), TTL: cmp.Or(spec.TTL, g.Spec.TTL)}
		fixed, isBuiltIn := g.builtIn(spec.Name)
		if isBuiltIn {
			spec = fixed
		}
		p.CommonName = strings.ReplaceAll(strings.ReplaceAll(spec.CommonName, placeholder, member), agentPlaceholder, agent)
		p.Groups = expand(spec.Groups, member)
		if p.Usages = spec.Usages; len(p.Usages) == 0 {
			p.Usages = []api.Usage{api.UsageClient}
		}
		if !isBuiltIn && p.Keyset == api.KeysetKubernetes && p.Has(api.UsageClient) && !slices.Contains(p.Groups, api.GroupMembers) {
			p.Groups = append(p.Groups, api.GroupMembers)
		}
		if p.Has(api.UsageServer) {
			p.DNSNames = expand(append([]string{placeholder}, spec.DNSNames...), member)
		}
		profiles[i] = p
	}
	return profiles
}

func expand(templates []string, member string) []string {
	var values []string
	for _, template := range templates {
		if value := strings.ReplaceAll(template, placeholder, member); !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}

// ProfileField is the path of a grant's i'th profile, for a report.
func ProfileField(i int) string { return fmt.Sprintf("spec.certificates[%d]", i) }

func (g *Grant) checkProfiles(r *Report) {
	seen := map[string]bool{}
	for i, spec := range checkLength(r, "spec.certificates", g.Spec.Certificates, MaxProfiles) {
		field := ProfileField(i)
		r.check(field, names.CheckLabel(spec.Name))
		if seen[spec.Name] {
			r.Fail(field, "profile %s is listed twice", spec.Name)
		}
		seen[spec.Name] = true
		if spec.TTL != 0 {
			r.checkTTL(field+".ttl", spec.TTL)
		}
		switch _, fixed := g.builtIn(spec.Name); {
		case fixed && !reflect.DeepEqual(spec, api.ProfileSpec{Name: spec.Name, TTL: spec.TTL}):
			r.Fail(field, "profile %s is built in, and only its ttl can be set: give your own another name", spec.Name)
		case !fixed && spec.CommonName == "":
			r.Fail(field, "%.70q is not a built-in profile (%s, %s, %s): to define one, give its name and commonName",
				spec.Name, api.ProfileKubelet, api.ProfileKubeletServer, api.ProfileKubeProxy)
		case !fixed:
			if g.Spec.Role == api.RoleCluster {
				// An agent chooses its name, so that may only follow the cluster's.
				spec.CommonName = strings.Replace(spec.CommonName, placeholder+":"+agentPlaceholder, placeholder+":agent", 1)
			}
			r.checkDefinition(field, spec)
		}
	}
}

func (r *Report) checkDefinition(field string, spec api.ProfileSpec) {
	if spec.Keyset == api.KeysetRoot {
		r.Fail(field+".keyset", "keyset %s signs only the certificates of muster's servers", api.KeysetRoot)
	}
	for i, usage := range checkLength(r, field+".usages", spec.Usages, 2) {
		checkChoice(r, fmt.Sprintf("%s.usages[%d]", field, i), usage, api.UsageClient, api.UsageServer)
	}

	r.checkSubjectPart(field+".commonName", spec.CommonName)
	for i, group := range checkLength(r, field+".groups", spec.Groups, maxProfileList) {
		r.checkSubjectPart(fmt.Sprintf("%s.groups[%d]", field, i), group)
	}
	r.check(field+".groups", pki.CheckGroups(spec.Groups))
	client := len(spec.Usages) == 0 || slices.Contains(spec.Usages, api.UsageClient)
	if client && (spec.CommonName == placeholder || slices.Contains(spec.Groups, placeholder)) {
		r.Warn(field, "a member named after an existing user or group would get its rights: put a prefix before %s", placeholder)
	}

	if len(spec.DNSNames) > 0 && !slices.Contains(spec.Usages, api.UsageServer) {
		r.Fail(field+".dnsNames", "only a profile with usage %s has DNS names", api.UsageServer)
	}
	for i, template := range checkLength(r, field+".dnsNames", spec.DNSNames, maxProfileList) {
		field, name := fmt.Sprintf("%s.dnsNames[%d]", field, i), strings.ReplaceAll(template, placeholder, "name")
		r.check(field, names.CheckDNS(name))
		if why, reserved := names.Always().Name(name); reserved {
			r.Fail(field, "%s is reserved: it is %s", template, why)
		}
	}
}

// checkSubjectPart checks a user's or a group's name. A member's name has no
// colon, so what stands before the first one here is all that can.
func (r *Report) checkSubjectPart(field, template string) {
	prefix, _, hasPrefix := strings.Cut(template, ":")
	switch {
	case template == "" || len(template) > maxSubjectPart || template != display.Printable(strings.TrimSpace(template)):
		r.Fail(field, "it must be 1 to %d printable characters, with no space at either end", maxSubjectPart)
	case strings.ContainsAny(strings.ReplaceAll(template, placeholder, ""), "{}"):
		r.Fail(field, "the only placeholder is %s, or in the commonName of role cluster, %[1]s:%s", placeholder, agentPlaceholder)
	case strings.HasPrefix(template, nodeUser) || template == nodeGroup:
		r.Fail(field, "%s is a node's identity, which only the profiles %s and %s give", template, api.ProfileKubelet, api.ProfileKubeletServer)
	case strings.HasPrefix(template, ocmPrefix):
	case hasPrefix && strings.Contains(template, placeholder) && (prefix == "system" || prefix == "kubeadm" || strings.Contains(prefix, placeholder)):
		r.Fail(field, "with %s, a member's name could pick one of Kubernetes' own identities: start with a prefix of your own, as in myapp:%s", template, placeholder)
	}
}
