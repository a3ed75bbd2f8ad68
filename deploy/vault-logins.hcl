# What it needs besides, for grants with vaultLogin. Whoever may write a policy
# and a role can give itself any right, so this amounts to administering Vault.
path "sys/policies/acl" {
  capabilities = ["list"]
}

path "sys/policies/acl/muster-*" {
  capabilities = ["create", "read", "update", "delete"]
}

path "sys/auth" {
  capabilities = ["read"]
}

path "sys/auth/muster-*" {
  capabilities = ["update", "delete", "sudo"]
}

path "auth/muster-*" {
  capabilities = ["create", "read", "update", "delete", "list"]
}
