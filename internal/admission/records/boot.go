package records

import (
	"encoding/json"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
)

// Boot is the latest boot that a machine has proved in full, under a grant with tpm.quote. The grant need not have
// accepted it.
type Boot struct {
	// These fields are those of [evidence.Boot]. They are empty if the machine has never proved a boot.

	AK       api.KeyID `json:"ak,omitempty"`
	Resets   uint32    `json:"resets,omitempty"`
	Restarts uint32    `json:"restarts,omitempty"`
	PCRs     string    `json:"pcrs,omitempty"`

	// Claims are the claims of that proof.
	Claims json.RawMessage `json:"claims,omitempty"`
	// LastAccepted has the claims of the last boot that the grant accepted, while it refuses a later boot.
	LastAccepted json.RawMessage `json:"lastAccepted,omitempty"`
	// Failure says why the machine could not prove a later boot.
	Failure string `json:"failure,omitempty"`
	// Refused is set while the audit log's latest word on the member's boot is a refusal. It decides nothing.
	Refused bool `json:"refused,omitempty"`
}

// BootOf returns the stored form of a machine's boot, or nil if its evidence proves no boot.
func BootOf(machine *evidence.Machine) *Boot {
	b := machine.Boot
	if b == nil {
		return nil
	}
	return &Boot{AK: b.AK, Resets: b.Resets, Restarts: b.Restarts, PCRs: b.PCRs, Claims: machine.Claims.JSON()}
}

// Proven returns the boot that the machine has proved. It is the zero value if there is none. b may be nil.
func (b *Boot) Proven() evidence.Boot {
	if b == nil {
		return evidence.Boot{}
	}
	return evidence.Boot{AK: b.AK, Resets: b.Resets, Restarts: b.Restarts, PCRs: b.PCRs}
}

// ClaimsOr returns the claims of the boot, or the fallback if no boot was proved. b may be nil.
func (b *Boot) ClaimsOr(fallback json.RawMessage) json.RawMessage {
	if b == nil || b.Claims == nil {
		return fallback
	}
	return b.Claims
}
