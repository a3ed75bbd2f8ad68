package secret

import "github.com/muster-k8s/muster/internal/evidence/rule"

// Holdings is all that a remote is to hold.
type Holdings struct {
	Owners  []Owner
	Dropped map[string]bool   // by ID
	Issuers map[string]Issuer // by URL
	Logins  []Login
}

// Issuer says how to verify an issuer's JWTs, as a grant does.
type Issuer struct{ URL, CABundle, JWKS string }

// Login lets the holder of a member's JWTs read its secrets, and its grant's.
type Login struct {
	Member, Grant Owner
	// Issuer is the grant's, and JoinedWith the URL of the member's own.
	Issuer     Issuer
	JoinedWith string
	// Audiences has the bound one first.
	Audiences []string
	// Claims are those that make a JWT the member's.
	Claims []rule.Binding
	// Fault says why these details are incomplete. A login that exists then stays as it is.
	Fault error
}
