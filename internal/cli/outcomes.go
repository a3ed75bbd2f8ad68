package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// forEach acts on each named member, and prints the outcomes. One that the
// server refuses does not stop the others: a typo must not delay a revocation.
func (in invocation) forEach(names []string, done string, act func(name string) (*api.Outcome, error)) error {
	outcomes := api.List[api.Outcome]{Items: []api.Outcome{}}
	var errs []error
	var warnings []string
	for i, name := range names {
		outcome, err := act(objectName(name))
		if errs = append(errs, err); err != nil && api.CodeOf(err) == "" {
			errs = append(errs, fmt.Errorf("not done, or not known to be: %s", joined(names[i:])))
			break
		} else if err != nil {
			continue
		}
		outcomes.Items = append(outcomes.Items, *outcome)
		for _, warning := range outcome.Warnings {
			if !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
		if outcome.NodeError != "" {
			errs = append(errs, fmt.Errorf("member %s is %s, but its Node is not deleted: %s; run `kubectl delete node %[1]s`", outcome.Name, done, outcome.NodeError))
		}
	}
	err := show(in.printer, outcomes, func(p *page) {
		for _, outcome := range outcomes.Items {
			describeOutcome(p, outcome, done)
		}
	})
	in.warn(warnings)
	return errors.Join(append(errs, err)...)
}

func describeOutcome(p *page, o api.Outcome, done string) {
	switch {
	case !o.Changed:
		p.line("member/%s unchanged", o.Name)
	case o.Fingerprints != nil:
		p.line("member/%s: key %s %s", o.Name, joined(o.Fingerprints), done)
	default:
		p.line("member/%s %s", o.Name, done)
	}
	if o.NodeDeleted {
		p.line("node/%s deleted", o.Name)
	}
	for _, exposed := range []struct {
		what  string
		names []string
	}{
		{"Its pods could read these Secrets; change them:", o.Secrets},
		{"Its pods hold tokens of these service accounts, which work until the pods are deleted:", o.ServiceAccounts},
	} {
		if len(exposed.names) > 0 {
			p.line("  %s", exposed.what)
		}
		for _, name := range exposed.names {
			p.line("    %s", name)
		}
	}
}

// membersOf returns the members of a grant, which must exist.
func (in invocation) membersOf(grant string) ([]api.Member, error) {
	if _, err := in.client.Grant(in.ctx, grant); err != nil {
		return nil, err
	}
	all, err := in.client.Members(in.ctx)
	return slices.DeleteFunc(all, func(m api.Member) bool { return m.Grant != grant }), err
}
