package rule

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Claims are the facts that verified evidence states about a machine. They form one JSON object.
type Claims struct {
	// values has no stricter type, because the issuer of a JWT chooses the shape of its claims.
	values map[string]any
	object []byte
}

// ParseClaims parses a JSON object. Large integers keep all their digits.
func ParseClaims(object []byte) (Claims, error) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()

	claims := Claims{object: object}
	err := decoder.Decode(&claims.values)
	return claims, err
}

// ClaimsOf returns the JSON encoding of a struct as claims. The fields must be strings, booleans, or lists, maps and
// structs of those, so that the encoding cannot fail.
func ClaimsOf[T any](fields T) Claims {
	object, _ := json.Marshal(fields)
	claims, _ := ParseClaims(object)
	return claims
}

// JSON returns the object that the claims were parsed from.
func (c Claims) JSON() []byte { return c.object }

// Names returns the sorted names of the top-level claims.
func (c Claims) Names() []string { return slices.Sorted(maps.Keys(c.values)) }

// Reading is one claim and its value, for display.
type Reading struct {
	// Claim is the claim's path, as in "tags.pool".
	Claim string `json:"claim"`
	// Value is JSON, or the word "missing".
	Value string `json:"value"`
}

// Readings returns every claim, sorted by path. A nested object gives one reading for each of its fields.
func (c Claims) Readings() []Reading { return c.readObject(nil, c.values) }

func (c Claims) readObject(path []string, object map[string]any) []Reading {
	var readings []Reading
	for _, key := range slices.Sorted(maps.Keys(object)) {
		fieldPath := append(slices.Clone(path), key)
		if nested, _ := object[key].(map[string]any); len(nested) > 0 {
			readings = append(readings, c.readObject(fieldPath, nested)...)
		} else {
			readings = append(readings, c.read(fieldPath))
		}
	}
	return readings
}

// read returns the claim at a path.
func (c Claims) read(path []string) Reading {
	name := strings.Join(path, ".")

	var value any = c.values
	for _, key := range path {
		object, _ := value.(map[string]any)
		field, found := object[key]
		if !found {
			return Reading{Claim: name, Value: "missing"}
		}
		value = field
	}

	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a value that was parsed from JSON always encodes
	return Reading{Claim: name, Value: strings.TrimSpace(encoded.String())}
}
