package grant

import (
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
	// MaxProfiles is the maximum number of certificates in a grant.
	MaxProfiles = 16
	// maxProfileList is the maximum number of groups in a profile, and also of DNS names.
	maxProfileList = 16
	// maxIdentityBytes is the maximum length of the name of a user, a group or a ClusterRole.
	maxIdentityBytes = 256

	// ocmPrefix starts the identities that Open Cluster Management expects. No identity of Kubernetes itself has it.
	ocmPrefix = "system:open-cluster-management:"
)

// ProfileField returns the path of the profile at index i of a grant, for use in a [Report].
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
		if _, isBuiltIn := g.builtInProfile(spec.Name); isBuiltIn {
			checkBuiltInProfile(r, field, spec)
		} else {
			checkCustomProfile(r, field, spec, g.Spec.Role)
		}
	}
}

func checkBuiltInProfile(r *Report, field string, spec api.ProfileSpec) {
	if !reflect.DeepEqual(spec, api.ProfileSpec{Name: spec.Name, TTL: spec.TTL}) {
		r.Fail(field, "profile %s is built in, and only its ttl can be set: "+
			"to define your own profile, give it another name", spec.Name)
	}
}

func checkCustomProfile(r *Report, field string, spec api.ProfileSpec, role api.Role) {
	if spec.CommonName == "" {
		r.Fail(field, "%.70q is not a built-in profile (%s, %s, %s): to define a profile, give its name and commonName",
			spec.Name, api.ProfileKubelet, api.ProfileKubeletServer, api.ProfileKubeProxy)
		return
	}
	if role == api.RoleCluster {
		// An agent chooses its own name, so {agent} is safe only directly after the cluster's name. Replace that one
		// use with plain text. checkIdentity then refuses any other use as an unknown placeholder.
		const safeUse = namePlaceholder + ":" + agentPlaceholder
		spec.CommonName = strings.Replace(spec.CommonName, safeUse, namePlaceholder+":agent", 1)
	}

	if spec.Keyset == api.KeysetRoot {
		r.Fail(field+".keyset", "keyset %s signs only the certificates of muster's servers", api.KeysetRoot)
	}
	usages := []api.Usage{api.UsageClient, api.UsageServer}
	for i, usage := range checkLength(r, field+".usages", spec.Usages, len(usages)) {
		checkChoice(r, fmt.Sprintf("%s.usages[%d]", field, i), usage, usages...)
	}
	checkUserAndGroups(r, field, spec)
	checkDNSNames(r, field, spec)
}

func checkUserAndGroups(r *Report, field string, spec api.ProfileSpec) {
	checkIdentity(r, field+".commonName", spec.CommonName)
	for i, group := range checkLength(r, field+".groups", spec.Groups, maxProfileList) {
		checkIdentity(r, fmt.Sprintf("%s.groups[%d]", field, i), group)
	}
	r.check(field+".groups", pki.CheckGroups(spec.Groups))

	isClient := len(spec.Usages) == 0 || slices.Contains(spec.Usages, api.UsageClient)
	if isClient && (spec.CommonName == namePlaceholder || slices.Contains(spec.Groups, namePlaceholder)) {
		r.Warn(field, "a member named after an existing user or group would get its rights: put a prefix before %s",
			namePlaceholder)
	}
}

func checkDNSNames(r *Report, field string, spec api.ProfileSpec) {
	if len(spec.DNSNames) > 0 && !slices.Contains(spec.Usages, api.UsageServer) {
		r.Fail(field+".dnsNames", "only a profile with usage %s has DNS names", api.UsageServer)
	}

	// Each template is checked with a sample member name here. The roster checks the real names in every plan.
	for i, template := range checkLength(r, field+".dnsNames", spec.DNSNames, maxProfileList) {
		entryField := fmt.Sprintf("%s.dnsNames[%d]", field, i)
		sample := strings.ReplaceAll(template, namePlaceholder, "name")
		r.check(entryField, names.CheckDNS(sample))
		if reason, isReserved := names.AlwaysReserved().Name(sample); isReserved {
			r.Fail(entryField, "%s is reserved: it is %s", template, reason)
		}
	}
}

// checkIdentity checks the template for the name of a user or a group.
func checkIdentity(r *Report, field, template string) {
	isPrintable := template == display.Printable(strings.TrimSpace(template))
	switch {
	case template == "" || len(template) > maxIdentityBytes || !isPrintable:
		r.Fail(field, "it must be 1 to %d printable characters, with no space at either end", maxIdentityBytes)

	case strings.ContainsAny(strings.ReplaceAll(template, namePlaceholder, ""), "{}"):
		r.Fail(field, "the only placeholder is %s, or in the commonName of role cluster, %[1]s:%s",
			namePlaceholder, agentPlaceholder)

	case strings.HasPrefix(template, api.NodeUserPrefix) || template == api.NodeGroup:
		r.Fail(field, "%s is a node's identity, which only the profiles %s and %s give",
			template, api.ProfileKubelet, api.ProfileKubeletServer)

	case couldNameSystemIdentity(template):
		r.Fail(field, "with %s, a member's name could pick one of Kubernetes' own identities: "+
			"start with a prefix of your own, as in myapp:%s", template, namePlaceholder)
	}
}

// couldNameSystemIdentity reports whether a member could turn a template into one of Kubernetes' own identities by its
// choice of name. For example, "system:{name}" gives "system:masters" to a member named "masters".
//
// Those identities start with "system:" or "kubeadm:". A member's name cannot contain a colon, so only the text before
// the template's first colon can become such a prefix.
func couldNameSystemIdentity(template string) bool {
	prefix, _, hasColon := strings.Cut(template, ":")
	if !hasColon || !strings.Contains(template, namePlaceholder) || strings.HasPrefix(template, ocmPrefix) {
		return false
	}
	return prefix == "system" || prefix == "kubeadm" || strings.Contains(prefix, namePlaceholder)
}
