// Package tpm implements evidence of kind tpm, and member keys that are kept in a TPM 2.0.
//
// Every TPM has endorsement keys (EKs), which identify the chip. A grant accepts an EK by its hash, or by a certificate
// from the TPM's manufacturer. The subject is the hash of the EK. An EK cannot sign, so the TPM proves that it holds
// the EK by credential activation, in two rounds:
//
//  1. The agent sends its EKs and the public part of the member key. The server checks that the member key has the
//     attributes of a key that was generated in a TPM and cannot leave it. The server then encrypts a secret to the
//     first EK that the grant accepts, and binds the secret to the TPM name of the member key.
//  2. The agent has the TPM decrypt the secret, and sends the secret back.
//
// A TPM name is a hash that covers the attributes of a key. A TPM releases the secret only if it holds the private
// parts of both the EK and the named key. The right answer therefore proves that this TPM generated the member key and
// will never export it.
//
// An EK's certificate comes from the TPM's NV memory (nv.go), or from a file. The agent adds the intermediate CAs that
// it finds in either place (offer.go). Only the grant's CAs are ever trusted.
//
// Under a grant with quote, the machine also proves what it booted. The agent offers a restricted attestation key (AK)
// in the first round, and the TPM activates a second credential for it (ak.go). In the second round, the AK quotes all
// PCRs over the server's challenge (quote.go, boot.go). The agent adds the firmware's event log (measure.go), which
// package eventlog checks. Later, a smaller quote by the same AK shows that a connection comes from the same boot
// (connection.go).
//
// A [Device] can also hold the member key under any other kind of evidence (key.go).
package tpm

// params has only Quote in the first challenge. In the second challenge, it holds the credentials to activate.
type params struct {
	// Quote asks the agent to offer an AK.
	Quote bool `json:"quote,omitempty"`

	// EK is the index of the EK to use, in the list that the agent offered.
	EK int `json:"ek,omitempty"`
	// encryptedSecret is for the member key.
	encryptedSecret
	// AK is for the attestation key. It is set if the agent must send a quote.
	AK *encryptedSecret `json:"ak,omitempty"`
	// Memo is a sealed [activation].
	Memo []byte `json:"memo,omitempty"`
}

// encryptedSecret holds the inputs of TPM2_ActivateCredential.
type encryptedSecret struct {
	Credential []byte `json:"credential,omitempty"`
	Seed       []byte `json:"seed,omitempty"`
}

// proof answers the first challenge with the first group of fields, and the second challenge with the second group.
type proof struct {
	EKs []endorsement `json:"eks,omitempty"`
	// Key is the TPMT_PUBLIC structure of the member key.
	Key []byte `json:"key,omitempty"`
	// AK is the TPMT_PUBLIC structure of the attestation key, if the challenge asked for it.
	AK []byte `json:"ak,omitempty"`
	// CanQuote tells an agent that was not asked for an AK from an agent that is too old to have one.
	CanQuote bool `json:"canQuote,omitempty"`

	Memo   []byte     `json:"memo,omitempty"`
	Secret []byte     `json:"secret,omitempty"`
	Boot   *bootProof `json:"boot,omitempty"`
}
