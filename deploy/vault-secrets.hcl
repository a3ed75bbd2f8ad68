# What a muster server needs to keep secrets in Vault or OpenBao. For another
# --vault-mount, replace "secret". To hold it to one muster's names, replace
# "muster-" with the prefix that `muster status` shows.
path "secret/data/muster-*" {
  capabilities = ["create", "read", "update"]
}

path "secret/metadata/muster-*" {
  capabilities = ["list", "delete"]
}

path "auth/token/lookup-self" {
  capabilities = ["read"]
}

path "auth/token/renew-self" {
  capabilities = ["update"]
}
