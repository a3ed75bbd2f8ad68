package api

import "time"

// AdminRole says what an administrator may do.
type AdminRole string

// The roles. Each may do all that those after it may.
const (
	AdminFull AdminRole = "admin"
	// AdminApprover may approve and deny.
	AdminApprover AdminRole = "approver"
	// AdminViewer may read all but secrets' values and backups.
	AdminViewer AdminRole = "viewer"
)

// Administrator is a named key that opens the admin API.
type Administrator struct {
	Name string    `json:"name"`
	Role AdminRole `json:"role"`
	Key  KeyID     `json:"key"`
	// Server is set for the key in that server's own admin.yaml.
	Server  string    `json:"server,omitempty"`
	AddedAt time.Time `json:"addedAt,omitzero"`
}
