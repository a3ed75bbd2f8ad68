package throttle

import "fmt"

const (
	// MaxDepth limits how deep a request's JSON nests.
	MaxDepth = 32
	// MaxValues limits how many values it has. Decoded, an empty one takes many times its two bytes.
	MaxValues = 10_000
)

// CheckShape refuses JSON that would cost much more than its size to decode.
// Whether it is well formed is left to the decoder.
func CheckShape(body []byte) error {
	depth, values, quoted := 0, 1, false
	for i := 0; i < len(body); i++ {
		switch b := body[i]; {
		case b == '"':
			quoted = !quoted
		case quoted && b == '\\':
			i++
		case quoted:
		case b == '[' || b == '{':
			depth, values = depth+1, values+1
		case b == ']' || b == '}':
			depth--
		case b == ',':
			values++
		}
		if depth > MaxDepth {
			return fmt.Errorf("it nests more than %d deep", MaxDepth)
		} else if values > MaxValues {
			return fmt.Errorf("it has more than %d values", MaxValues)
		}
	}
	return nil
}
