package evidence

import (
	"encoding/json"
	"time"

	"github.com/muster-k8s/muster/api"
)

// challengeTTL is how long an agent has to answer a challenge. It is long enough for a TPM to generate an RSA key.
const challengeTTL = 5 * time.Minute

// Memo is the state that a verifier needs to check the answer to its challenge. The server does not store the memo. It
// seals the memo and sends it to the agent, which returns it with the answer. Any server can then check the answer.
type Memo[T any] struct {
	Content T         `json:"content"`
	Expires time.Time `json:"expires"`
}

func memoLabel(kind api.EvidenceKind, key api.KeyID) string {
	return "challenge/" + string(kind) + "/" + string(key)
}

// SealMemo returns a sealed memo that opens only for the same kind and member key. Every call returns different bytes,
// so a sealed memo also works as a nonce.
func SealMemo[T any](env Env, kind api.EvidenceKind, key api.KeyID, content T) ([]byte, error) {
	plain, err := json.Marshal(Memo[T]{Content: content, Expires: env.Now().Add(challengeTTL)})
	if err != nil {
		return nil, err
	}
	return env.DataKey.Seal(memoLabel(kind, key), plain), nil
}

// OpenMemo opens a memo from [SealMemo], and checks that it has not expired. An expired memo is a temporary error, so
// the agent asks for a new challenge.
func OpenMemo[T any](env Env, kind api.EvidenceKind, key api.KeyID, sealed []byte) (Memo[T], error) {
	var memo Memo[T]
	plain, err := env.DataKey.Open(memoLabel(kind, key), sealed)
	if err != nil || json.Unmarshal(plain, &memo) != nil {
		return memo, ForgedAudited("the %s proof is replayed or forged: its challenge was not issued to this key", kind)
	}

	now := env.Now()
	if now.After(memo.Expires) {
		return memo, api.Errorf(api.CodeUnavailable,
			"the challenge was not answered within %s", api.Duration(challengeTTL))
	}
	if memo.Expires.Sub(now) > 2*challengeTTL {
		return memo, api.Errorf(api.CodeUnavailable,
			"the challenge was issued by a clock that is ahead of this server's clock")
	}
	return memo, nil
}
