package vault

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/muster-k8s/muster/internal/admission/secret"
)

// This file builds every name that the server creates in Vault. A name is made of the prefix and of IDs or hashes, so
// no text that a user wrote can end up in a path or a policy.

const (
	policiesPath   = "sys/policies/acl/"
	authMountsPath = "sys/auth"
)

// Path returns the path of an owner's secrets, in the form that `vault kv` takes.
func (v *Vault) Path(owner secret.Owner) string {
	return v.config.Mount + "/" + v.folder(owner.Kind) + owner.ID
}

// folder returns the folder, inside the KV mount, that has the secrets of all owners of one kind.
func (v *Vault) folder(kind secret.Kind) string { return v.prefix + "/" + string(kind) + "s/" }

// dataPath returns the API path at which an owner's secrets are read and written.
func (v *Vault) dataPath(owner secret.Owner) string {
	return v.config.Mount + "/data/" + v.folder(owner.Kind) + owner.ID
}

// metadataPath returns the API path under which the owners of one kind are listed and deleted.
func (v *Vault) metadataPath(kind secret.Kind) string {
	return v.config.Mount + "/metadata/" + v.folder(kind)
}

// loginName returns the name of a member's policy, which is also the name of its role.
func (v *Vault) loginName(member secret.Owner) string { return v.prefix + "-" + member.ID }

// authMount returns the name of the JWT auth mount for an issuer.
func (v *Vault) authMount(issuerURL string) string {
	sum := sha256.Sum256([]byte(issuerURL))
	return fmt.Sprintf("%s-%x", v.prefix, sum[:8])
}

// ownsName reports whether the name of a policy, a role or an auth mount has this server's prefix.
func (v *Vault) ownsName(name string) bool { return strings.HasPrefix(name, v.prefix+"-") }

func authConfigPath(authMount string) string { return "auth/" + authMount + "/config" }

func rolesPath(authMount string) string { return "auth/" + authMount + "/role" }

func rolePath(authMount, role string) string { return rolesPath(authMount) + "/" + role }
