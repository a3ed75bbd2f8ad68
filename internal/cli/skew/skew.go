// Package skew recognises the answers of a server that is older than this program.
package skew

import (
	"strings"

	"github.com/muster-k8s/muster/api"
)

// IsUnknownField reports whether a server has refused a request because it does not know one of the request's fields.
func IsUnknownField(err error) bool {
	return api.CodeOf(err) == api.CodeInvalid && strings.Contains(err.Error(), "json: unknown field")
}
