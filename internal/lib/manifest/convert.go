package manifest

import (
	"cmp"
	"encoding"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-k8s/muster/api"
)

// converter checks a YAML tree against a Go type, and turns the tree into values that encoding/json can store in that
// type. It collects errors instead of stopping at the first, and it records the line of each field in the document.
type converter struct {
	document *Document
	errs     []error
}

func newConverter(d *Document) *converter {
	d.fieldLines = map[string]int{}
	return &converter{document: d}
}

func (c *converter) fail(node *yaml.Node, path, format string, args ...any) {
	if len(c.errs) == MaxErrors {
		return
	}
	c.errs = append(c.errs, &FieldError{
		File:    c.document.file,
		Line:    node.Line,
		Field:   cmp.Or(path, "the document"),
		Message: fmt.Sprintf(format, args...),
	})
}

// resolve follows an alias. It reports an error and returns nil if the value starts with a tag. YAML would silently
// drop the "!" from `when: ! claims.banned`, which reverses the rule.
func (c *converter) resolve(node *yaml.Node, path string) *yaml.Node {
	node = resolveAlias(node)
	if c.document.startsWithTag(node) {
		c.fail(node, path, `YAML reads "!" at the start of a value as a tag: put the value in quotes`)
		return nil
	}
	return node
}

// convert returns the JSON value of a node for type t, or nil if the node is wrong.
//
// merged is the value that a "<<" key has already given to the same field, or nil. A null keeps the merged value, a
// mapping for a struct adds to the merged value, and everything else replaces it.
func (c *converter) convert(node *yaml.Node, path string, t reflect.Type, merged any) any {
	if isUntyped(t) {
		return c.convertUntyped(node, path)
	}

	node = c.resolve(node, path)
	if node == nil {
		return nil
	}
	if t == reflect.TypeFor[api.StringMap]() {
		t = reflect.TypeFor[map[string]string]()
	}
	if t == reflect.TypeFor[api.StringList]() {
		t = reflect.TypeFor[[]string]()
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
		// An optional section always starts empty. So `token:` with nothing after it means `token: {}`.
		if t.Kind() == reflect.Struct {
			merged = map[string]any{}
		}
	}

	switch {
	case isNull(node):
		return merged
	case node.Kind == yaml.ScalarNode && acceptsScalar(t):
		value, err := convertScalar(node.Value, t)
		if err != nil {
			c.fail(node, path, "%v", err)
			return nil
		}
		if value == nil {
			return merged
		}
		return value
	case t.Kind() == reflect.Slice:
		return c.convertList(node, path, t)
	case t.Kind() == reflect.Map:
		return c.convertMap(node, path, t)
	case t.Kind() == reflect.Struct && (len(fieldNames(t)) > 0 || !hasTextForm(t)):
		return c.convertStruct(node, path, t, merged)
	}
	c.fail(node, path,
		"it must be one value, not a list or a mapping; if it is text that starts with [ or {, put it in quotes")
	return nil
}

func (c *converter) convertList(node *yaml.Node, path string, t reflect.Type) []any {
	if node.Kind != yaml.SequenceNode {
		c.fail(node, path, "it must be a list, as in [a, b]")
		return nil
	}
	items := make([]any, len(node.Content))
	for i, item := range node.Content {
		itemPath := fmt.Sprintf("%s[%d]", path, i)
		c.document.fieldLines[itemPath] = item.Line
		items[i] = c.convert(item, itemPath, t.Elem(), nil)
	}
	return items
}

func (c *converter) convertMap(node *yaml.Node, path string, t reflect.Type) map[string]any {
	entries := map[string]any{}
	c.eachPair(node, path, func(key, value *yaml.Node) {
		entryPath := path + "." + key.Value
		c.document.fieldLines[entryPath] = key.Line
		entries[key.Value] = c.convert(value, entryPath, t.Elem(), nil)
	})
	return entries
}

