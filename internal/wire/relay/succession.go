package relay

// This file is how a relay follows a rotation of a server's root without a change to its flags, and without any state
// on disk.
//
// A server registers once under each of its roots. A root whose pin is not in --allow-server is accepted if its lineage
// shows that it descends from a root whose pin is listed. The relay routes to a registration only the clients that ask
// for that registration's own pin, and a registration needs a certificate from the root with that pin. So whoever has
// stolen an old root can name successors of their own, but can never get the clients of the real successor.
//
// After `retire`, the server tells the relay which roots are retired, and the relay refuses those roots until it
// restarts. The relay believes this only if the retired root has itself confirmed its successor, which it does at
// `promote`. The key of an aborted rotation therefore cannot shut out the root that is still in use.
//
// The relay still accepts a new successor of a retired root. It cannot tell the real successor from a false one, and
// the thief must not be able to lock out the real server by registering first.

import (
	"bufio"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

const (
	// rootsService is the name of the stream that a relay opens on each registration of [protocolV3]. The relay sends
	// one [allowedMessage] on the stream. The server sends a [retiredMessage] whenever it has news.
	rootsService = "@roots"
	// maxRootsMessage limits each line on that stream. It leaves room for the longest lineage.
	maxRootsMessage = 256 << 10
)

// allowedMessage tells a server which pins of its lineage are in --allow-server.
type allowedMessage struct {
	Allowed []api.Pin `json:"allowed"`
}

// retiredMessage tells a relay which pins are retired.
type retiredMessage struct {
	Retired []api.Pin `json:"retired"`
	// Lineage is PEM. It ends with the root of the registration.
	Lineage string `json:"lineage"`
}

// newRootsScanner splits the stream into messages, each of which is one line of JSON.
func newRootsScanner(stream io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxRootsMessage)
	return lines
}

// admission is why a relay accepts a server.
type admission struct {
	// pin is the pin that the server has proved.
	pin api.Pin
	// allowed has the pins in [Relay.Allow] that are pin itself or its predecessors, oldest first. It is never empty.
	allowed []api.Pin
}

// isListed reports whether the server's own pin is in [Relay.Allow].
func (a admission) isListed() bool { return slices.Contains(a.allowed, a.pin) }

// admit checks the chain of a server: its own certificate, its root's lineage if the root has a predecessor, and the
// root's certificate. The chain must not be empty.
func (r *Relay) admit(chain []*x509.Certificate) (admission, error) {
	a := admission{pin: api.PinOf(chain[len(chain)-1].RawSubjectPublicKeyInfo)}
	lineage := pki.Lineage(chain[len(chain)-1:])
	if len(chain) > 2 {
		lineage = chain[1 : len(chain)-1]
	}
	a.allowed = slices.DeleteFunc(r.provenPart(lineage, a.pin).Pins(), func(pin api.Pin) bool {
		return !slices.Contains(r.Allow, pin)
	})

	if len(a.allowed) == 0 || transport.CheckPin(a.pin, chain) != nil {
		return admission{}, fmt.Errorf("the server has not proved that it has a pin listed in --allow-server, "+
			"or a successor of such a pin; it claims %s", a.pin)
	}
	if r.servers.isRetired(a.pin) {
		return admission{}, fmt.Errorf("the server has the pin %s, which is retired; if that server was restored "+
			"from a backup that is older than the rotation of its root, restart the relay", a.pin)
	}
	return a, nil
}

// provenPart returns the longest part of a lineage that leads from a root in [Relay.Allow] to the root with the pin,
// or nil if there is none. A lineage has a gap where a root was replaced whose key had been lost.
func (r *Relay) provenPart(lineage pki.Lineage, pin api.Pin) pki.Lineage {
	pins := lineage.Pins()
	if len(pins) == 0 || len(pins) > api.MaxFormerPins+1 || pins[len(pins)-1] != pin {
		return nil
	}
	for i, ancestor := range pins {
		isFirstMention := slices.Index(pins, ancestor) == i
		if slices.Contains(r.Allow, ancestor) && isFirstMention && lineage[i:].Verify() == nil {
			return lineage[i:]
		}
	}
	return nil
}

// followRoots exchanges the messages of [rootsService] with a registered server, until the link ends.
func (r *Relay) followRoots(l *link.Link, a admission) error {
	stream, err := l.Dial(rootsService)
	if err != nil {
		return err
	}
	defer stream.Close()

	if err := json.NewEncoder(stream).Encode(allowedMessage{Allowed: a.allowed}); err != nil {
		return err
	}
	lines := newRootsScanner(stream)
	for lines.Scan() {
		retired, err := r.provenRetirements(lines.Bytes(), a.pin)
		if err != nil {
			return err
		}
		for _, pin := range retired {
			r.retire(pin, a.pin)
		}
	}
	return lines.Err()
}

// provenRetirements returns the pins that a [retiredMessage] from a server with the given pin may retire.
func (r *Relay) provenRetirements(line []byte, sender api.Pin) ([]api.Pin, error) {
	var message retiredMessage
	if err := json.Unmarshal(line, &message); err != nil {
		return nil, err
	}
	claimed, err := pki.ParseCerts(message.Lineage)
	if err != nil {
		return nil, err
	}

	lineage := r.provenPart(claimed, sender)
	pins := lineage.Pins()
	var retired []api.Pin
	for i := 1; i < len(lineage); i++ {
		if pki.IsConfirmedSuccession(lineage[i]) && slices.Contains(message.Retired, pins[i-1]) {
			retired = append(retired, pins[i-1])
		}
	}
	return retired, nil
}

// retire refuses a pin from now on, and tells the operator how to make that permanent.
func (r *Relay) retire(pin, successor api.Pin) {
	isListed := slices.Contains(r.Allow, pin)
	if !r.servers.retire(pin, isListed) {
		return
	}
	if !isListed {
		r.Log.Info("a pin is retired", "pin", pin, "successor", successor)
		return
	}
	// A thief of the retired root can name a successor too, so the operator must not copy a pin from this log.
	r.Log.Warn("a pin in --allow-server is retired, and is refused only until the relay restarts; "+
		"replace it with the pin that `muster status` shows", "pin", pin)
}
