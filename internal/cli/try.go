package cli

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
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

type tryFlags struct {
	grantPaths []string
	recursive  bool
	claimsFile string
}

// newTry does not use admin.command, because with -f it needs no server and no credentials.
func newTry(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "try GRANT --claims FILE",
		Short: "Test a grant's rules against sample claims",
		Long: `Claims are the facts that a machine's evidence states. The command shows the
result of each clause of the grant's rules. It verifies no evidence, and changes
nothing. The exit status is 3 if the rules refuse the claims.`,
		Example: `# Test a grant that is on the server.
muster try workers --claims claims.json

# Test a grant in a file against a JWT. This needs no server.
muster try workers -f grant.yaml --claims token.jwt`,
		Args: cobra.ExactArgs(1),
	}
	p := newPrinter(cmd)

	var f tryFlags
	cmd.Flags().StringArrayVarP(&f.grantPaths, "filename", "f", nil,
		"read the grant from this `file` or directory, instead of from the server")
	cmd.Flags().BoolVarP(&f.recursive, "recursive", "R", false, "also read the subdirectories of each directory")
	cmd.Flags().StringVar(&f.claimsFile, "claims", "",
		"read the claims from this `file`, which holds JSON, YAML or a JWT; - means standard input")

	cmd.RunE = func(_ *cobra.Command, args []string) error { return f.run(p, a, objectName(args[0])) }
	return cmd
}

func (f *tryFlags) run(p *printer, a *admin, grantName string) error {
	if f.claimsFile == "" {
		return usageError("try needs --claims FILE").
			WithHint("the file can be the output of `muster get member NAME -o json`")
	}
	claims, err := readClaims(p.cmd, f.claimsFile)
	if err != nil {
		return usageError("--claims: %v", err)
	}

	document, err := f.findGrant(p.cmd, a, grantName)
	if err != nil {
		return err
	}
	compiled, report := grant.Compile(*document, kinds.NewVerifier, evidence.Env{})
	for _, warning := range report.Warnings {
		p.note("warning: %s: %s", warning.Field, warning.Message)
	}
	if compiled == nil {
		return usageError("the grant is not valid: %s: %s", report.Problems[0].Field, report.Problems[0].Message)
	}

	trial := compiled.Try(claims)
	if err := show(p, trial, func(p *page) { describeTrial(p, trial) }); err != nil {
		return err
	}
	if !trial.Admitted {
		return api.Errorf(api.CodeRuleRefused, "%s", strings.Join(trial.Refusals, "\n"))
	}
	return nil
}

// findGrant returns the named grant from the files that -f gives, or else from the server.
func (f *tryFlags) findGrant(cmd *cobra.Command, a *admin, name string) (*api.Grant, error) {
	if f.grantPaths == nil {
		c, err := a.open()
		if err != nil {
			return nil, err
		}
		defer c.Close()
		return c.Grant(cmd.Context(), name)
	}

	documents := readDocuments(f.grantPaths, f.recursive, cmd.InOrStdin())
	documents.requireDocument(f.grantPaths)
	if err := documents.err(); err != nil {
		return nil, usageError("%v", err)
	}
	for _, document := range documents.request.Grants {
		if document.Metadata.Name == name {
			return &document, nil
		}
	}
	return nil, usageError("there is no grant %.70q in %s", name, commaList(f.grantPaths))
}

// readClaims reads claims from a file that holds a JSON or YAML object, a JWT, or the output of `muster get member`
// or `muster tpm measure`.
func readClaims(cmd *cobra.Command, file string) (rule.Claims, error) {
	var none rule.Claims
	content, source, err := readInput(file, cmd.InOrStdin(), manifest.MaxBytes)
	if err != nil {
		return none, err
	}
	errNoClaims := fmt.Errorf("%s must hold an object of claims, as JSON or YAML, or one JWT", source)

	var object []byte
	if payload, isJWT := jwtPayload(content); isJWT {
		object, err = base64.RawURLEncoding.DecodeString(payload)
		if err != nil {
			return none, errNoClaims
		}
	} else {
		object, err = claimsDocumentToJSON(source, content)
		if err != nil {
			return none, err
		}
	}

	var member api.Member
	if json.Unmarshal(object, &member) == nil && member.ID != "" && member.Claims != nil {
		object = member.Claims
	}
	var measured tpmMeasurement
	if json.Unmarshal(object, &measured) == nil && measured.When != "" && measured.Claims != nil {
		object = measured.Claims
	}

	claims, err := rule.ParseClaims(object)
	if err != nil || len(claims.Names()) == 0 {
		return none, errNoClaims
	}
	return claims, nil
}

// jwtPayload returns the encoded payload of content, if content looks like a JWT. "eyJ" is how `{"` starts in base64.
func jwtPayload(content string) (payload string, isJWT bool) {
	parts := strings.Split(textfile.Word(content), ".")
	if len(parts) != 3 || !strings.HasPrefix(parts[0], "eyJ") {
		return "", false
	}
	return parts[1], true
}

// numberWithLeadingZero matches an unquoted YAML value such as 0123. Some cloud account IDs look like that.
var numberWithLeadingZero = regexp.MustCompile(`(?m)[:\[,-] +0[0-9]+ *([,\]}]|$)`)

func claimsDocumentToJSON(source, content string) ([]byte, error) {
	document, err := manifest.ParseOne(source, content)
	if err != nil {
		return nil, err
	}

	object, err := document.JSON()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if numberWithLeadingZero.MatchString(content) {
		return nil, fmt.Errorf("%s has a number that starts with 0, which YAML reads as octal: put it in quotes",
			source)
	}
	return object, nil
}

func describeTrial(p *page, trial grant.Trial) {
	p.field("Admitted", yesNo(trial.Admitted))
	p.field("Subject", trial.Subject)
	p.field("Name", trial.Name)
	p.field("Callback", trial.Callback)
	p.field("Provider ID", trial.Node.ProviderID)
	for _, key := range slices.Sorted(maps.Keys(trial.Node.Labels)) {
		p.field("Label", key+"="+trial.Node.Labels[key])
	}
	if len(trial.When) == 0 {
		return
	}

	p.blank()
	p.row("WHEN", "HOLDS", "CLAIMS")
	for _, clause := range trial.When {
		var readings []string
		for _, reading := range clause.Readings {
			readings = append(readings, reading.Claim+" is "+reading.Value)
		}
		p.row(clause.Expression, cmp.Or(clause.Error, yesNo(clause.Holds)), commaList(readings))
	}

	for _, mismatch := range trial.PCRs {
		p.blank()
		p.line("PCR %s differs.", mismatch.PCR)
		p.field("The rule wants", strings.Join(mismatch.Wants, " or "))
		p.field("The machine has", cmp.Or(mismatch.Has, "no such claim"))
	}
}
