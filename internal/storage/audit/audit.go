// Package audit defines the entries of the audit log, and the hash chain that makes changes to the log detectable.
//
// Each server has its own chain, so that servers never compete for the end of one log. A [Link] holds an [Entry], a
// sequence number, and a hash that covers both and the hash of the previous link. Anyone who knows the [Head] of a
// chain can therefore detect an entry that was changed, removed or reordered.
//
// This package only computes and verifies links. Package ledger stores them, in the same commit as the change that
// they describe. To audit a new kind of event, add an [Action] and pass it to the ledger's Tx.Audit.
package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Action is the kind of event that an entry records. Actions are stored, and users filter by them, so their values
// must not change.
type Action string

// These actions concern the server and its administrators.
const (
	// Initialize records that a server set up an empty store.
	Initialize Action = "initialize"
	// SetAdmin records that a key became an administrator's.
	SetAdmin Action = "set-admin"
	// RemoveAdmin records that an administrator was removed.
	RemoveAdmin Action = "remove-admin"
	// Login records that a key became an administrator's under an AdminRule. A logout is a [RemoveAdmin].
	Login Action = "login"
	// ApplyAdminRule records that an AdminRule was created or changed.
	ApplyAdminRule Action = "apply-adminrule"
	// DeleteAdminRule records that an AdminRule was deleted.
	DeleteAdminRule Action = "delete-adminrule"
	// DeleteServer records that a server was retired. The removal of its key has a [RemoveAdmin] entry of its own.
	DeleteServer Action = "delete-server"
	// AllowCaller records a key that may call the webhook.
	AllowCaller Action = "allow-caller"
	// RemoveCaller records that a key may no longer call the webhook.
	RemoveCaller Action = "remove-caller"
	// Forward records that an administrator connects to a member's service.
	Forward Action = "forward"
	// Backup records that a backup was requested.
	Backup Action = "backup"
	// Restore records that the store was restored from a backup.
	Restore Action = "restore"
	// Replay records that a restore has read an entry that is newer than its backup, and has acted on the entry.
	Replay Action = "replay"
	// RotateToken records that the server token was replaced.
	RotateToken Action = "rotate-token"
	// RotateDataKey records that a new data key came into use, and later that the previous key was dropped.
	RotateDataKey Action = "rotate-data-key"
	// UpgradeStore records the beginning and the end of an upgrade to authenticated records.
	UpgradeStore Action = "upgrade-store"
)

// These actions concern keysets, grants and tickets.
const (
	// SetKeyset records that a keyset was created or given another signer.
	SetKeyset Action = "set-keyset"
	// Rotate records one step in the rotation of a keyset.
	Rotate Action = "rotate"
	// ApplyGrant records that a grant was created or changed.
	ApplyGrant Action = "apply-grant"
	// DeleteGrant records that a grant was deleted.
	DeleteGrant Action = "delete-grant"
	// MintTicket records that a ticket was created.
	MintTicket Action = "mint-ticket"
	// CancelTicket records that a ticket was cancelled.
	CancelTicket Action = "cancel-ticket"
)

// These actions concern the state of a member.
const (
	// Invite records that a name was reserved for a machine.
	Invite Action = "invite"
	// Admit records a join that made a new member active at once. Earlier versions also wrote it for a pending member,
	// and for an invited machine that replaced a member.
	Admit Action = "admit"
	// Refuse records that a request was refused.
	Refuse Action = "refuse"
	// Wait records a key that waits for approval, as a pending member or to take a member's place.
	Wait Action = "wait"
	// Approve records that an administrator approved a waiting key.
	Approve Action = "approve"
	// Deny records that an administrator denied a waiting key.
	Deny Action = "deny"
	// Expire records that a key waited too long for approval.
	Expire Action = "expire"
	// Replace records that a new key took a member's place. If that needed approval, it follows an [Approve] entry.
	Replace Action = "replace"
	// Lock records that a member was locked because its key seems to have been copied.
	Lock Action = "lock"
	// Suspend records that a member was offline for too long.
	Suspend Action = "suspend"
	// Reattest records that a member presented new evidence.
	Reattest Action = "reattest"
	// RefuseBoot records that a member's grant has stopped accepting what the member's machine booted.
	RefuseBoot Action = "refuse-boot"
	// AcceptBoot records that the grant accepts the member's boot again.
	AcceptBoot Action = "accept-boot"
	// RequestKeyRotation records that an administrator asked for a member's key to be replaced.
	RequestKeyRotation Action = "request-key-rotation"
	// RotateKey records that a member's agent replaced the member key.
	RotateKey Action = "rotate-key"
	// ConfirmKey records that an administrator approved the key that an active member got from a rotation.
	ConfirmKey Action = "confirm-key"
	// Revoke records that a member was revoked.
	Revoke Action = "revoke"
	// Forget records that a member or an invitation was removed, which frees its name.
	Forget Action = "forget"
	// Release records that muster no longer restricts which certificates the API server accepts for a name.
	Release Action = "release"
)

