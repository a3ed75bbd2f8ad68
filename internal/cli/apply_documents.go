package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// documentIndex holds the documents that were read, by names such as "grant/workers". The server uses the same names
// when it reports a problem, so the index can turn a problem into a file name and a line number.
type documentIndex map[string]*manifest.Document

// readDocuments adds every grant and invitation under the paths to the request. It continues after an error in a
// document, so that the user sees all errors at once.
func readDocuments(paths []string, stdin io.Reader, request *api.ApplyRequest) (documentIndex, error) {
	files, err := expandDirectories(paths)
	if err != nil {
		return nil, err
	}

	index := documentIndex{}
	var errs []error
	for _, file := range files {
		errs = append(errs, index.addFile(file, stdin, request)...)
	}

	if extra := len(errs) - manifest.MaxErrors; extra > 0 {
		errs = errs[:manifest.MaxErrors]
		errs = append(errs, fmt.Errorf("and there are errors in %s", display.Count(extra, "more document")))
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	if len(index) == 0 {
		return nil, fmt.Errorf("there is no document in %s", commaList(paths))
	}
	return index, nil
}

// addFile adds the documents of one file to the index and to the request, and returns their errors.
func (index documentIndex) addFile(file string, stdin io.Reader, request *api.ApplyRequest) []error {
	content, source, err := readInput(file, stdin, manifest.MaxBytes)
	if err != nil {
		return []error{err}
	}

	var errs []error
	documents, err := manifest.Parse(source, content)
	if err != nil {
		errs = append(errs, err)
	}
	for _, document := range documents {
		for _, item := range document.Items() {
			if err := index.add(item, request); err != nil {
				errs = append(errs, err)
			}
		}
	}
	return errs
}

// add adds one document to the index and to the request. It refuses a second document with the same name.
func (index documentIndex) add(document *manifest.Document, request *api.ApplyRequest) error {
	name, err := decodeIntoRequest(document, request)

	earlier, isDuplicate := index[name]
	if isDuplicate && err == nil {
		return fmt.Errorf("%s: %s is defined twice; the other is in %s",
			document.Position("metadata.name"), name, earlier.Position("metadata.name"))
	}
	index[name] = document
	return err
}

// decodeIntoRequest appends a document to the request's grants or invitations, and returns its name in the index.
func decodeIntoRequest(document *manifest.Document, request *api.ApplyRequest) (string, error) {
	switch kind := document.Scalar("kind"); kind {
	case api.KindGrant, "":
		var grant api.Grant
		err := manifest.Decode(document, &grant)
		request.Grants = append(request.Grants, grant)
		return "grant/" + grant.Metadata.Name, err

	case api.KindInvitation:
		var invitation api.InvitationDocument
		err := manifest.Decode(document, &invitation)
		invitation.Metadata.Name = names.Normalize(invitation.Metadata.Name)
		request.Invitations = append(request.Invitations, invitation)
		return "invitation/" + invitation.Metadata.Name, err

	default:
		return "", fmt.Errorf("%s: kind: %.40q is not a kind that muster applies: use %s or %s",
			document.Position(""), kind, api.KindGrant, api.KindInvitation)
	}
}

// explain returns a problem that the server reported, with its position in the user's files.
func (index documentIndex) explain(problem api.Problem) string {
	position := problem.Document
	if document, ok := index[problem.Document]; ok {
		position = document.Position(problem.Field)
	}
	return fmt.Sprintf("%s: %s: %s", position, problem.Field, display.Printable(problem.Message))
}

// expandDirectories replaces each directory in paths with the YAML and JSON files that are directly in it.
func expandDirectories(paths []string) ([]string, error) {
	var files []string
	for _, path := range paths {
		info, err := os.Stat(path)
		if path == "-" || err != nil || !info.IsDir() {
			files = append(files, path) // If the file is missing, reading it reports that.
			continue
		}

		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if isDocumentFile(entry) {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	return files, nil
}

// isDocumentFile reports whether apply reads a directory entry. It skips hidden files, which editors leave behind.
func isDocumentFile(entry os.DirEntry) bool {
	if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
		return false
	}
	extension := strings.ToLower(filepath.Ext(entry.Name()))
	return slices.Contains([]string{".yaml", ".yml", ".json"}, extension)
}
