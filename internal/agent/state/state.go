// Package state defines what an agent remembers between runs, and keeps it in a directory on a machine.
//
// A [State] is one JSON document that is saved whole or not at all, so its parts always belong together. It holds the
// member key, the position in the member's history of syncs, and the server's last plan. With those, a restarted agent
// needs no ticket, no evidence and no server. It holds neither the issued certificates with their keys nor the member's
// secrets. Those are only in the output, and the state has their digests.
//
// A machine keeps the document in a [Dir], which also has a lock and a few notes for `muster agent status`. A cluster
// keeps the same document in a Secret; see package spoke.
//
// The JSON tags and the file names are a stored format that other versions of muster read. Do not change them.
package state

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Format is the version of [State] that this muster writes.
const Format = 1

// State is everything that an agent saves.
type State struct {
	Format int `json:"format"`

	// Addresses, Pin and Grant come from the ticket. The ticket's secret is never saved. A rotation of the root
	// replaces Pin.
	Addresses []string `json:"addresses"`
	Pin       api.Pin  `json:"pin"`
	Grant     string   `json:"grant"`
	// Pins are those that the server has told the agent. Use [State.TrustedPins] and [State.SetPins].
	Pins api.Pins `json:"pins,omitzero"`
	// Servers are those that the last sync listed. The list is empty if there is only one server.
	Servers []api.Server `json:"servers,omitempty"`
	// Relays are those that the last sync listed.
	Relays []string `json:"relays,omitempty"`
	// Reached is the address at which the server answered the last sync.
	Reached string `json:"reached,omitempty"`
	// Name is the name that the agent asked for. The grant may have given the member another name.
	Name string `json:"name"`

	// Key is the handle of the member key: its PEM, or a reference to a key in a TPM.
	Key   string    `json:"key"`
	KeyID api.KeyID `json:"keyID"`
	// NextKey is the handle of a key to offer as a replacement, after the server has seen a copy of the member key.
	NextKey string `json:"nextKey,omitempty"`
	// RotatingTo is the handle of the key that is to replace Key, until the server has accepted it.
	RotatingTo string `json:"rotatingTo,omitempty"`
	// Endorsements lead from earlier member keys to Key. They are for a server that is restored from an old backup.
	Endorsements []api.Endorsement `json:"endorsements,omitempty"`
	// Member is zero until the server has accepted the key.
	Member api.Identity `json:"member,omitzero"`

	// JoinedWith identifies the ticket of the join, without its secret. It is empty in the state of an older agent.
	JoinedWith string `json:"joinedWith,omitempty"`
	// Machine identifies the machine that this state belongs to. It is zero if that is not known, and for a cluster.
	Machine Machine `json:"machine,omitzero"`

	// Counter and Nonce are those of the latest sync request. Pending is that request, until the server answers it.
	Counter uint64   `json:"counter,omitempty"`
	Nonce   string   `json:"nonce,omitempty"`
	Pending *Pending `json:"pending,omitempty"`
	// Answered is the nonce of the latest request that succeeded.
	Answered string `json:"answered,omitempty"`

	// Plan, Trust and SyncedAt come from the last successful sync. The agent can render the output from them again.
	Plan     api.Plan    `json:"plan,omitzero"`
	Trust    []api.Trust `json:"trust,omitempty"`
	SyncedAt time.Time   `json:"syncedAt,omitzero"`
	// BootRefused is set from when the grant has refused the machine's boot until the next successful sync.
	BootRefused bool `json:"bootRefused,omitempty"`
	// Skew is how far the server's clock was ahead of this machine's clock.
	Skew time.Duration `json:"skew,omitempty"`
	// Held describes the certificates that are in the output.
	Held []Held `json:"held,omitempty"`

	// Bundle lists the files of the control-plane bundle, on a machine with role controlplane.
	Bundle []string `json:"bundle,omitempty"`
	// BootstrapToken is the latest token for a k3s node.
	BootstrapToken string `json:"bootstrapToken,omitempty"`

	// Files are those that the output last wrote.
	Files []File `json:"files,omitempty"`
	// Unwritten lists the optional files that the last write could not update.
	Unwritten []Unwritten `json:"unwritten,omitempty"`
	// Unannounced lists the files that have changed since --on-change last succeeded.
	Unannounced []string `json:"unannounced,omitempty"`
	// RestartDue is set while the kubelet still has to be restarted for a change.
	RestartDue bool `json:"restartDue,omitempty"`
	// Kubelet describes the kubelet's configuration, on a machine whose agent restarts the kubelet.
	Kubelet Kubelet `json:"kubelet,omitzero"`
	// Trusted lists the keypairs in the CA bundles, and InUse lists those that signed the held certificates. Both are
	// updated only when no hook is due, so they describe what the machine's programs have loaded.
	Trusted []string `json:"trusted,omitempty"`
	InUse   []string `json:"inUse,omitempty"`
}

