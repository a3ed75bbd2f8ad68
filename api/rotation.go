package api

// PathRotations lists the [Rotation] of each keyset whose CA is being rotated.
const PathRotations = "/v1/admin/rotations"

// Rotation says how far the rotation of a keyset's CA has come. It comes from the checks that the next step makes.
type Rotation struct {
	Keyset string `json:"keyset"`
	// Next is [RotatePromote] or [RotateRetire].
	Next RotateStep `json:"next"`
	// Keypair is the ID of the keypair that the next step promotes or removes.
	Keypair string `json:"keypair"`
	// Members counts the members that the step checks. Ready counts those that are in neither of the two lists.
	Members int `json:"members"`
	Ready   int `json:"ready"`
	// Blocking has every member because of which the server would refuse the step, sorted by name.
	Blocking []Holdup `json:"blocking,omitempty"`
	// Skipped has every member that is not ready, and about which the step would only warn.
	Skipped []Holdup `json:"skipped,omitempty"`
	// OtherBlockers are the other reasons for which the server would refuse the step, such as a relay that does not
	// know a new pin. They leave out the checks that need a signature, which only a dry run makes.
	OtherBlockers []string `json:"otherBlockers,omitempty"`
}

// Holdup is a member that is not ready for the next step of a [Rotation].
type Holdup struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
}
