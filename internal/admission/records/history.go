package records

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/muster-k8s/muster/api"
)

// History identifies the latest sync request of a member's key. Each request names the one before it, so two machines
// that share a key sooner or later send requests that contradict each other. That is how a copied key is detected.
type History struct {
	Counter uint64 `json:"counter"`
	Nonce   string `json:"nonce"`
	// Digest covers the request's CSRs, so that nobody can get certificates for other keys by pretending to retry.
	Digest string `json:"digest"`
}

// Position says how a request relates to a [History].
type Position int

const (
	// Next is a request that follows the latest one. It may also be further ahead, which means that the store was
	// restored or that the requests in between were refused.
	Next Position = iota
	// Repeat is the latest request again.
	Repeat
	// Behind is a request that is older than the latest one. Either it was delayed, or its sender is a copy.
	Behind
	// Fork is a request that only a second holder of the key can have made.
	Fork
)

// HistoryOf returns the history that a member has after the request.
func HistoryOf(request api.SyncRequest) History {
	digest := sha256.New()
	for _, csr := range request.CSRs {
		fmt.Fprintf(digest, "%q %x\n", csr.Profile, sha256.Sum256(csr.DER))
	}
	return History{Counter: request.Counter, Nonce: request.Nonce, Digest: hex.EncodeToString(digest.Sum(nil)[:16])}
}

// PositionOf compares a request with the history.
func (h History) PositionOf(request api.SyncRequest) Position {
	switch {
	case request.Counter < h.Counter:
		return Behind
	case request.Counter == h.Counter && HistoryOf(request) == h:
		return Repeat
	case request.Counter == h.Counter:
		return Fork
	case h.Counter > 0 && request.Counter == h.Counter+1 && request.Previous != h.Nonce:
		return Fork
	}
	return Next
}