func (c *converter) convertStruct(node *yaml.Node, path string, t reflect.Type, merged any) map[string]any {
	fields, ok := merged.(map[string]any)
	if !ok {
		fields = map[string]any{}
	}
	known := fieldNames(t)

	c.eachPair(node, path, func(key, value *yaml.Node) {
		fieldPath := strings.TrimPrefix(path+"."+key.Value, ".")
		c.document.fieldLines[fieldPath] = key.Line

		index := slices.Index(known, key.Value)
		switch {
		case index >= 0:
			fields[key.Value] = c.convert(value, fieldPath, t.Field(index).Type, fields[key.Value])
			// The tag is for a restriction, which a template that has printed nothing must not lift.
			if t.Field(index).Tag.Get("manifest") == "notnull" && fields[key.Value] == nil {
				c.fail(key, fieldPath, "it has no value: give it one, or leave the field out")
			}
		case len(c.errs) == MaxErrors:
			// The error would be dropped, so skip the slow search for the nearest name.
		case len(known) == 0:
			c.fail(key, fieldPath, "unknown field; this section has no fields")
		default:
			c.fail(key, fieldPath, "unknown field; the nearest known one is %q", Nearest(key.Value, known))
		}
	})
	return fields
}

// eachPair calls visit for each key and value of a mapping, and refuses duplicate keys. The pairs that "<<" merges in
// come first, so that the mapping's own pairs override them.
func (c *converter) eachPair(node *yaml.Node, path string, visit func(key, value *yaml.Node)) {
	if node.Kind != yaml.MappingNode {
		c.fail(node, path, "it must be a mapping of fields, as in `name: value`")
		return
	}

	keyLines := map[string]int{}
	var ownPairs [][]*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if firstLine, duplicate := keyLines[key.Value]; duplicate {
			c.fail(key, path, "field %.70q is already set on line %d; documents are separated by a line of ---",
				key.Value, firstLine)
			continue
		}
		keyLines[key.Value] = key.Line

		if key.ShortTag() != "!!merge" {
			ownPairs = append(ownPairs, pair)
			continue
		}
		if merged := c.resolve(value, path); merged != nil {
			c.eachPair(merged, path, visit)
		}
	}

	for _, pair := range ownPairs {
		visit(pair[0], pair[1])
	}
}

// convertScalar returns the JSON value of a scalar for type t, or nil if the scalar means "not set". Only t decides how
// the text is read, so quotes make no difference. Numbers are always decimal: 010 is ten.
func convertScalar(text string, t reflect.Type) (any, error) {
	target := reflect.New(t).Elem()
	switch {
	case t == reflect.TypeFor[netip.Prefix]():
		network := strings.TrimSpace(text)
		if new(netip.Prefix).UnmarshalText([]byte(network)) != nil {
			return nil, fmt.Errorf("%.70q is not a network: write an address and a length, as in 10.0.0.0/16", text)
		}
		return network, nil

	case hasTextForm(t):
		// encoding/json parses the text again. Parsing it here as well gives an error its line.
		return text, target.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))

	case t.Kind() == reflect.Bool:
		// The YAML library also accepts yes, no, on and off. It reads "", "~" and "null" as no value.
		var value *bool
		scalar := yaml.Node{Kind: yaml.ScalarNode, Value: text}
		if scalar.Decode(&value) != nil {
			return nil, fmt.Errorf("%.70q is neither true nor false", text)
		}
		if value == nil {
			return nil, nil
		}
		return *value, nil

	case target.CanInt():
		value, err := strconv.ParseInt(text, 10, t.Bits())
		if err != nil {
			return nil, fmt.Errorf("%.70q is not a whole number", text)
		}
		return value, nil

	case target.CanUint():
		value, err := strconv.ParseUint(text, 10, t.Bits())
		if err != nil {
			return nil, fmt.Errorf("%.70q is not a whole number of zero or more", text)
		}
		return value, nil

	case target.CanFloat():
		value, err := strconv.ParseFloat(text, t.Bits())
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, fmt.Errorf("%.70q is not a number", text)
		}
		return value, nil
	}
	return text, nil
}

// acceptsScalar reports whether a value of type t can be written as a single scalar.
func acceptsScalar(t reflect.Type) bool {
	isCollection := t.Kind() == reflect.Struct || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
	return !isCollection || hasTextForm(t)
}

func hasTextForm(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// fieldNames returns the JSON name of each field of a struct, in order. It returns nil for a struct with unexported
// fields, such as [netip.Prefix], which can only be written as text.
func fieldNames(t reflect.Type) []string {
	var names []string
	for field := range t.Fields() {
		if !field.IsExported() {
			return nil
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return names
}