// These actions concern the rollout of the kubelets' settings.
const (
	// StopRollout records that a change failed on a member.
	StopRollout Action = "stop-rollout"
	// PauseRollout records that an administrator paused the rollout.
	PauseRollout Action = "pause-rollout"
	// ResumeRollout records that an administrator resumed a paused or stopped rollout.
	ResumeRollout Action = "resume-rollout"
)

// These actions concern certificates and secrets.
const (
	// Request records a key before the cluster is asked to certify it.
	Request Action = "request"
	// Issue records that a certificate was issued.
	Issue Action = "issue"
	// MintBootstrap records a bootstrap token's ID before the cluster is given the token.
	MintBootstrap Action = "mint-bootstrap"
	// ResetNodePassword records that k3s's password for a node is about to be deleted, because the node has lost it.
	ResetNodePassword Action = "reset-node-password" //nolint:gosec // This is the name of an action.
	// ShareBundle records that a member was given the control plane's keys.
	ShareBundle Action = "share-bundle"
	// PutSecret records that a secret was created or changed.
	PutSecret Action = "put-secret"
	// ReadSecret records that a secret's value was read.
	ReadSecret Action = "read-secret"
	// DeleteSecret records that a secret was deleted.
	DeleteSecret Action = "delete-secret"
)

const (
	// ActorServer is the actor when a server acts without a request.
	ActorServer = "server"
	// ActorOffline is the actor when someone with the server token opens the store without a running server.
	ActorOffline = "offline"
)

// AdminActor returns the actor for the administrator with the given name.
func AdminActor(name string) string { return "admin/" + name }

// Entry says who did what, to which object, and why. It never holds a secret.
type Entry struct {
	Time time.Time `json:"time"`
	// Actor is "server", "offline", "admin/NAME", "member/NAME" or "key/ID".
	Actor  string `json:"actor"`
	Action Action `json:"action"`
	// Object is "KIND/NAME".
	Object string `json:"object"`
	Detail string `json:"detail,omitempty"`
	// From is the network address of the request that caused the entry, if there was a request.
	From string `json:"from,omitempty"`
	// Grants has every grant that the entry is about, or that its text reveals. An administrator who is limited to some
	// grants sees an entry only if it has grants, and all of them are in the scope.
	Grants api.GrantSet `json:"grants,omitzero"`
	// UnverifiedName and InvitedName are set for a refused join. They mean the same as in [api.AuditEntry].
	UnverifiedName string `json:"unverifiedName,omitempty"`
	InvitedName    string `json:"invitedName,omitempty"`
	// Old and New are the content of a document before and after the change. Use [DocumentOf] to set them.
	Old api.AuditDocument `json:"old,omitzero"`
	New api.AuditDocument `json:"new,omitzero"`
}

// EntryOf returns the entry that the server has stored, given the fields that the admin API shows of it.
func EntryOf(e api.AuditEntry) Entry {
	return Entry{
		Time:           e.Time.UTC(),
		Actor:          e.Actor,
		Action:         Action(e.Action),
		Object:         e.Object,
		Detail:         e.Detail,
		From:           e.From,
		Grants:         e.Grants,
		UnverifiedName: e.UnverifiedName,
		InvitedName:    e.InvitedName,
		Old:            e.Old,
		New:            e.New,
	}
}

// GrantsOf returns the set for [Entry.Grants]. It leaves out empty names, such as the grant of a name with no member.
func GrantsOf(names ...string) api.GrantSet {
	return api.NewGrantSet(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" })...)
}

// Head identifies the last link of a chain. The zero value is the head of an empty chain.
type Head struct {
	Sequence uint64 `json:"sequence"`
	Hash     string `json:"hash"`
}

// Link is an entry at its position in a chain.
type Link struct {
	Head
	// Entry keeps the exact bytes that were hashed, so that a later version with more fields can still verify them.
	Entry json.RawMessage `json:"entry"`
}

// Append returns the link that follows h and holds the given JSON of an [Entry].
func (h Head) Append(entry json.RawMessage) Link {
	next := h.Sequence + 1
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%d\n%s", h.Hash, next, entry))
	return Link{Head: Head{Sequence: next, Hash: hex.EncodeToString(sum[:])}, Entry: entry}
}

// Verify checks that links follow h without a gap or a change, and returns the head after the last link.
func (h Head) Verify(links []Link) (Head, error) {
	for _, link := range links {
		if h.Append(link.Entry).Head != link.Head {
			return h, fmt.Errorf("the audit chain breaks after entry %d", h.Sequence)
		}
		h = link.Head
	}
	return h, nil
}
