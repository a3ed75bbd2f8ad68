package api

import "time"

// The keysets that every server has.
const (
	// KeysetKubernetes is the CA of the cluster's nodes.
	KeysetKubernetes = "kubernetes"
	// KeysetRoot is the pinned root. It signs servers' certificates and nothing else.
	KeysetRoot = "root"
)

// Signer says who signs for a keyset.
type Signer string

// The ways of signing.
const (
	// SignerGenerated is the server, with a key that it made.
	SignerGenerated Signer = "generated"
	// SignerImported is the server, with a key that it was given.
	SignerImported Signer = "imported"
	// SignerCluster is the cluster, through its CSR API.
	SignerCluster Signer = "cluster"
)

// Keyset is a CA with one or more keypairs: one signs, all are trusted.
type Keyset struct {
	Name     string    `json:"name"`
	Signer   Signer    `json:"signer"`
	Keypairs []Keypair `json:"keypairs"`
	// Bundle is the PEM that members are told to trust.
	Bundle string `json:"bundle"`
}

// KeypairState is a keypair's part in its keyset.
type KeypairState string

// The states of a keypair.
const (
	// KeypairSigning is the one keypair of a keyset that signs.
	KeypairSigning KeypairState = "signing"
	// KeypairTrusted is in the bundle, and does not sign.
	KeypairTrusted KeypairState = "trusted"
	// KeypairStaged is in the bundle, and signs once it is promoted.
	KeypairStaged KeypairState = "staged"
	// KeypairPrevious signed before, and is in the bundle until it is retired.
	KeypairPrevious KeypairState = "previous"
)

// Keypair is the public part of one key of a [Keyset].
type Keypair struct {
	ID       string       `json:"id"`
	State    KeypairState `json:"state"`
	Subject  string       `json:"subject"`
	NotAfter time.Time    `json:"notAfter"`
}

// KeysetRequest creates a keyset. Without Cert and Key, which are PEM, the
// server generates its CA.
type KeysetRequest struct {
	Name string `json:"name"`
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
}

// RotateStep is one step of a CA rotation.
type RotateStep string

// The steps. Abort undoes a stage.
const (
	RotateStage   RotateStep = "stage"
	RotatePromote RotateStep = "promote"
	RotateRetire  RotateStep = "retire"
	RotateAbort   RotateStep = "abort"
)

// RotateRequest takes one step. Cert and Key are for [RotateStage].
type RotateRequest struct {
	KeysetRequest
	Step RotateStep `json:"step"`
	// IgnoreOffline disregards the members that are not connected, and have
	// not synced for this long.
	IgnoreOffline Duration `json:"ignoreOffline,omitzero"`
	// Force takes the step whatever it would break.
	Force  bool `json:"force,omitempty"`
	DryRun bool `json:"dryRun,omitempty"`
}

// RotateResponse is the plan of a step that was taken, or would be.
type RotateResponse struct {
	// Keypair is the ID of the one that the step is about.
	Keypair  string   `json:"keypair"`
	Plan     []string `json:"plan"`
	Warnings []string `json:"warnings,omitempty"`
	// Next says what the administrator does now.
	Next string `json:"next,omitempty"`
}
