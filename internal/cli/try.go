package cli

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

func newTry(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "try GRANT --claims FILE",
		Short: "Show what a grant's rules make of sample claims",
		Long: `Show what a grant's rules make of sample claims, clause by clause. It exits 3
if they refuse them. No evidence is verified, and nothing is changed.`,
		Args: cobra.ExactArgs(1),
	}
	p := newPrinter(cmd)
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "take the grant from this `file` or directory, and not from the server")
	file := cmd.Flags().String("claims", "", "`file` with the claims as JSON or YAML, or with a JWT; - for standard input")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *file == "" {
			return usage("try needs --claims FILE").WithHint("it may be what `muster get member NAME -o json` prints")
		}
		claims, err := readClaims(cmd, *file)
		if err != nil {
			return usage("--claims: %v", err)
		}
		document, err := findGrant(cmd, a, objectName(args[0]), *paths)
		if err != nil {
			return err
		}
		g, report := grant.Compile(*document, kinds.NewVerifier, evidence.Env{})
		for _, warning := range report.Warnings {
			p.note("warning: %s: %s", warning.Field, warning.Message)
		}
		if g == nil {
			return usage("the grant is not valid: %s: %s", report.Problems[0].Field, report.Problems[0].Message)
		}
		trial := g.Try(claims)
		if err := show(p, trial, func(p *page) { describeTrial(p, trial) }); err != nil || trial.Admitted {
			return err
		}
		return api.Errorf(api.CodeRuleRefused, "%s", strings.Join(trial.Refusals, "\n"))
	}
	return cmd
}

func findGrant(cmd *cobra.Command, a *admin, name string, paths []string) (*api.Grant, error) {
	if paths == nil {
		c, err := a.open()
		if err != nil {
			return nil, err
		}
		defer c.Close()
		return c.Grant(cmd.Context(), name)
	}
	var documents api.ApplyRequest
	if _, err := readDocuments(paths, cmd.InOrStdin(), &documents); err != nil {
		return nil, usage("%v", err)
	}
	if i := slices.IndexFunc(documents.Grants, func(g api.Grant) bool { return g.Metadata.Name == name }); i >= 0 {
		return &documents.Grants[i], nil
	}
	return nil, usage("there is no grant %.70q in %s", name, joined(paths))
}

var leadingZero = regexp.MustCompile(`(?m)[:\[,-] +0[0-9]+ *([,\]}]|$)`)

// readClaims takes an object, a JWT, or what `muster get member` prints.
func readClaims(cmd *cobra.Command, file string) (claims rule.Claims, err error) {
	content, source, err := readInput(file, cmd.InOrStdin(), manifest.MaxBytes)
	if err != nil {
		return claims, err
	}
	var object []byte
	if parts := strings.Split(textfile.Word(content), "."); len(parts) == 3 && strings.HasPrefix(parts[0], "eyJ") {
		object, err = base64.RawURLEncoding.DecodeString(parts[1])
	} else if document, parseErr := manifest.ParseOne(source, content); parseErr != nil {
		return claims, parseErr
	} else if object, err = document.JSON(); err != nil {
		return claims, fmt.Errorf("%s: %w", source, err)
	} else if leadingZero.MatchString(content) {
		return claims, errors.New(source + " has a number that starts with 0, which YAML reads as octal: put it in quotes")
	}
	if member := (api.Member{}); json.Unmarshal(object, &member) == nil && member.ID != "" && member.Claims != nil {
		object = member.Claims
	}
	if err == nil {
		claims, err = rule.ParseClaims(object)
	}
	if err != nil || len(claims.Names()) == 0 {
		return claims, errors.New(source + " must hold an object of claims, as JSON or YAML, or one JWT")
	}
	return claims, nil
}

func describeTrial(p *page, t grant.Trial) {
	p.field("Admitted", yesNo(t.Admitted))
	p.field("Subject", t.Subject)
	p.field("Name", t.Name)
	p.field("Callback", t.Callback)
	p.field("Provider ID", t.Node.ProviderID)
	for _, key := range slices.Sorted(maps.Keys(t.Node.Labels)) {
		p.field("Label", key+"="+t.Node.Labels[key])
	}
	if len(t.When) > 0 {
		p.blank()
		p.row("WHEN", "HOLDS", "CLAIMS")
	}
	for _, c := range t.When {
		var readings []string
		for _, r := range c.Readings {
			readings = append(readings, r.Claim+" is "+r.Value)
		}
		p.row(c.Expression, cmp.Or(c.Error, yesNo(c.Holds)), joined(readings))
	}
}
