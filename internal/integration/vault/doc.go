// Package vault is the server's half of the integration with Vault and OpenBao. The agent's half is package
// memberlogin, and both halves make their calls through package vaultclient.
//
// The package has three jobs:
//
//   - It stores secrets. [Vault] implements [secret.Remote] on a mount of KV version 2, with one path for each member
//     and one for each grant. A version that was deleted in Vault is a [Problem], and never an empty set.
//   - It sets up logins, for grants that have vaultLogin. Each OIDC issuer gets a JWT auth mount. Each member gets a
//     role in that mount, and a policy that can read only the member's path and its grant's path.
//   - It keeps Vault in step with the roster. The [Reconciler] deletes the secrets and logins of members that were
//     removed, and repairs logins that were changed by hand.
//
// Every name that the package creates in Vault starts with a prefix that is derived from the server's first pin. The
// rest of a name is an ID or a hash, never text that a user wrote. The package touches nothing outside its prefix, so
// several musters and other applications can share one Vault.
package vault
