// Package manifest reads the YAML and JSON that users write, strictly, and
// says by file and line what is wrong with it.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// Document is one YAML document, and where it came from.
type Document struct {
	file   string
	source [][]rune // by line
	node   *yaml.Node
	// lines has the line of each field that Decode has seen, by its path.
	lines map[string]int
}

var (
	tabIndent    = regexp.MustCompile(`(?m)^ *\t`)
	slashComment = regexp.MustCompile(`(?m)(^|\s)/[/*]`)
)

// otherBreaks are what the parser counts as the end of a line, besides "\n".
var otherBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// likelyCause names what pasting leaves in a file, and the parser's message does not.
func likelyCause(content string) string {
	switch {
	case strings.Contains(content, "```"):
		return "; remove the ``` lines of Markdown"
	case strings.Contains(content, "\u00a0"):
		return "; it has no-break spaces, which must be plain ones"
	case slashComment.MatchString(content):
		return "; a comment starts with #, in JSON too"
	case tabIndent.MatchString(content):
		return "; YAML is indented with spaces, and this file has tabs"
	}
	return ""
}

// Parse returns the documents of a file, without the empty ones. Its errors quote no value.
func Parse(file, content string) ([]*Document, error) {
	var documents []*Document
	var source [][]rune
	var size extent
	for line := range strings.Lines(otherBreaks.Replace(content)) {
		source = append(source, []rune(line))
	}
	decoder := yaml.NewDecoder(strings.NewReader(content))
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s is not valid YAML: %s%s", file, strings.TrimPrefix(err.Error(), "yaml: "), likelyCause(content))
		}
		node := root.Content[0]
		if err := size.add(node, 0); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", file, node.Line, err)
		}
		if !isNull(node) {
			documents = append(documents, &Document{file: file, source: source, node: node})
		}
	}
}

// ParseOne is [Parse] for a file that must have exactly one document.
func ParseOne(file, content string) (*Document, error) {
	documents, err := Parse(file, content)
	switch {
	case err != nil:
		return nil, err
	case len(documents) == 0:
		return nil, fmt.Errorf("%s is %w", file, ErrEmpty)
	case len(documents) > 1:
		return nil, fmt.Errorf("%s has %d documents, and must have one", file, len(documents))
	}
	return documents[0], nil
}

// ErrEmpty is wrapped by the error for a file that has no document.
var ErrEmpty = errors.New("empty")

// Node returns the document's tree, for one that is not muster's own to check.
func (d *Document) Node() *yaml.Node { return d.node }

// JSON returns the document as Kubernetes would read it, for one whose unknown
// fields are allowed. Its error may quote a value.
func (d *Document) JSON() ([]byte, error) {
	alone, err := yaml.Marshal(d.node)
	if err != nil {
		return nil, err
	}
	return kubeyaml.YAMLToJSONStrict(alone)
}

// Scalar returns the text of a top-level field, or "".
func (d *Document) Scalar(key string) string {
	if node := d.child(key); node != nil {
		return node.Value
	}
	return ""
}

// Items returns the documents in a list, as `muster get -o yaml` prints one,
// or else the document itself.
func (d *Document) Items() []*Document {
	list := d.child("items")
	if list == nil || list.Kind != yaml.SequenceNode || len(d.node.Content) != 2 {
		return []*Document{d}
	}
	items := make([]*Document, len(list.Content))
	for i, node := range list.Content {
		items[i] = &Document{file: d.file, source: d.source, node: node}
	}
	return items
}

func (d *Document) child(key string) *yaml.Node {
	for i := 0; d.node.Kind == yaml.MappingNode && i < len(d.node.Content); i += 2 {
		if d.node.Content[i].Value == key {
			return d.node.Content[i+1]
		}
	}
	return nil
}

// Position returns "FILE, line N" for a field such as "spec.networks[1]", or
// for the nearest one above it that the document has.
func (d *Document) Position(path string) string {
	for ; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line, ok := d.lines[path]; ok {
			return d.at(line)
		}
	}
	return d.at(d.node.Line)
}

func (d *Document) at(line int) string { return fmt.Sprintf("%s, line %d", d.file, line) }

// Nearest returns the known word that is most like the given one.
func Nearest(word string, known []string) string {
	nearest, least := "", 0
	word = strings.ToLower(word[:min(len(word), 100)])
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); nearest == "" || distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
