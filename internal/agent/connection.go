package agent

import (
	"crypto"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// connection holds the member key, and the client that authenticates with that key. Both are replaced when the
// member gets a new key, so the other parts of the agent read them from here each time.
type connection struct {
	keys    Keys
	connect func(addresses []string, pin api.Pin, key crypto.Signer) (Server, error)
	// addresses are those that this run calls. They may differ from the saved addresses until a sync succeeds.
	addresses []string
	// ticketIsUnchecked is set while the agent does not know whether its ticket is from the member's own muster.
	ticketIsUnchecked bool

	key    memberKey
	server Server
}

// memberKey is a member key that has been opened.
type memberKey struct {
	signer crypto.Signer
	id     api.KeyID
}

func (c *connection) openKey(handle string) (memberKey, error) {
	signer, err := c.keys.Open(handle)
	if err != nil {
		return memberKey{}, fmt.Errorf("cannot use the member key: %w", err)
	}

	id, err := pki.KeyID(signer.Public())
	return memberKey{signer: signer, id: id}, err
}

// useKey replaces the client with one that authenticates with the key, and records the key's ID in the state.
func (c *connection) useKey(key memberKey, s *state.State) error {
	c.key = key
	s.KeyID = key.id

	var err error
	c.server, err = c.connect(c.addresses, s.Pin, key.signer)
	if err != nil {
		return err
	}
	c.server.SetPins(s.TrustedPins())
	c.server.Learn(s.Learned())
	return nil
}

// closeIdle closes the client's idle connections. The links stay open.
func (c *connection) closeIdle() { c.server.Close() }
