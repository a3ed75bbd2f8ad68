package api

import "time"

const (
	// PathRotateMember takes a [MemberRotationRequest] from an administrator, and returns an [Outcome].
	PathRotateMember = "/v1/admin/rotate-member"
	// PathNewKey takes a [NewKeyRequest] and returns a [NewKeyResponse]. The agent calls it with the new member key.
	PathNewKey = "/v1/new-key"
)

// MaxEndorsements is the largest number of endorsements in a [NewKeyRequest].
const MaxEndorsements = 8

// MemberRotationRequest asks a member's agent to replace the member key, and the keys of the member's certificates.
type MemberRotationRequest struct {
	Name string `json:"name"`
}

// NewKeyRequest asks the server to make the caller's key the member key, in place of the key that has endorsed it.
type NewKeyRequest struct {
	// Endorsements lead from a key that the server knows to the caller's key, oldest first. Each endorses the key of
	// the next. There is only one, unless Recover is set.
	Endorsements []Endorsement `json:"endorsements"`
	// Run and Nonces are those of the agent's [SyncProof].
	Run    string   `json:"run,omitempty"`
	Nonces []string `json:"nonces,omitempty"`
	// Recover is set by an agent that has completed the rotation and deleted the old key, and has then got
	// [CodeUnknownMember]. That happens after the server's store is restored from a backup.
	Recover bool `json:"recover,omitempty"`
	// Evidence answers the challenge in the previous response.
	Evidence *Evidence `json:"evidence,omitempty"`
}

// NewKeyResponse is empty once the server knows the new key.
type NewKeyResponse struct {
	// Challenge is set if the member joined with a TPM. The agent must prove that the new key is in the same TPM.
	Challenge *Challenge `json:"challenge,omitempty"`
}

// Endorsement is the statement of a member key that another key is its successor.
type Endorsement struct {
	// PublicKey is the DER SubjectPublicKeyInfo of the key that signs.
	PublicKey []byte `json:"publicKey"`
	// Signature covers the [EndorsementMessage] for the successor.
	Signature []byte `json:"signature"`
}

// EndorsementMessage returns the message that a member key signs to endorse its successor.
func EndorsementMessage(successor KeyID) []byte {
	return []byte("muster-member-key-rotation\n" + successor)
}

// KeyRotationStage says how far the rotation of a member's key has come.
type KeyRotationStage string

// The values of [KeyRotationStage], in order.
const (
	// KeyRotationRequested means that the agent has not replaced the member key yet.
	KeyRotationRequested KeyRotationStage = "requested"
	// KeyRotationRenewing means that the member key is replaced, and the machine may still use its old certificates.
	KeyRotationRenewing KeyRotationStage = "renewing"
	// KeyRotationComplete means that the member key and all certificates are replaced.
	KeyRotationComplete KeyRotationStage = "complete"
)

// KeyRotation describes the latest rotation of a member's key.
type KeyRotation struct {
	Stage KeyRotationStage `json:"stage"`
	// RequestedAt and RequestedBy are set in stage [KeyRotationRequested].
	RequestedAt time.Time `json:"requestedAt,omitzero"`
	RequestedBy string    `json:"requestedBy,omitempty"`
	// AgentTooOld is set in that stage if the agent that synced last cannot rotate its key.
	AgentTooOld bool `json:"agentTooOld,omitempty"`
	// PreviousKey is the member key that was last replaced.
	PreviousKey KeyID `json:"previousKey,omitempty"`
	// RefuseOldCertificatesAt is the time from which the webhook refuses the certificates of the previous key. It is
	// set in stage [KeyRotationComplete], until those certificates have expired.
	RefuseOldCertificatesAt time.Time `json:"refuseOldCertificatesAt,omitzero"`
	// Confirmed is set once an administrator has approved the present key. Until then, a machine that has an earlier
	// key locks the member, because that machine may be the real one.
	Confirmed bool `json:"confirmed,omitempty"`
}
