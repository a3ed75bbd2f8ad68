# A muster server needs this policy to use keys in the transit engine of Vault
# or OpenBao: a CA's key, or the key in --seal-key.
#
# The policy covers the keys whose names start with "muster-", in a mount named
# "transit". Change the paths to match your keys. An administrator of muster can
# make a CA of every key that the policy lets the server sign with.
path "transit/keys/muster-*" {
  capabilities = ["read"]
}

# For a CA's key.
path "transit/sign/muster-*" {
  capabilities = ["update"]
}

# For --seal-key.
path "transit/encrypt/muster-*" {
  capabilities = ["update"]
}

path "transit/decrypt/muster-*" {
  capabilities = ["update"]
}

path "auth/token/lookup-self" {
  capabilities = ["read"]
}

path "auth/token/renew-self" {
  capabilities = ["update"]
}
