package api

// Verdict is the result of a [Check].
type Verdict string

// The values of [Verdict].
const (
	VerdictOK   Verdict = "ok"
	VerdictWarn Verdict = "warn"
	VerdictFail Verdict = "fail"
)

// Check is the result of one check of `muster doctor`.
type Check struct {
	// Group names the area that the check belongs to.
	Group   string  `json:"group"`
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	// Detail says what the check found.
	Detail string `json:"detail"`
	// Fix says what to do about a warning or a failure.
	Fix string `json:"fix,omitempty"`
}
