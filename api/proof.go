package api

import "net/url"

// maxProofNonces is how many nonces of a [SyncProof] the server looks at.
const maxProofNonces = 2

// SyncProof shows that a request comes from the machine that made the member's latest sync, and not from an outdated
// copy of that machine's disk. An agent sends the proof as the query of [PathLink] and [PathBundle]. The proof is valid
// if its run or one of its nonces matches the latest sync.
type SyncProof struct {
	// Run is the [SyncRequest.Run] of the agent's process.
	Run string
	// Nonces has the nonce of the agent's latest sync request, and the nonce of its latest successful sync request.
	Nonces []string
}

// Query returns the proof as a URL's query.
func (p SyncProof) Query() url.Values {
	return url.Values{"run": {p.Run}, "nonce": p.Nonces}
}

// SyncProofIn returns the proof in a URL's query. The proof is empty if the query has none.
func SyncProofIn(query url.Values) SyncProof {
	nonces := query["nonce"]
	return SyncProof{Run: query.Get("run"), Nonces: nonces[:min(len(nonces), maxProofNonces)]}
}
