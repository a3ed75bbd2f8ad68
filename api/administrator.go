package api

import "time"

// AdminRole says what an administrator may do.
type AdminRole string

// The values of [AdminRole]. Each role includes the rights of the roles below it.
const (
	// AdminFull may do everything.
	AdminFull AdminRole = "admin"
	// AdminApprover may approve and deny keys that are waiting.
	AdminApprover AdminRole = "approver"
	// AdminViewer may read everything except backups and the values of secrets.
	AdminViewer AdminRole = "viewer"
)

// Administrator is a named key that may call the admin API.
type Administrator struct {
	Name string    `json:"name"`
	Role AdminRole `json:"role"`
	// Key identifies the administrator's public key. The server never sees the private key.
	Key KeyID `json:"key"`
	// Server is set if the key is in the admin.yaml that a server wrote for itself. It is that server's ID.
	Server  string    `json:"server,omitempty"`
	AddedAt time.Time `json:"addedAt,omitzero"`
}
