package roster

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/ledger"
)

// The roster's part of the store. These names and JSON fields are its format.
const (
	grants  ledger.Table[grantRecord] = "grants/"  // by name
	tickets ledger.Table[ticket]      = "tickets/" // by ID
	members ledger.Table[member]      = "members/" // by name

	// Each leads to the one member that has a key, or a subject.
	keys     ledger.Table[holder] = "keys/"     // by key ID
	subjects ledger.Table[holder] = "subjects/" // by subjectKey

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
}

type ticket struct {
	api.TicketRecord
	GrantID   string `json:"grantID"`
	Hash      []byte `json:"hash"`
	Cancelled bool   `json:"cancelled,omitempty"`
}

type member struct {
	api.Member
	// Attested are the addresses that the evidence vouched for.
	Attested []netip.Addr `json:"attested,omitempty"`
	History  history      `json:"history,omitzero"`
	// Requested are the keys that the cluster was asked to certify in the last sync.
	Requested []api.KeyID `json:"requested,omitempty"`
}

type holder struct {
	Member string `json:"member"`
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

func newID() string { return strings.ToLower(rand.Text()) }
