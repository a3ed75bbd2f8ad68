package manifest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxComparedBytes bounds the work of [Nearest] for a very long word.
const maxComparedBytes = 100

// Nearest returns the known word that is most similar to word, ignoring case. It is for "did you mean" hints.
func Nearest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), maxComparedBytes)])

	var nearest string
	var nearestDistance int
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate))
		if nearest == "" || distance < nearestDistance {
			nearest = candidate
			nearestDistance = distance
		}
	}
	return nearest
}
