package api

import "encoding/json"

// StringList is an immutable list of strings. In JSON and in YAML it is a plain list. Unlike a slice, it can be
// compared with ==, and so can the structs that contain it. The zero value is the empty list.
type StringList struct {
	// list is the JSON of the items. It is "" for the empty list.
	list string
}

// NewStringList returns the list of the given items, in their order.
func NewStringList(items ...string) StringList {
	if len(items) == 0 {
		return StringList{}
	}
	list, _ := json.Marshal(items) // strings cannot fail to encode
	return StringList{list: string(list)}
}

// Items returns a copy of the items.
func (l StringList) Items() []string {
	var items []string
	if !l.IsZero() {
		_ = json.Unmarshal([]byte(l.list), &items) // NewStringList has encoded the list
	}
	return items
}

// IsZero reports whether the list is empty.
func (l StringList) IsZero() bool { return l.list == "" }

// MarshalJSON implements [json.Marshaler].
func (l StringList) MarshalJSON() ([]byte, error) {
	if l.IsZero() {
		return []byte("[]"), nil
	}
	return []byte(l.list), nil
}

// UnmarshalJSON implements [json.Unmarshaler].
func (l *StringList) UnmarshalJSON(data []byte) error {
	var items []string
	if err := json.Unmarshal(data, &items); err != nil {
		return err
	}
	*l = NewStringList(items...)
	return nil
}
