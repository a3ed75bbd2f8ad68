package manifest

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxErrors is how many faults of one document are reported.
const MaxErrors = 20

// Decode fills the struct from the document, by the fields' JSON names, and
// returns every fault that it finds. It is written here because no library
// gives a value's line together with the fields that would have been right.
func Decode[T any](d *Document, into *T) error {
	w := d.walk()
	w.value(d.node, "", reflect.ValueOf(into).Elem())
	return errors.Join(w.errs...)
}

// Setting is one key of a flat document, with its one value or its list.
type Setting struct {
	Key      string
	Values   []string
	Position string
}

// Settings reads a document whose keys are not known beforehand.
func (d *Document) Settings() ([]Setting, error) {
	var settings []Setting
	w := d.walk()
	w.pairs(d.node, "", func(key, value *yaml.Node) {
		setting := Setting{Key: key.Value, Position: d.at(key.Line)}
		if value.Kind == yaml.ScalarNode && !isNull(value) {
			value = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{value}}
		}
		w.value(value, fmt.Sprintf("%.70s", key.Value), reflect.ValueOf(&setting.Values).Elem())
		settings = append(settings, setting)
	})
	return settings, errors.Join(w.errs...)
}

type walker struct {
	*Document
	errs []error
}

func (d *Document) walk() *walker {
	d.lines = map[string]int{}
	return &walker{Document: d}
}

func (w *walker) fail(node *yaml.Node, path, format string, args ...any) {
	if len(w.errs) < MaxErrors {
		w.errs = append(w.errs, fmt.Errorf("%s: %s: %s", w.at(node.Line), cmp.Or(path, "the document"), fmt.Sprintf(format, args...)))
	}
}

// enter resolves an alias, and returns nil for a node that must not be read.
func (w *walker) enter(node *yaml.Node, path string) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	// YAML takes "!" for a tag, and would drop it from `when: ! claims.banned`.
	if node.Kind == yaml.ScalarNode && node.Line > 0 && node.Line <= len(w.source) {
		line := w.source[node.Line-1]
		if start := string(line[min(node.Column-1, len(line)):min(node.Column+5, len(line))]); strings.HasPrefix(start, "!") && start != "!!str " {
			w.fail(node, path, `YAML reads "!" at the start of a value as a tag: put the value in quotes`)
			return nil
		}
	}
	return node
}

func (w *walker) value(node *yaml.Node, path string, v reflect.Value) {
	if node = w.enter(node, path); node == nil {
		return
	}
	if v.Kind() == reflect.Pointer {
		// `token:` with nothing after it means `token: {}`.
		if isNull(node) && v.Type().Elem().Kind() != reflect.Struct {
			return
		}
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case isNull(node):
	case node.Kind == yaml.ScalarNode && (isText || v.Kind() != reflect.Struct && v.Kind() != reflect.Slice && v.Kind() != reflect.Map):
		if err := setScalar(v, node.Value); err != nil {
			w.fail(node, path, "%v", err)
		}
	case node.Kind == yaml.SequenceNode && v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			path := fmt.Sprintf("%s[%d]", path, i)
			w.lines[path] = item.Line
			w.value(item, path, v.Index(i))
		}
	case v.Kind() == reflect.Struct && len(fieldNames(v.Type())) > 0 || v.Kind() == reflect.Struct && !isText:
		w.fields(node, path, v)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		w.pairs(node, path, func(key, value *yaml.Node) {
			item := reflect.New(v.Type().Elem()).Elem()
			w.lines[path+"."+key.Value] = key.Line
			w.value(value, path+"."+key.Value, item)
			v.SetMapIndex(reflect.ValueOf(key.Value), item)
		})
	case v.Kind() == reflect.Slice:
		w.fail(node, path, "it must be a list, as in [a, b]")
	default:
		w.fail(node, path, "it must be one value, not a list or a mapping; if it is text that starts with [ or {, put it in quotes")
	}
}

func (w *walker) fields(node *yaml.Node, path string, v reflect.Value) {
	known := fieldNames(v.Type())
	w.pairs(node, path, func(key, value *yaml.Node) {
		path := strings.TrimPrefix(path+"."+key.Value, ".")
		w.lines[path] = key.Line
		switch i := slices.Index(known, key.Value); {
		case i >= 0:
			w.value(value, path, v.Field(i))
		case len(w.errs) == MaxErrors: // the search for the nearest name is slow
		case len(known) == 0:
			w.fail(key, path, "unknown field; there are none here")
		default:
			w.fail(key, path, "unknown field; the nearest known one is %q", Nearest(key.Value, known))
		}
	})
}

// pairs visits a mapping: first what it merges with "<<", then its own keys.
func (w *walker) pairs(node *yaml.Node, path string, visit func(key, value *yaml.Node)) {
	if node.Kind != yaml.MappingNode {
		w.fail(node, path, "it must be a mapping of fields, as in `name: value`")
		return
	}
	seen := map[string]int{}
	var own [][]*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		if first, twice := seen[key.Value]; twice {
			w.fail(key, path, "field %.70q is already set on line %d; documents are separated by a line of ---", key.Value, first)
			continue
		}
		seen[key.Value] = key.Line
		if key.ShortTag() != "!!merge" {
			own = append(own, pair)
		} else if merged := w.enter(pair[1], path); merged != nil {
			w.pairs(merged, path, visit)
		}
	}
	for _, pair := range own {
		visit(pair[0], pair[1])
	}
}

// fieldNames returns the JSON name of each field, by index, or nil for a
// struct that has only a text form.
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

func setScalar(v reflect.Value, s string) error {
	switch target := v.Addr().Interface().(type) {
	case *netip.Prefix:
		if target.UnmarshalText([]byte(strings.TrimSpace(s))) != nil {
			return fmt.Errorf("%.70q is not a network: write an address and a length, as in 10.0.0.0/16", s)
		}
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(s))
	case *bool:
		// Decoding into a bool takes yes, no, on and off as well.
		if (&yaml.Node{Kind: yaml.ScalarNode, Value: s}).Decode(target) != nil {
			return fmt.Errorf("%.70q is neither true nor false", s)
		}
	case *int:
		n, err := strconv.Atoi(s)
		if *target = n; err != nil {
			return fmt.Errorf("%.70q is not a whole number", s)
		}
	default:
		v.SetString(s)
	}
	return nil
}
