package grant

import (
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// Report collects the remarks on one document.
type Report struct {
	document string
	// Problems keep the document from being applied; Warnings do not.
	Problems, Warnings []api.Problem
}

// Fail adds a problem.
func (r *Report) Fail(field, format string, args ...any) {
	r.Problems = append(r.Problems, api.Problem{Document: r.document, Field: field, Message: fmt.Sprintf(format, args...)})
}

// Warn adds a warning.
func (r *Report) Warn(field, format string, args ...any) {
	r.Warnings = append(r.Warnings, api.Problem{Document: r.document, Field: field, Message: fmt.Sprintf(format, args...)})
}

func (r *Report) check(field string, err error) {
	if err != nil {
		r.Fail(field, "%v", err)
	}
}

func (r *Report) checkTTL(field string, ttl api.Duration) {
	switch {
	case ttl < minTTL || ttl > maxTTL:
		r.Fail(field, "%s is out of range: it must be at least %s, and at most 10 years", ttl, minTTL)
	case ttl < shortTTL:
		r.Warn(field, "%s is below %s: a kubelet looks for a renewed certificate only every 5 minutes, and a short outage of the server would expire it", ttl, shortTTL)
	}
}

// checkLength returns the list, or nothing if it is too long to look at.
func checkLength[T any](r *Report, field string, list []T, limit int) []T {
	if len(list) > limit {
		r.Fail(field, "it has %d entries, and the limit is %d", len(list), limit)
		return nil
	}
	return list
}

func checkChoice[T ~string](r *Report, field string, value T, choices ...T) {
	if !slices.Contains(choices, value) {
		r.Fail(field, "%.40q is not one of %v", value, choices)
	}
}
