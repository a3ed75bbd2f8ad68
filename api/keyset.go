package api

import "time"

// The keysets that every server has.
const (
	// KeysetKubernetes is the CA of the cluster's nodes.
	KeysetKubernetes = "kubernetes"
	// KeysetRoot is the root CA that the [Pin] identifies. It signs only the certificates of muster servers.
	KeysetRoot = "root"
)

// Signer says who signs the certificates of a keyset.
type Signer string

// The values of [Signer].
const (
	// SignerGenerated means that the server signs with a key that it generated.
	SignerGenerated Signer = "generated"
	// SignerImported means that the server signs with a key that an administrator gave it.
	SignerImported Signer = "imported"
	// SignerCluster means that the cluster signs, through its CSR API.
	SignerCluster Signer = "cluster"
)

// Keyset is a CA with one or more keypairs. One keypair signs, and all of them are trusted.
type Keyset struct {
	Name     string    `json:"name"`
	Signer   Signer    `json:"signer"`
	Keypairs []Keypair `json:"keypairs"`
	// Bundle has the PEM certificates that members are told to trust.
	Bundle string `json:"bundle"`
}

// KeypairState says how a keyset uses one of its keypairs.
type KeypairState string

// The values of [KeypairState].
const (
	// KeypairSigning is the one keypair of a keyset that signs.
	KeypairSigning KeypairState = "signing"
	// KeypairTrusted is in the bundle, but does not sign.
	KeypairTrusted KeypairState = "trusted"
	// KeypairStaged is in the bundle, and will sign once it is promoted.
	KeypairStaged KeypairState = "staged"
	// KeypairPrevious used to sign, and stays in the bundle until it is retired.
	KeypairPrevious KeypairState = "previous"
)

// Keypair describes one CA certificate of a [Keyset]. It never includes the private key.
type Keypair struct {
	// ID is the [KeyID.Short] of the CA's public key.
	ID    string       `json:"id"`
	State KeypairState `json:"state"`
	// Subject is the subject of the CA's certificate.
	Subject string `json:"subject"`
	// NotAfter is when the CA's certificate expires.
	NotAfter time.Time `json:"notAfter"`
	// KeyURI is set if the private key stays outside the server, in Vault or in a PKCS #11 token.
	KeyURI string `json:"keyURI,omitempty"`
}

// KeysetRequest creates a keyset. If Cert and Key are empty, the server generates a CA.
type KeysetRequest struct {
	Name string `json:"name"`
	// Cert is the certificate of an existing CA, as PEM.
	Cert string `json:"cert,omitempty"`
	// Key is that CA's private key, as PEM, or the vault: or pkcs11: URI of a key that stays outside the server.
	Key string `json:"key,omitempty"`
}

// RotateStep is one step of a CA rotation.
type RotateStep string

// The values of [RotateStep]. A rotation is a stage, a promote and a retire, in that order.
const (
	// RotateStage adds a new keypair to the bundle.
	RotateStage RotateStep = "stage"
	// RotatePromote starts signing with the staged keypair.
	RotatePromote RotateStep = "promote"
	// RotateRetire removes the previous keypair from the bundle.
	RotateRetire RotateStep = "retire"
	// RotateAbort undoes a stage: it removes the staged keypair.
	RotateAbort RotateStep = "abort"
)

// RotateRequest takes one step of a CA rotation. Name is the keyset's name. Cert and Key apply only to [RotateStage].
type RotateRequest struct {
	KeysetRequest
	Step RotateStep `json:"step"`
	// IgnoreOffline, if set, skips the checks for members that are not connected and have not synced for this long.
	IgnoreOffline Duration `json:"ignoreOffline,omitzero"`
	// Force skips all checks, and takes the step even if that breaks members.
	Force bool `json:"force,omitempty"`
	// DryRun returns the plan without taking the step.
	DryRun bool `json:"dryRun,omitempty"`
}

// RotateResponse describes a step that was taken, or that a dry run would take.
type RotateResponse struct {
	// Keypair is the ID of the keypair that the step applies to.
	Keypair string `json:"keypair"`
	// Plan says what the step does, in sentences for people.
	Plan     []string `json:"plan"`
	Warnings []string `json:"warnings,omitempty"`
	// Next says what the administrator should do next.
	Next string `json:"next,omitempty"`
}
