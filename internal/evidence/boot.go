package evidence

import "github.com/muster-k8s/muster/api"

// Boot identifies one boot of one machine, as a quote by the machine's TPM proves it.
type Boot struct {
	// AK identifies the attestation key that signed the quote.
	AK api.KeyID
	// Resets and Restarts are the TPM's own counters. One of them changes whenever the machine boots or resumes.
	Resets, Restarts uint32
	// PCRs is a digest of the values of the PCRs, in hex. It leaves out the PCRs that change all the time.
	PCRs string
}
