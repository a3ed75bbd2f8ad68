package api

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// AuditEntry says who did what, to which object, and why.
type AuditEntry struct {
	Time time.Time `json:"time"`
	// Server names the chain that it is in, and Sequence its place there.
	Server   string `json:"server"`
	Sequence uint64 `json:"sequence"`
	Actor    string `json:"actor"`
	Action   string `json:"action"`
	Object   string `json:"object"`
	Detail   string `json:"detail,omitempty"`
}

// AuditFilter selects the entries that match all of its fields that are set.
type AuditFilter struct {
	Actor  string `json:"actor,omitempty"`
	Action string `json:"action,omitempty"`
	// Object is as in "member/NAME".
	Object string    `json:"object,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// Matches reports whether the filter selects the entry.
func (f AuditFilter) Matches(e AuditEntry) bool {
	return (f.Actor == "" || f.Actor == e.Actor) && (f.Action == "" || f.Action == e.Action) && (f.Object == "" || f.Object == e.Object) && !e.Time.Before(f.Since)
}

// AuditQuery asks for a page of the log.
type AuditQuery struct {
	AuditFilter
	// After is that of the page before.
	After AuditCursor `json:"after,omitempty"`
}

// AuditCursor says how far each chain has been read.
type AuditCursor map[string]string

// AuditPage is the next entries, oldest first. It may be empty while More is set.
type AuditPage struct {
	Items []AuditEntry `json:"items"`
	After AuditCursor  `json:"after"`
	More  bool         `json:"more"`
}

// AuditHead is a place in one server's chain. Its hash covers every entry up to it.
type AuditHead struct {
	Server   string `json:"server"`
	Sequence uint64 `json:"sequence"`
	Hash     string `json:"hash"`
}

func (h AuditHead) String() string { return fmt.Sprintf("%s:%d:%s", h.Server, h.Sequence, h.Hash) }

// ParseAuditHead reverses [AuditHead.String].
func ParseAuditHead(s string) (AuditHead, error) {
	if parts := strings.Split(s, ":"); len(parts) == 3 && KeyID(parts[2]).Valid() {
		if sequence, err := strconv.ParseUint(parts[1], 10, 64); err == nil {
			return AuditHead{Server: parts[0], Sequence: sequence, Hash: parts[2]}, nil
		}
	}
	return AuditHead{}, fmt.Errorf("%.100q is not SERVER:SEQUENCE:HASH, as `muster audit head` prints it", s)
}

// AuditChain is the extent of one server's chain.
type AuditChain struct {
	AuditHead
	// Trimmed is the last entry that retention has removed, or zero.
	Trimmed AuditHead `json:"trimmed,omitzero"`
}

// AuditLink is an entry as it was hashed.
type AuditLink struct {
	Sequence uint64          `json:"sequence"`
	Hash     string          `json:"hash"`
	Entry    json.RawMessage `json:"entry"`
}
