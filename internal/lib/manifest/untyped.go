package manifest

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// convertUntyped returns the JSON value of a node for a [json.RawMessage], which holds a section in another program's
// format. No Go type says what a scalar means there, so YAML's own rules decide, and quotes make a difference.
func (c *converter) convertUntyped(node *yaml.Node, path string) any {
	node = c.resolve(node, path)
	if node == nil || isNull(node) {
		return nil
	}

	switch node.Kind {
	case yaml.MappingNode:
		entries := map[string]any{}
		c.eachPair(node, path, func(key, value *yaml.Node) {
			entryPath := strings.TrimPrefix(path+"."+key.Value, ".")
			c.document.fieldLines[entryPath] = key.Line
			entries[key.Value] = c.convertUntyped(value, entryPath)
		})
		return entries

	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			c.document.fieldLines[itemPath] = item.Line
			items[i] = c.convertUntyped(item, itemPath)
		}
		return items
	}

	var value any
	if node.ShortTag() == "!!timestamp" || node.Decode(&value) != nil {
		return node.Value
	}
	if number, isFloat := value.(float64); isFloat && (math.IsNaN(number) || math.IsInf(number, 0)) {
		return node.Value // JSON has no such numbers.
	}
	return value
}

func isUntyped(t reflect.Type) bool { return t == reflect.TypeFor[json.RawMessage]() }
