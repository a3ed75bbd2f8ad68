// Package oidc is the evidence of a JWT from an issuer that a grant names.
package oidc

import (
	"strings"

	"github.com/muster-k8s/muster/api"
)

// MaxJWTBytes limits a JWT.
const MaxJWTBytes = 64 << 10

// params tells the agent which audience to ask its issuer for.
type params struct {
	Audience string `json:"audience"`
}

type proof struct {
	JWT string `json:"jwt"`
}

// isBound reports whether aud is the bound audience of some key.
func isBound(aud, audience string) bool {
	key, ok := strings.CutPrefix(aud, audience+":")
	return ok && api.KeyID(key).Valid()
}