// Machine identifies a machine. It is zero for a machine that has no machine ID.
type Machine struct {
	// IDHash is a keyed hash of /etc/machine-id.
	IDHash string `json:"idHash"`
	// Transient is set if the machine may get a new ID at its next boot.
	Transient bool `json:"transient,omitempty"`
}

// IsFromAnotherMachine reports whether the state is known to have been saved on another machine than the current one.
//
// Only the saved ID must be a lasting one. A clone's own ID is often still transient during its first boot.
func (s *State) IsFromAnotherMachine(current Machine) bool {
	bothKnown := s.Machine.IDHash != "" && current.IDHash != ""
	return bothKnown && !s.Machine.Transient && s.Machine.IDHash != current.IDHash
}

// Pending is a sync request that has not been answered, with the keys of its CSRs.
type Pending struct {
	Request api.SyncRequest `json:"request"`
	Orders  []Order         `json:"orders,omitempty"`
}

// Order is a certificate that the agent has asked for.
type Order struct {
	Profile api.Profile `json:"profile"`
	// Key is the PEM of the certificate's private key.
	Key string `json:"key"`
}

// Held describes a certificate that is in the output.
type Held struct {
	// Profile is the profile as it was when the certificate was ordered.
	Profile     api.Profile     `json:"profile"`
	Certificate api.Certificate `json:"certificate"`
	// Digest is the hash of the certificate and its key, as they were written.
	Digest string `json:"digest"`
	// Retired is set for a certificate that must be replaced, because the member key has been rotated.
	Retired bool `json:"retired,omitempty"`
}

// File describes a file of the output.
type File struct {
	// Path is either relative to the state directory or absolute.
	Path   string `json:"path"`
	Digest string `json:"digest"`
}

// Unwritten is an optional file of the output that could not be written or removed.
type Unwritten struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
	// Secret is set if the file holds one or all of the member's secrets.
	Secret bool `json:"secret,omitempty"`
}

func (u Unwritten) Error() string { return "cannot update " + u.Path + ": " + u.Reason }

// Joined reports whether the server has accepted the member key. The member may still be waiting for approval.
func (s *State) Joined() bool { return s.Member.Name != "" }

// Learned returns the addresses that the last sync listed, which are further ways to a server. The relays come last, as
// a server without an ID.
func (s *State) Learned() []api.Server {
	return append(slices.Clone(s.Servers), api.Server{Addresses: s.Relays})
}

// HooksDue reports whether files have changed that the machine's programs have not been told about yet.
func (s *State) HooksDue() bool {
	return len(s.Unannounced) > 0 || s.RestartDue || s.Kubelet.ServingCertDue
}

// Holding returns the certificate that is held for a profile, if there is one.
func (s *State) Holding(profile string) (Held, bool) {
	for _, held := range s.Held {
		if held.Profile.Name == profile {
			return held, true
		}
	}
	return Held{}, false
}

// Order returns the request's order for a profile, if there is one.
func (p *Pending) Order(profile string) (Order, bool) {
	for _, order := range p.Orders {
		if order.Profile.Name == profile {
			return order, true
		}
	}
	return Order{}, false
}

// Encode sets the state's Format, and returns the state as it is stored.
func (s *State) Encode() ([]byte, error) {
	s.Format = Format
	return json.MarshalIndent(s, "", " ")
}

// Decode reverses [State.Encode]. The source says where the data came from, for use in errors.
func Decode(data []byte, source string) (*State, error) {
	// The version is read on its own, because the rest of a newer format may not fit this version's types.
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &version) == nil && version.Format > Format {
		return nil, api.Errorf(api.CodeInvalid,
			"%s has format %d, and this muster reads format %d", source, version.Format, Format,
		).WithHint("run the newer muster that wrote it; nothing was changed")
	}

	s := new(State)
	if json.Unmarshal(data, s) != nil || s.Format < 1 || s.Key == "" || len(s.Addresses) == 0 {
		return nil, Damaged(source)
	}
	return s, nil
}

// Damaged returns the error for a saved state that cannot be used.
func Damaged(source string) error {
	return fmt.Errorf("%s is damaged, and it held this machine's member key; "+
		"move it to another directory, and join again with a ticket", source)
}
