package secret

import "github.com/muster-k8s/muster/internal/evidence/rule"

// Holdings is the desired state of the remote. It is built from the store, and the Vault reconciler applies it.
type Holdings struct {
	// Owners lists the members and grants whose secrets must be kept.
	Owners []Owner
	// Dropped has the IDs in [Drops], whose secrets the remote must delete.
	Dropped map[string]bool
	// Issuers has the issuers that members log in with, by URL.
	Issuers map[string]Issuer
	Logins  []Login
}

// Issuer holds a grant's settings for verifying the JWTs of one issuer.
type Issuer struct{ URL, CABundle, JWKS string }

// Login lets the holder of a member's JWT read the secrets of the member and of its grant.
type Login struct {
	Member, Grant Owner
	// Issuer is the issuer that the grant names now.
	Issuer Issuer
	// JoinedWith is the URL of the issuer that the member joined with.
	JoinedWith string
	// Audiences lists the accepted audiences. The first is the audience that is bound to the member key.
	Audiences []string
	// Claims are the claims that identify a JWT as the member's.
	Claims []rule.Binding
	// Err is set if the other fields are incomplete, and says why. A login that already exists in the remote is then
	// left unchanged.
	Err error
}
