package roster

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The roster's part of the store. These names and JSON fields are its format.
const (
	grants  ledger.Table[grantRecord] = "grants/"  // by name
	tickets ledger.Table[ticket]      = "tickets/" // by ID
	members ledger.Table[member]      = "members/" // by name

	// Each leads to the one member that has a key, or a subject.
	keys     ledger.Table[holder] = "keys/"     // by key ID
	subjects ledger.Table[holder] = "subjects/" // by subjectKey

	invitees ledger.Table[holder] = "invitees/" // by inviteeKey
	// queues holds the keys that wait for approval with evidence, so that they
	// can be counted and expired without reading every member.
	queues ledger.Table[queue] = "queues/" // by grant

	bearers ledger.Table[bearer] = "bearers/" // by the evidence's digest
	answers ledger.Table[answer] = "answers/" // by member ID
	counts  ledger.Table[count]  = "counts/"  // by grant, for those with maxMembers

	// lastJoins is written by each join and read by none, so joins do not
	// contend for it. Reading it guards a scan of the grant's members.
	lastJoins ledger.Table[time.Time] = "last-joins/" // by grant
)

type grantRecord struct {
	// ID tells a grant from a deleted one of the same name.
	ID    string    `json:"id"`
	Grant api.Grant `json:"grant"`
	// OfflineLimitSet is since when maxOffline has been as strict as it is now.
	OfflineLimitSet time.Time `json:"offlineLimitSet,omitzero"`
	// EarlierOfflineLimits are the longer limits that applied before that time.
	EarlierOfflineLimits []offlineLimit `json:"earlierOfflineLimits,omitempty"`
	// EvidenceChanged is when the settings for evidence or the callback last changed.
	EvidenceChanged time.Time `json:"evidenceChanged,omitzero"`
}

type ticket struct {
	api.TicketRecord
	GrantID   string `json:"grantID"`
	Hash      []byte `json:"hash"`
	Cancelled bool   `json:"cancelled,omitempty"`
}

// stateForgotten is that of a name which no member has now. Its record stays,
// unlisted, so that the certificates once issued under it stay refused.
const stateForgotten api.State = "forgotten"

// member is all that is known about one name.
type member struct {
	api.Member
	// Attested are the addresses that the evidence vouched for.
	Attested []netip.Addr `json:"attested,omitempty"`
	// Admitted is whether this member was ever active.
	Admitted bool `json:"admitted,omitempty"`
	// Invited is whether it came by an invitation.
	Invited bool `json:"invited,omitempty"`
	// ControlPlane is whether its name is an API server's too.
	ControlPlane bool       `json:"controlPlane,omitempty"`
	Node         nodeRecord `json:"node,omitzero"`
	// Claim and Bound are for role cluster. The latter is what a sync last had the hub bind.
	Claim Claim   `json:"claim,omitzero"`
	Bound Binding `json:"bound,omitzero"`
	// Output is its grant's, as of its last sync.
	Output api.Output `json:"output,omitempty"`
	// ReattestedAt is when it last showed evidence that it has not yet renewed with.
	ReattestedAt time.Time `json:"reattestedAt,omitzero"`
	// EvidenceUse is kept beyond the first sync only under a grant with reattest.
	EvidenceUse evidenceUse `json:"evidenceUse,omitzero"`
	// JoinRuns has the agent process that showed the evidence, for each key that waits with evidence.
	JoinRuns map[api.KeyID]string `json:"joinRuns,omitempty"`
	// JoinSpent is set once the evidence of the join no longer counts for first certificates.
	JoinSpent bool `json:"joinSpent,omitempty"`
	// AdoptedNode is the [api.Candidate.NodeUID] of an adoption that is pending.
	AdoptedNode string `json:"adoptedNode,omitempty"`

	// Suspended is set for a locked member that needs approval for another reason
	// too, such as maxOffline. A member that is not locked is pending instead.
	Suspended bool `json:"suspended,omitempty"`
	// ContactAt is when a machine of a locked member last called. It cannot sync, but it is not offline.
	ContactAt time.Time `json:"contactAt,omitzero"`
	// Unlocks counts how often the member's key was replaced because of a copy.
	Unlocks int `json:"unlocks,omitempty"`

	Amnesty amnesty `json:"amnesty,omitzero"`

	// From its last sync.
	History    history      `json:"history,omitzero"`
	Stays      bool         `json:"stays,omitempty"`
	SendsProof bool         `json:"sendsProof,omitempty"`
	Links      []string     `json:"links,omitempty"`
	SyncWithin api.Duration `json:"syncWithin,omitzero"`
	Run        string       `json:"run,omitempty"`
	Trusted    []string     `json:"trusted,omitempty"`
	InUse      []string     `json:"inUse,omitempty"`
	// Dropped are the profiles that it has certificates of, and that its plan no longer has.
	Dropped []string `json:"dropped,omitempty"`
	// Requested are the keys that the cluster was asked to certify.
	Requested []api.KeyID `json:"requested,omitempty"`

	Past past `json:"past,omitzero"`
}

// past is what a name keeps from one member to the next.
type past struct {
	// Guarded is whether any member of this name was ever active, and not released since.
	// Use [member.guardsNode] to ask about the Node of this name.
	Guarded bool `json:"guarded,omitempty"`
	// HadNode is set when a cluster takes a name that was guarded for a node.
	HadNode bool `json:"hadNode,omitempty"`
	// NodeUID is the UID of the Node that belongs to the present member, or that
	// belonged to the last one. It is [noNode] if the member had none when it
	// stopped being active, and empty if that is not known.
	NodeUID string `json:"nodeUID,omitempty"`
	// Key and Subject, as a subjectKey, are those of the last such member to leave.
	Key     api.KeyID `json:"key,omitempty"`
	Subject string    `json:"subject,omitempty"`
	// Claim is that member's too, and ControlPlane is whether it was a control-plane machine.
	Claim        Claim `json:"claim,omitzero"`
	ControlPlane bool  `json:"controlPlane,omitempty"`
	// Agents are the names of suspect cluster agents, which no later one may take: that would give their certificates rights again.
	Agents []string `json:"agents,omitempty"`
	// Refused are earlier members' certificates, as by toRefuse.
	Refused []api.Certificate `json:"refused,omitempty"`
	// Former are earlier members' other certificates that bear the node's name.
	// They are refused while the name is guarded, whoever has the name next.
	Former []api.Certificate `json:"former,omitempty"`
}

type holder struct {
	Member string `json:"member"`
	// Gone is set for a key that was denied or replaced, so that its agent can
	// be told so, until Expires.
	Gone    api.Code  `json:"gone,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

type queue map[api.KeyID]queued

type queued struct {
	Member string    `json:"member"`
	Since  time.Time `json:"since"`
}

// bearer says which key owns evidence that is bound to none.
type bearer struct {
	Key     api.KeyID `json:"key"`
	Expires time.Time `json:"expires"`
}

// answer is what a member's latest request for certificates got, so that a
// retry gets the same ones.
type answer struct {
	Nonce        string       `json:"nonce"`
	Certificates []api.Issued `json:"certificates"`
}

type count struct {
	Members int `json:"members"`
}

func subjectKey(kind api.EvidenceKind, issuer, subject string) string {
	// A kind and an issuer hold no line break, so the parts cannot run together.
	sum := sha256.Sum256([]byte(string(kind) + "\n" + issuer + "\n" + subject))
	return hex.EncodeToString(sum[:])
}

func inviteeKey(grant, subject string) string { return subjectKey("", grant, subject) }

func newID() string { return strings.ToLower(rand.Text()) }
