package roster

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/muster-k8s/muster/api"
)

// history is the latest sync request that a member's key has made.
type history struct {
	Counter uint64 `json:"counter"`
	Nonce   string `json:"nonce"`
	// Digest covers the request's CSRs, so that nobody can get certificates
	// for other keys under the cover of a retry.
	Digest string `json:"digest"`
}

// position is where a request stands against a history.
type position int

const (
	// next follows the history. So does a request from further ahead, which
	// means that the store was restored, or refused the ones between.
	next position = iota
	// repeat is the latest request again.
	repeat
	// behind is older than the latest: it was delayed, or its sender is a copy.
	behind
	// fork can only come from a second holder of the key.
	fork
)

func historyOf(req api.SyncRequest) history {
	digest := sha256.New()
	for _, csr := range req.CSRs {
		fmt.Fprintf(digest, "%q %x\n", csr.Profile, sha256.Sum256(csr.DER))
	}
	return history{Counter: req.Counter, Nonce: req.Nonce, Digest: hex.EncodeToString(digest.Sum(nil)[:16])}
}

func (h history) place(req api.SyncRequest) position {
	switch {
	case req.Counter < h.Counter:
		return behind
	case req.Counter == h.Counter && historyOf(req) == h:
		return repeat
	case req.Counter == h.Counter, h.Counter > 0 && req.Counter == h.Counter+1 && req.Previous != h.Nonce:
		return fork
	}
	return next
}
