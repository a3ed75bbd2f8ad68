package throttle

import (
	"encoding/json"
	"strings"
	"testing"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// measure counts depth and values as CheckShape does, but from the tokens of a real decoder.
func measure(body []byte) (deepest, values int) {
	depth := 0
	decoder := json.NewDecoder(strings.NewReader(string(body)))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token {
		case json.Delim(']'), json.Delim('}'):
			depth--
			continue
		case json.Delim('['), json.Delim('{'):
			depth++
		}
		deepest = max(deepest, depth)
		values++
	}
	return deepest, values
}

func FuzzShapeAgreesWithTheDecoder(f *testing.F) {
	for _, seed := range []string{
		nested(MaxDepth),
		nested(MaxDepth + 1),
		`["\"` + nested(99) + `"]`,
		`["\\",` + nested(99) + `]`,
		`{"a":[1,{"b":null}]}`,
		"[" + strings.Repeat("{},", MaxValues/2-2) + "1]",
		"[" + strings.Repeat("1,", 2*MaxValues) + "1]",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		err := CheckShape(body)
		if !json.Valid(body) {
			return
		}
		// The counts can differ by a factor of two. Only the decoder counts a field's name, and only CheckShape counts
		// a value inside an empty array or object.
		depth, values := measure(body)
		wronglyAccepted := err == nil && (depth > MaxDepth || values > 2*MaxValues)
		wronglyRefused := err != nil && depth <= MaxDepth && values <= MaxValues/2
		if wronglyAccepted || wronglyRefused {
			t.Fatalf("with depth %d and %d values: %v", depth, values, err)
		}
	})
}
