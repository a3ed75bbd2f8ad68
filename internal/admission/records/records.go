// Package records defines what the admission layer keeps in the store: the tables, and the type of each record.
//
// The table prefixes and the JSON field names in this package are the stored format. They must never change, because
// every release has to open the stores and backups of earlier releases. The types are separate from those of package
// api for the same reason: a change to the API must not change what is stored. The one exception is a grant, which is
// stored as the versioned document that the administrator applied.
//
// The methods here only answer questions about one record, or derive one record from another. Package roster decides
// when a member's record changes, and keeps the indexes consistent with it.
package records

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The main tables.
const (
	// Grants has the grants, by name.
	Grants ledger.Table[Grant] = "grants/"
	// Tickets has the tickets that contain a token, by ID.
	Tickets ledger.Table[Ticket] = "tickets/"
	// Members has all that is known about each name.
	Members ledger.Table[Member] = "members/"
	// Answers has the certificates of each member's latest renewal, by member ID.
	Answers ledger.Table[Answer] = "answers/"
	// Bearers says which key owns each piece of bearer evidence, by the digest of the evidence.
	Bearers ledger.Table[Bearer] = "bearers/"
)

// The indexes, which make it possible to find or count members without reading all of them.
const (
	// Keys leads from a key ID to the member that has the key, or on which the key waits.
	Keys ledger.Table[Holder] = "keys/"
	// Subjects leads from a [SubjectKey] to the one member that has the subject.
	Subjects ledger.Table[Holder] = "subjects/"
	// Invitees leads from an [InviteeKey] to the name for which the subject is invited.
	Invitees ledger.Table[Holder] = "invitees/"
	// RevokedInvitees leads from a [SubjectKey] to the revoked names for which the subject was invited.
	RevokedInvitees ledger.Table[[]string] = "revoked-invitees/"
	// Spokes lists the members of role cluster, by name.
	Spokes ledger.Table[Holder] = "spokes/"
	// Releases lists the members that were released and are not forgotten yet, by name.
	Releases ledger.Table[Holder] = "releases/"
	// Queues has the keys that have shown evidence and wait for approval, by grant.
	Queues ledger.Table[Queue] = "queues/"
	// Counts has the number of members of each grant that sets maxMembers.
	Counts ledger.Table[Count] = "counts/"
	// LastJoins has the time of each grant's latest join. Joins write this record without reading it, so they do not
	// conflict with each other. A transaction that scans a grant's members reads it, in order to conflict with joins.
	LastJoins ledger.Table[time.Time] = "last-joins/"
)

// The tables that have a single record, whose name is empty.
const (
	// Uptimes says when no server was running.
	Uptimes ledger.Table[Uptime] = "meta/uptime"
	// Restarts has the members that may restart their kubelets now, and when each permission expires.
	Restarts ledger.Table[map[string]time.Time] = "meta/restarting"
	// Rollouts has the state of the rollout of the kubelets' settings.
	Rollouts ledger.Table[Rollout] = "meta/rollout"
	// ReleasedKubeletConfig has the last version of the cluster's KubeletConfiguration that every node may use.
	ReleasedKubeletConfig ledger.Table[string] = "meta/kubelet-config"
	// RevokedInviteesIndexed says when [RevokedInvitees] was built for a store that did not have that index.
	RevokedInviteesIndexed ledger.Table[time.Time] = "meta/revoked-invitees-indexed"
)

// Only is the name of the record in a table that has a single record.
const Only = ""

// Holder is an entry of an index.
type Holder struct {
	Member string `json:"member"`
	// Gone is set in [Keys] for a key that no longer belongs to the member. It is the reason that the key's agent is
	// given, until the entry expires.
	Gone    api.Code  `json:"gone,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// Rotated is set in [Keys] for a key that a rotation has replaced.
	Rotated *RotatedKey `json:"rotated,omitempty"`
}

// Queue has the keys that wait for approval under one grant.
type Queue map[api.KeyID]QueueEntry

// QueueEntry says on which member a key waits, and since when.
type QueueEntry struct {
	Member string    `json:"member"`
	Since  time.Time `json:"since"`
}

// Bearer says which key was the first to show a piece of evidence. No other key may use the evidence.
type Bearer struct {
	Key     api.KeyID `json:"key"`
	Expires time.Time `json:"expires"`
}

// Count is the number of members that count towards a grant's maxMembers.
type Count struct {
	Members int `json:"members"`
}

// SubjectKey identifies a machine across all kinds of evidence and all issuers.
func SubjectKey(kind api.EvidenceKind, issuer, subject string) string {
	// Neither a kind nor an issuer contains a line break, so different inputs cannot give the same text.
	sum := sha256.Sum256([]byte(string(kind) + "\n" + issuer + "\n" + subject))
	return hex.EncodeToString(sum[:])
}

// InviteeKey identifies an invited subject within its grant.
func InviteeKey(grant, subject string) string { return SubjectKey("", grant, subject) }

// NewID returns a random ID for a member or a grant.
func NewID() string { return strings.ToLower(rand.Text()) }
