package output

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// Content is everything that an output is made from. The agent has checked that its names are safe to use in paths.
type Content struct {
	// Member is the member's name.
	Member string
	// Agent is the name of a cluster's agent. It is empty on a machine.
	Agent string
	// Services are those that the member may reach over its link.
	Services []string
	Node     api.Node
	Trust    []api.Trust
	// Credentials has one entry for each profile of the plan.
	Credentials []Credential
	Secrets     api.Secrets
	// BootstrapToken is the token with which a k3s node joins its cluster.
	BootstrapToken string

	// HoldKubeletConfig keeps a change from reaching kubelet.yaml, so that the caller can apply the change in its turn.
	// The file then gets the text in KubeletConfig. If that is empty, an existing file keeps its text.
	HoldKubeletConfig bool
	KubeletConfig     string
	// OnTrial says that KubeletConfig may still be rolled back, so the files of the previous text must be kept.
	OnTrial bool
}

// Credential is the certificate and the key of one profile.
type Credential struct {
	Profile api.Profile
	// PEM is the certificate chain followed by the key. It is empty while the agent holds no certificate for the
	// profile. The output then keeps whatever it has for that profile.
	PEM string
}

// Complete reports whether there is a certificate for every profile.
func (c Content) Complete() bool {
	return !slices.ContainsFunc(c.Credentials, func(c Credential) bool { return c.PEM == "" })
}

func (c Content) hasProfile(name string) bool {
	return slices.ContainsFunc(c.Credentials, func(c Credential) bool { return c.Profile.Name == name })
}

// Digest returns the hash by which the agent's state identifies the content of a file.
func Digest(content string) string {
	sum := sha256.Sum256([]byte(content))
	return hex.EncodeToString(sum[:])
}
