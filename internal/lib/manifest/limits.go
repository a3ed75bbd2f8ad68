package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// MaxBytes is the size of the largest file that callers should read and pass to [Parse].
const MaxBytes = 1 << 20

// MaxErrors is the largest number of errors that are reported for one document.
const MaxErrors = 20

// These limits apply to a file with its aliases expanded. They cover all of the file's documents together, because an
// alias can refer to an anchor in an earlier document.
const (
	maxValues    = 200_000
	maxTextBytes = 4 << 20
	maxDepth     = 64
)

// expandedSize is the size of the documents that were parsed so far, with their aliases expanded.
type expandedSize struct {
	values    int
	textBytes int
}

// add counts a node and everything below it. It stops at the first limit that is exceeded, so its work is bounded even
// for an alias that contains itself. If add succeeds, any later walk of the node is bounded too.
func (s *expandedSize) add(node *yaml.Node, depth int) error {
	node = resolveAlias(node)
	s.values++
	s.textBytes += len(node.Value)

	switch {
	case depth > maxDepth:
		return fmt.Errorf("the document is nested more than %d deep, or an alias contains itself", maxDepth)
	case s.values > maxValues:
		return fmt.Errorf("the file expands to more than %d keys and values: split it, or use fewer aliases", maxValues)
	case s.textBytes > maxTextBytes:
		return fmt.Errorf("the file expands to more than %s of text: use fewer aliases", display.Size(maxTextBytes))
	}

	for _, child := range node.Content {
		if err := s.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
