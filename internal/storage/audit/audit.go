// Package audit defines the entries of the audit log, and the hash chain that
// links one server's entries.
package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"
)

// Action is what an entry records.
type Action string

// The actions.
const (
	Initialize   Action = "initialize"
	SetAdmin     Action = "set-admin"
	SetKeyset    Action = "set-keyset"
	ApplyGrant   Action = "apply-grant"
	DeleteGrant  Action = "delete-grant"
	MintTicket   Action = "mint-ticket"
	CancelTicket Action = "cancel-ticket"
	Admit        Action = "admit"
	Refuse       Action = "refuse"
	// Request records a key before the cluster is asked to certify it.
	Request Action = "request"
	Issue   Action = "issue"

	Invite  Action = "invite"
	Approve Action = "approve"
	Deny    Action = "deny"
	Expire  Action = "expire"
	// Wait records a key that waits to take a member's place.
	Wait    Action = "wait"
	Replace Action = "replace"
	Lock    Action = "lock"
	// Suspend records that a member was offline for too long.
	Suspend      Action = "suspend"
	Reattest     Action = "reattest"
	Revoke       Action = "revoke"
	Forget       Action = "forget"
	Release      Action = "release"
	Rotate       Action = "rotate"
	PutSecret    Action = "put-secret"
	ReadSecret   Action = "read-secret"
	DeleteSecret Action = "delete-secret"
	// MintBootstrap records a bootstrap token's ID before the cluster is given it.
	MintBootstrap Action = "mint-bootstrap"
	RemoveAdmin   Action = "remove-admin"
	// Forward records that an administrator connects to a member's service.
	Forward Action = "forward"
	// AllowCaller records a key that may ask the webhook.
	AllowCaller Action = "allow-caller"
	// RemoveCaller records that such a key was deleted.
	RemoveCaller Action = "remove-caller"
	// ShareBundle records that a member was given the control plane's keys.
	ShareBundle Action = "share-bundle"
	Backup      Action = "backup"
	Restore     Action = "restore"
	RotateToken Action = "rotate-token"
)

const (
	// ActorServer is the actor of what a server does unasked.
	ActorServer = "server"
	// ActorOffline is whoever had the server token, and opened the store without a server.
	ActorOffline = "offline"
)

// Entry says who did what, to which object, and why. It holds no secret.
type Entry struct {
	Time time.Time `json:"time"`
	// Actor is "server", "offline", "admin/NAME", "member/NAME" or "key/ID".
	Actor  string `json:"actor"`
	Action Action `json:"action"`
	// Object is "KIND/NAME".
	Object string `json:"object"`
	Detail string `json:"detail,omitempty"`
}

// Head is the end of a chain. The zero value is that of an empty one.
type Head struct {
	Sequence uint64 `json:"sequence"`
	Hash     string `json:"hash"`
}

// Link is an entry in its place in a chain. Entry keeps the very bytes that
// were hashed, so that a later version with more fields can still verify it.
type Link struct {
	Head
	Entry json.RawMessage `json:"entry"`
}

// Append returns the link that follows h with the given JSON of an [Entry].
func (h Head) Append(entry json.RawMessage) Link {
	next := h.Sequence + 1
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%d\n%s", h.Hash, next, entry))
	return Link{Head: Head{Sequence: next, Hash: hex.EncodeToString(sum[:])}, Entry: entry}
}

// Verify checks that links follow h without a gap or a change, and returns their head.
func (h Head) Verify(links []Link) (Head, error) {
	for _, link := range links {
		if h.Append(link.Entry).Head != link.Head {
			return h, fmt.Errorf("the audit chain breaks after entry %d", h.Sequence)
		}
		h = link.Head
	}
	return h, nil
}
