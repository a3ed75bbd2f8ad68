package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

func newApply(a *admin) *cobra.Command {
	var paths []string
	var request api.ApplyRequest
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Create or change grants and invitations",
		Long:  "Create or change grants and invitations. Every document is checked before anything changes.",
		Args:  cobra.NoArgs,
	}
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "YAML or JSON `file`, a directory of them, or - for standard input; may be repeated")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "show a diff, and change nothing")
	cmd.Flags().BoolVar(&request.Prune, "prune", false, "delete the grants, and the open invitations from earlier files, that these files do not name")
	return a.command(cmd, func(in invocation) error {
		if len(paths) == 0 {
			return usage("apply needs -f FILE, -f DIR or -f -")
		}
		sources, err := readDocuments(paths, cmd.InOrStdin(), &request)
		if err != nil {
			return usage("nothing was applied:\n%v", err)
		}
		response, err := in.client.Apply(in.ctx, request)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			for _, problem := range refusal.Problems {
				refusal.Message += "\n" + sources.explain(problem)
			}
		}
		if err != nil {
			return err
		}
		for _, warning := range response.Warnings {
			in.note("warning: %s", sources.explain(warning))
		}
		return show(in.printer, response, func(p *page) { describeChanges(p, response.Items, request.DryRun) })
	})
}

func describeChanges(p *page, changes []api.Change, dryRun bool) {
	for _, change := range changes {
		line := fmt.Sprintf("%s/%s %s", strings.ToLower(change.Kind), change.Name, change.Action)
		if len(change.Fields) > 0 {
			line += ": " + joined(change.Fields)
		}
		if change.Ticket != "" {
			line += "; its ticket is " + change.Ticket
		}
		p.line("%s%s", line, dryRunMark(dryRun))
		for _, line := range change.Diff {
			if dryRun {
				p.line("  %s", line)
			}
		}
	}
}

func dryRunMark(dryRun bool) string {
	if dryRun {
		return " (dry run)"
	}
	return ""
}

// sources are the documents of an apply, by the name that the server's problems use.
type sources map[string]*manifest.Document

func (s sources) explain(p api.Problem) string {
	place := p.Document
	if document, ok := s[p.Document]; ok {
		place = document.Position(p.Field)
	}
	return fmt.Sprintf("%s: %s: %s", place, p.Field, display.Printable(p.Message))
}

// readDocuments adds every document under the paths to the request.
func readDocuments(paths []string, stdin io.Reader, request *api.ApplyRequest) (sources, error) {
	files, err := expandDirectories(paths)
	if err != nil {
		return nil, err
	}
	found := sources{}
	var errs []error
	for _, file := range files {
		documents, err := parseFile(file, stdin)
		errs = append(errs, err)
		for _, document := range documents {
			for _, item := range document.Items() {
				errs = append(errs, found.add(item, request))
			}
		}
	}
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > manifest.MaxErrors {
		errs = append(errs[:manifest.MaxErrors], fmt.Errorf("and there are faults in %s", display.Count(len(errs)-manifest.MaxErrors, "more document")))
	}
	if err := errors.Join(errs...); err != nil || len(found) > 0 {
		return found, err
	}
	return nil, fmt.Errorf("there is no document in %s", joined(paths))
}

func (s sources) add(document *manifest.Document, request *api.ApplyRequest) (err error) {
	var name string
	switch kind := document.Scalar("kind"); kind {
	case api.KindGrant, "":
		var grant api.Grant
		err = manifest.Decode(document, &grant)
		name, request.Grants = "grant/"+grant.Metadata.Name, append(request.Grants, grant)
	case api.KindInvitation:
		var invitation api.InvitationDocument
		err = manifest.Decode(document, &invitation)
		invitation.Metadata.Name = names.Normalize(invitation.Metadata.Name)
		name, request.Invitations = "invitation/"+invitation.Metadata.Name, append(request.Invitations, invitation)
	default:
		err = fmt.Errorf("%s: kind: %.40q is not a kind that muster applies: use %s or %s", document.Position(""), kind, api.KindGrant, api.KindInvitation)
	}
	if first, twice := s[name]; twice && err == nil {
		return fmt.Errorf("%s: %s is defined twice; the other is in %s", document.Position("metadata.name"), name, first.Position("metadata.name"))
	}
	s[name] = document
	return err
}

func parseFile(file string, stdin io.Reader) ([]*manifest.Document, error) {
	content, source, err := readInput(file, stdin, manifest.MaxBytes)
	if err != nil {
		return nil, err
	}
	return manifest.Parse(source, content)
}

// readInput reads a file, or for "-" standard input, and says what to call it.
func readInput(file string, stdin io.Reader, limit int) (content, source string, err error) {
	if file != "-" {
		content, err = textfile.ReadFile(file, limit)
		return content, file, err
	}
	source = "standard input"
	content, err = textfile.Read(stdin, source, limit)
	return content, source, err
}

// expandDirectories replaces each directory with the YAML and JSON files
// directly in it, but for hidden ones, which editors leave about.
func expandDirectories(paths []string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) {
				files = append(files, filepath.Join(path, name))
			}
		}
	}
	return files, nil
}
