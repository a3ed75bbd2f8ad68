package apply

import (
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/adminrule"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/labels"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// Validator makes those checks of [Applier.Apply] that need no server. It uses neither the store nor the network.
type Validator struct {
	NewVerifier      evidence.NewVerifier
	NewLoginVerifier evidence.NewLoginVerifier
	// Selector is one that every document must match. It may be zero.
	Selector labels.Selector
}

// Validate checks the request's documents, each by itself and against each other.
func (v Validator) Validate(request api.ApplyRequest) Findings {
	selected := &selection{selector: v.Selector}

	var documents []*grantDocument
	grants := map[string]*grant.Grant{} // An entry is nil if the grant's document is not valid.
	for _, document := range request.Grants {
		compiled, report := grant.Compile(document, v.NewVerifier, evidence.Env{})
		documents = append(documents, newGrantDocument(document.Metadata.Name, compiled, report))
		grants[document.Metadata.Name] = compiled
	}
	findings := checkTogether(documents, nil, scope.Scope{}, func(g *grantDocument) Findings {
		checkDNSNames(g.compiled, names.AlwaysReserved(), g.report)
		checkCRLs(g, time.Now())
		return selected.check("grant/"+g.name, g.compiled.Metadata)
	})

	invitees := map[string]string{}
	for _, document := range request.Invitations {
		findings.add(validateInvitation(document, grants, invitees))
		findings.add(selected.check("invitation/"+document.Metadata.Name, document.Metadata))
	}

	for _, document := range request.AdminRules {
		_, report := adminrule.Compile(document, v.NewLoginVerifier, time.Now)
		findings.add(Findings{Problems: report.Problems, Warnings: report.Warnings})
		findings.add(selected.check(adminrule.Object(document.Metadata.Name), document.Metadata))
	}
	return findings
}

// validateInvitation checks one invitation. invitees has the name for each subject of the earlier invitations, and
// validateInvitation adds this one's.
func validateInvitation(
	document api.InvitationDocument, grants map[string]*grant.Grant, invitees map[string]string,
) Findings {
	name, spec := document.Metadata.Name, document.Spec
	problem := func(field, format string, args ...any) api.Problem {
		return api.Problem{Document: "invitation/" + name, Field: field, Message: fmt.Sprintf(format, args...)}
	}

	var findings Findings
	g, isListed := grants[spec.Grant]
	if err := names.CheckLabel(spec.Grant); err != nil {
		findings.Problems = append(findings.Problems, problem("spec.grant", "it must name a grant: %v", err))
	} else if !isListed {
		findings.Warnings = append(findings.Warnings, problem("spec.grant",
			"grant %s was not read from these files, so the invitation is not checked against it", spec.Grant))
	}

	err := checkInvitationHeader(document)
	if err == nil {
		err = roster.CheckInvitation(name, spec, g)
	}
	if err != nil {
		findings.Problems = append(findings.Problems, invitationProblems(name, asRefusal(err))...)
		return findings
	}

	// The server accepts a long name that a member or a Node already has, so this is only a warning.
	if g != nil {
		if err := g.CheckNodeName(name); err != nil {
			findings.Warnings = append(findings.Warnings, invitationProblems(name, asRefusal(err))...)
		}
	}

	if spec.Subject != "" {
		key := records.InviteeKey(spec.Grant, spec.Subject)
		if other, isInvited := invitees[key]; isInvited {
			findings.Problems = append(findings.Problems,
				problem("spec.subject", "subject %q is already invited, as %s", spec.Subject, other))
		}
		invitees[key] = name
	}
	return findings
}

func asRefusal(err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	return api.Errorf(api.CodeInvalid, "%v", err)
}
