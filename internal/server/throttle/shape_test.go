package throttle

import (
	"encoding/json"
	"strings"
	"testing"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// measure is CheckShape's count, by the decoder's tokens.
func measure(body []byte) (deepest, values int) {
	decoder, depth := json.NewDecoder(strings.NewReader(string(body))), 0
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token {
		case json.Delim(']'), json.Delim('}'):
			depth--
			continue
		case json.Delim('['), json.Delim('{'):
			depth++
		}
		deepest, values = max(deepest, depth), values+1
	}
	return deepest, values
}

func FuzzShapeAgreesWithTheDecoder(f *testing.F) {
	for _, seed := range []string{
		nested(MaxDepth), nested(MaxDepth + 1), `["\"` + nested(99) + `"]`, `["\\",` + nested(99) + `]`, `{"a":[1,{"b":null}]}`,
		"[" + strings.Repeat("{},", MaxValues/2-2) + "1]", "[" + strings.Repeat("1,", 2*MaxValues) + "1]",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		err := CheckShape(body)
		if !json.Valid(body) {
			return
		}
		// The decoder counts a field's name, and CheckShape the inside of what is empty.
		switch depth, values := measure(body); {
		case err == nil && (depth > MaxDepth || values > 2*MaxValues), err != nil && depth <= MaxDepth && values <= MaxValues/2:
			t.Fatalf("with depth %d and %d values: %v", depth, values, err)
		}
	})
}
