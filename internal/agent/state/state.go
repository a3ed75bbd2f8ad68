// Package state is what an agent remembers, and the directory that it keeps it in.
package state

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
)

// Format is the version of [State] that this muster writes.
const Format = 1

// State is saved whole or not at all, so its parts always belong together.
type State struct {
	Format int `json:"format"`

	// From the ticket. Its secret is never saved.
	Addresses []string `json:"addresses"`
	Pin       api.Pin  `json:"pin"`
	Grant     string   `json:"grant"`
	// Servers are those that the last sync named, where there are several.
	Servers []api.Server `json:"servers,omitempty"`
	// Reached is the address by which the last sync went.
	Reached string `json:"reached,omitempty"`
	// Name is the one that the agent asked for, which the grant may override.
	Name string `json:"name"`

	// Key is the member key, in the form of whatever made it.
	Key   string    `json:"key"`
	KeyID api.KeyID `json:"keyID"`
	// NextKey is to be offered in its place, because the server has seen a copy of it.
	NextKey string `json:"nextKey,omitempty"`
	// Member is zero until the server has taken the key.
	Member api.Identity `json:"member,omitzero"`

	// Counter and Nonce are those of the latest sync request. Pending is that
	// request, until it is answered.
	Counter uint64   `json:"counter,omitempty"`
	Nonce   string   `json:"nonce,omitempty"`
	Pending *Pending `json:"pending,omitempty"`
	// Answered is the nonce of the latest request that succeeded.
	Answered string `json:"answered,omitempty"`

	// The server's latest word, from which the output can be made again.
	Plan     api.Plan    `json:"plan,omitzero"`
	Trust    []api.Trust `json:"trust,omitempty"`
	SyncedAt time.Time   `json:"syncedAt,omitzero"`
	// Skew is how far the server's clock was ahead of this machine's.
	Skew time.Duration `json:"skew,omitempty"`
	Held []Held        `json:"held,omitempty"`

	// Bundle names the files that a control-plane machine was given.
	Bundle []string `json:"bundle,omitempty"`
	// BootstrapToken is a k3s node's latest.
	BootstrapToken string `json:"bootstrapToken,omitempty"`

	// Files are those that the output last wrote. Unannounced names the ones
	// that have changed since --on-change last succeeded.
	Files       []File   `json:"files,omitempty"`
	Unannounced []string `json:"unannounced,omitempty"`
	// RestartDue is set while the kubelet has yet to be restarted for a change.
	RestartDue bool `json:"restartDue,omitempty"`
	// Trusted and InUse are the keypairs of the bundles and of the held
	// certificates, as they were when nothing was unannounced.
	Trusted []string `json:"trusted,omitempty"`
	InUse   []string `json:"inUse,omitempty"`
}

// Pending is a sync request, and the keys of its CSRs.
type Pending struct {
	Request api.SyncRequest `json:"request"`
	Orders  []Order         `json:"orders,omitempty"`
}

// Order is a certificate that was asked for.
type Order struct {
	Profile api.Profile `json:"profile"`
	// Key is PEM.
	Key string `json:"key"`
}

// Held is a certificate that the output was given.
type Held struct {
	// Profile is the one that it was ordered by.
	Profile     api.Profile     `json:"profile"`
	Certificate api.Certificate `json:"certificate"`
	// Digest is of the certificate and key as written.
	Digest string `json:"digest"`
}

// File is a file of the output.
type File struct {
	// Path is relative to the state directory, or absolute.
	Path   string `json:"path"`
	Digest string `json:"digest"`
}

// Joined reports whether the server has taken the key, if only as one that waits.
func (s *State) Joined() bool { return s.Member.Name != "" }

// Holding returns the certificate held for a profile.
func (s *State) Holding(profile string) (Held, bool) {
	for _, held := range s.Held {
		if held.Profile.Name == profile {
			return held, true
		}
	}
	return Held{}, false
}

// Encode returns the state as it is stored.
func (s *State) Encode() ([]byte, error) {
	s.Format = Format
	return json.MarshalIndent(s, "", " ")
}

// Decode reverses [State.Encode]. Errors call the source name.
func Decode(data []byte, name string) (*State, error) {
	var version struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &version) == nil && version.Format > Format {
		return nil, api.Errorf(api.CodeInvalid, "%s has format %d, and this muster reads format %d", name, version.Format, Format).
			WithHint("run the newer muster that wrote it; nothing was changed")
	}
	s := new(State)
	if json.Unmarshal(data, s) != nil || s.Format < 1 || s.Key == "" || len(s.Addresses) == 0 {
		return nil, Damaged(name)
	}
	return s, nil
}

// Damaged is the error for state that cannot be used.
func Damaged(name string) error {
	return fmt.Errorf("%s is damaged, and it held this machine's member key; move it away, and join again with a ticket", name)
}
