package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// MaxBytes limits one file.
const MaxBytes = 1 << 20

// The limits on a file with its aliases written out. They are for all of its
// documents together, since an alias can name an anchor in an earlier one.
const (
	maxValues    = 200_000
	maxTextBytes = 4 << 20
	maxDepth     = 64
)

// extent is how much of a file has been measured.
type extent struct{ values, textBytes int }

// add measures a node, and stops at the first limit. So its work is bounded
// even for an alias that contains itself, and so is that of whatever reads the node.
func (e *extent) add(node *yaml.Node, depth int) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	e.values++
	e.textBytes += len(node.Value)
	switch {
	case depth > maxDepth:
		return fmt.Errorf("it is nested more than %d deep, or an alias contains itself", maxDepth)
	case e.values > maxValues:
		return fmt.Errorf("the file expands to more than %d keys and values: split it, or use fewer aliases", maxValues)
	case e.textBytes > maxTextBytes:
		return fmt.Errorf("the file expands to more than %s of text: use fewer aliases", display.Size(maxTextBytes))
	}
	for _, child := range node.Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
