package grant

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const (
	maxNodeList   = 64
	maxProviderID = 512
)

// labelPart is a label's value, or its key after the prefix, by Kubernetes' rules.
var labelPart = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$`)

func checkLabelKey(key string) error {
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		name = prefix
	}
	if !labelPart.MatchString(name) || prefixed && names.CheckDNS(prefix) != nil {
		return fmt.Errorf("%.70q is not a valid key: write an optional DNS name and a slash, and then 1 to 63 letters, digits, and inner dots, hyphens and underscores", key)
	}
	return nil
}

func checkLabelValue(value string) error {
	if value != "" && !labelPart.MatchString(value) {
		return fmt.Errorf("%.70q is not a valid value: it may have up to 63 letters, digits, and inner dots, hyphens and underscores", value)
	}
	return nil
}

func (g *Grant) compileNode(r *Report) {
	spec := g.Spec.Node
	g.labels = map[string]*rule.Rule[string]{}
	for _, key := range checkLength(r, "spec.node.labels", slices.Sorted(maps.Keys(spec.Labels)), maxNodeList) {
		field := "spec.node.labels." + key
		r.check(field, checkLabelKey(key))
		compiled, err := rule.Compile[string](spec.Labels[key])
		if err != nil {
			r.Fail(field, `%v; a fixed value needs quotes of its own, as in '"gpu"'`, err)
			continue
		}
		// One that needs no claim can be judged now.
		if value, err := compiled.Eval(rule.Claims{}); err == nil {
			r.check(field, checkLabelValue(value))
		}
		g.labels[key] = compiled
		g.checkClaims(r, field, compiled.Claims())
	}
	for i, taint := range checkLength(r, "spec.node.taints", spec.Taints, maxNodeList) {
		field := fmt.Sprintf("spec.node.taints[%d]", i)
		r.check(field, checkLabelKey(taint.Key))
		r.check(field, checkLabelValue(taint.Value))
		checkChoice(r, field+".effect", taint.Effect, "NoSchedule", "PreferNoSchedule", "NoExecute")
		if slices.ContainsFunc(spec.Taints[:i], func(t api.Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect }) {
			r.Fail(field, "another taint has the same key and effect")
		}
	}
	g.providerID = compileRule[string](g, r, "spec.node.providerID", spec.ProviderID)
}

// NodeSettings returns what the grant sets on the Node of a machine with these claims.
func (g *Grant) NodeSettings(object []byte) (settings api.NodeSettings, err error) {
	settings.Taints = g.Spec.Node.Taints
	if len(g.labels) == 0 && g.providerID == nil {
		return settings, nil
	}
	claims, _ := rule.ParseClaims(object) // without them, the rules fail and say which they need
	eval := func(field string, r *rule.Rule[string], check func(string) error) (string, error) {
		value, err := r.Eval(claims)
		if err == nil {
			err = check(value)
		}
		if err != nil {
			return "", api.Errorf(api.CodeRuleRefused, "%s of grant %s failed: %v", field, g.Name, err).
				WithHint("compare the claims with `muster describe grant %s`", g.Name)
		}
		return value, nil
	}
	for _, key := range slices.Sorted(maps.Keys(g.labels)) {
		if settings.Labels == nil {
			settings.Labels = map[string]string{}
		}
		if settings.Labels[key], err = eval("label "+key, g.labels[key], checkLabelValue); err != nil {
			return settings, err
		}
	}
	if g.providerID != nil {
		settings.ProviderID, err = eval("the providerID", g.providerID, checkProviderID)
	}
	return settings, err
}

func checkProviderID(id string) error {
	if len(id) > maxProviderID || id != display.Printable(id) {
		return fmt.Errorf("%.70q is not up to %d printable characters", id, maxProviderID)
	}
	return nil
}

func (g *Grant) checkOutput(r *Report) {
	checkChoice(r, "spec.output", cmp.Or(g.Spec.Output, api.OutputKubelet), api.OutputKubelet, api.OutputK3s)
	if g.Spec.Output != api.OutputK3s {
		return
	}
	for i, profile := range g.Spec.Certificates {
		if _, fixed := builtIn[profile.Name]; fixed {
			r.Fail(ProfileField(i), "k3s issues a node's certificates itself: leave out %s", profile.Name)
		}
	}
	if !slices.Contains(g.Spec.Services, api.ServiceAPIServer) {
		r.Warn("spec.output", "k3s issues its own certificates, and ties no token to a name, so a node that reaches it directly can take another name, and outlive its revocation: make the link its only way in, with `services: [apiserver]`")
	}
}
