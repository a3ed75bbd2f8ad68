package grant

import (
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
	// maxNodeList is the maximum number of labels, and also of taints.
	maxNodeList        = 64
	maxProviderIDBytes = 512
)

// labelPattern is Kubernetes' syntax for a label's value, and for the part of a label's key that follows the prefix.
var labelPattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$`)

// NodeSettings returns the labels, taints and provider ID for the Node of a machine. claimsJSON holds the machine's
// claims.
func (g *Grant) NodeSettings(claimsJSON []byte) (api.NodeSettings, error) {
	settings := api.NodeSettings{Taints: g.Spec.Node.Taints}
	if len(g.labels) == 0 && g.providerID == nil {
		return settings, nil
	}

	// If the claims are malformed, a rule that reads a claim fails and names that claim.
	claims, _ := rule.ParseClaims(claimsJSON)
	eval := func(what string, r *rule.Rule[string], check func(string) error) (string, error) {
		value, err := r.Eval(claims)
		if err == nil {
			err = check(value)
		}
		if err != nil {
			return "", api.Errorf(api.CodeRuleRefused, "%s of grant %s failed: %v", what, g.Name, err).
				WithHint("compare the claims with `muster describe grant %s`", g.Name)
		}
		return value, nil
	}

	var err error
	if len(g.labels) > 0 {
		settings.Labels = map[string]string{}
	}
	for _, key := range slices.Sorted(maps.Keys(g.labels)) {
		settings.Labels[key], err = eval("label "+key, g.labels[key], checkLabelValue)
		if err != nil {
			return settings, err
		}
	}
	if g.providerID != nil {
		settings.ProviderID, err = eval("the providerID", g.providerID, checkProviderID)
	}
	return settings, err
}

func (g *Grant) compileNode(r *Report) {
	g.compileLabels(r)
	checkTaints(r, g.Spec.Node.Taints)
	g.providerID = compileRule[string](g, r, "spec.node.providerID", g.Spec.Node.ProviderID)
}

func (g *Grant) compileLabels(r *Report) {
	expressions := g.Spec.Node.Labels
	g.labels = map[string]*rule.Rule[string]{}
	for _, key := range checkLength(r, "spec.node.labels", slices.Sorted(maps.Keys(expressions)), maxNodeList) {
		field := "spec.node.labels." + key
		r.check(field, checkLabelKey(key))

		compiled, err := rule.Compile[string](expressions[key])
		if err != nil {
			r.Fail(field, `%v; a fixed value needs quotes of its own, as in '"gpu"'`, err)
			continue
		}
		g.labels[key] = compiled

		// If the rule has a result without any claims, that result can be checked now.
		if value, err := compiled.Eval(rule.Claims{}); err == nil {
			r.check(field, checkLabelValue(value))
		}
		g.warnOfUnknownClaims(r, field, compiled.Claims())
	}
}

func checkTaints(r *Report, taints []api.Taint) {
	for i, taint := range checkLength(r, "spec.node.taints", taints, maxNodeList) {
		field := fmt.Sprintf("spec.node.taints[%d]", i)
		r.check(field, checkLabelKey(taint.Key))
		r.check(field, checkLabelValue(taint.Value))
		checkChoice(r, field+".effect", taint.Effect, "NoSchedule", "PreferNoSchedule", "NoExecute")

		isDuplicate := func(other api.Taint) bool { return other.Key == taint.Key && other.Effect == taint.Effect }
		if slices.ContainsFunc(taints[:i], isDuplicate) {
			r.Fail(field, "another taint has the same key and effect")
		}
	}
}

func checkLabelKey(key string) error {
	prefix, name, hasPrefix := strings.Cut(key, "/")
	if !hasPrefix {
		name = key
	}
	if !labelPattern.MatchString(name) || (hasPrefix && names.CheckDNS(prefix) != nil) {
		return fmt.Errorf("%.70q is not a valid key: write an optional DNS name and a slash, "+
			"and then 1 to 63 letters, digits, and inner dots, hyphens and underscores", key)
	}
	return nil
}

func checkLabelValue(value string) error {
	if value != "" && !labelPattern.MatchString(value) {
		return fmt.Errorf("%.70q is not a valid value: "+
			"it may have up to 63 letters, digits, and inner dots, hyphens and underscores", value)
	}
	return nil
}

func checkProviderID(id string) error {
	if len(id) > maxProviderIDBytes || id != display.Printable(id) {
		return fmt.Errorf("%.70q is not a valid provider ID: it may have up to %d printable characters",
			id, maxProviderIDBytes)
	}
	return nil
}
