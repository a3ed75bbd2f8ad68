package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"
)

// Decode fills a struct from the document. Every field of the struct must have a json tag, and the document's keys must
// match the tags exactly. Decode reports up to [MaxErrors] errors, and still fills the fields that are correct.
func Decode[T any](d *Document, into *T) error {
	c := newConverter(d)
	c.decode(d.node, "", into)
	return errors.Join(c.errs...)
}

// Setting is one key of a flat document.
type Setting struct {
	Key string
	// Values has the key's single value, or the items of its list.
	Values []string
	// Position is "FILE, line N".
	Position string
}

// Settings reads a flat document whose keys are not known in advance.
func (d *Document) Settings() ([]Setting, error) {
	var settings []Setting
	c := newConverter(d)
	c.eachPair(d.node, "", func(key, value *yaml.Node) {
		if value.Kind == yaml.ScalarNode && !isNull(value) {
			value = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{value}}
		}
		// The path is copied for each item of a list, so a very long key is cut short.
		path := fmt.Sprintf("%.70s", key.Value)

		setting := Setting{Key: key.Value, Position: d.linePosition(key.Line)}
		c.decode(value, path, &setting.Values)
		settings = append(settings, setting)
	})
	return settings, errors.Join(c.errs...)
}

// decode converts a node to JSON, and has encoding/json store the result in the value that into points to.
func (c *converter) decode(node *yaml.Node, path string, into any) {
	value := c.convert(node, path, reflect.TypeOf(into).Elem(), nil)

	encoded, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(encoded, into)
	}
	if err != nil {
		c.fail(node, path, "%v", err)
	}
}
