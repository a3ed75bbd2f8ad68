package evidence

import (
	"encoding/json"
	"time"

	"github.com/muster-k8s/muster/api"
)

// challengeLife allows for a TPM that has to make an RSA key.
const challengeLife = 5 * time.Minute

// Memo is what a verifier knew when it set a challenge. The agent carries it,
// sealed, so that any server can check the answer.
type Memo[T any] struct {
	Content T         `json:"content"`
	Expires time.Time `json:"expires"`
}

func memoLabel(kind api.EvidenceKind, key api.KeyID) string {
	return "challenge/" + string(kind) + "/" + string(key)
}

// SealMemo returns a memo that opens only for this kind and member key. No two are alike.
func SealMemo[T any](env Env, kind api.EvidenceKind, key api.KeyID, content T) ([]byte, error) {
	plain, err := json.Marshal(Memo[T]{Content: content, Expires: env.Now().Add(challengeLife)})
	return env.DataKey.Seal(memoLabel(kind, key), plain), err
}

// OpenMemo reverses [SealMemo].
func OpenMemo[T any](env Env, kind api.EvidenceKind, key api.KeyID, sealed []byte) (memo Memo[T], err error) {
	plain, err := env.DataKey.Open(memoLabel(kind, key), sealed)
	if err != nil || json.Unmarshal(plain, &memo) != nil {
		return memo, Impostor("the %s proof answers no challenge that was set to this key: it is replayed, or made up", kind)
	}
	if env.Now().After(memo.Expires) {
		return memo, api.Errorf(api.CodeUnavailable, "the challenge was not answered within %s", api.Duration(challengeLife))
	} else if memo.Expires.Sub(env.Now()) > 2*challengeLife {
		return memo, api.Errorf(api.CodeUnavailable, "the challenge was set by a clock that is ahead of this server's")
	}
	return memo, nil
}
