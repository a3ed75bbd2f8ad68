package throttle

import "fmt"

const (
	// MaxDepth limits how deeply the JSON of a request may nest.
	MaxDepth = 32
	// MaxValues limits how many values the JSON of a request may have. A limit on size is not enough, because an empty
	// object is two bytes in the request and many times larger after decoding.
	MaxValues = 10_000
)

// CheckShape refuses JSON that would take much more memory to decode than its size suggests. It only counts brackets
// and commas outside strings. Checking that the JSON is well formed is left to the decoder.
func CheckShape(body []byte) error {
	depth := 0
	values := 1
	inString := false
	for i := 0; i < len(body); i++ {
		switch b := body[i]; {
		case b == '"':
			inString = !inString
		case inString:
			if b == '\\' {
				i++ // Skip the escaped byte, which may be a quote.
			}
		case b == '[' || b == '{':
			depth++
			values++
		case b == ']' || b == '}':
			depth--
		case b == ',':
			values++
		}

		if depth > MaxDepth {
			return fmt.Errorf("it nests more than %d deep", MaxDepth)
		}
		if values > MaxValues {
			return fmt.Errorf("it has more than %d values", MaxValues)
		}
	}
	return nil
}
