package evidence

import (
	"context"
	"crypto"
	"encoding/json"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/command"
)

// Prover is the agent's half of a kind of evidence. It answers the server's challenges.
type Prover interface {
	// Prove returns the proof for a challenge. An [*api.Error] is final. After any other error, the agent waits and
	// tries again.
	Prove(ctx context.Context, q Question) (json.RawMessage, error)
}

// Question is a challenge, together with what the agent knows about itself and about the server.
//
// A prover must bind its proof to KeyID and Pin, and never to a key or a pin from Params. Otherwise a malicious server
// could obtain a proof that is valid for another key or at another server.
type Question struct {
	// Params is the challenge, as the server sent it. Read it with [Decode].
	Params json.RawMessage
	// Key is the member key.
	Key crypto.Signer
	// KeyID is the ID of Key.
	KeyID api.KeyID
	// Pin is the pin of the server.
	Pin api.Pin
	// Now is the time on the server's clock.
	Now time.Time
}

// Decode parses the parameters of a challenge.
func Decode[Params any](q Question) (Params, error) {
	var params Params
	if err := json.Unmarshal(q.Params, &params); err != nil {
		return params, fmt.Errorf("the server's challenge is malformed: %w", err)
	}
	return params, nil
}

// Sources tells an agent's provers where to find evidence. Each field is optional.
type Sources struct {
	// Token is the secret in the ticket.
	Token string

	// JWTFile, JWTCommand and JWTPlatform are the three sources of a JWT. At most one is set.
	JWTFile     string
	JWTCommand  command.Command
	JWTPlatform Platform

	// KubeletKubeconfig is the path of the kubelet's own kubeconfig.
	KubeletKubeconfig string

	// TPMEKCert is the path of a file with the certificate of the TPM's endorsement key, or its intermediate CAs.
	TPMEKCert string
	// TPMEventLog is the path of the firmware's event log. If it is empty, the kernel's log is used, if there is one.
	TPMEventLog string
	// Root is the directory under which the kernel's files are read, in place of "/".
	Root string

	// X509Cert and X509Key are the paths of a device's certificate chain and of its private key.
	X509Cert, X509Key string
}

// Platform fetches a JWT from the platform that the machine runs on. It asks for the bound audience, which names the
// member key, if the platform allows that. Otherwise it asks for the plain audience.
type Platform func(ctx context.Context, plain, bound string) (string, error)
