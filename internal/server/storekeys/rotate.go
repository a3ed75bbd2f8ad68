package storekeys

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// answerWait is how long a rotation waits for the other servers to try the staged key.
const answerWait = 15 * time.Second

// answers holds each server's answer to a staged key, by the server's ID.
const answers ledger.Table[answer] = replicas.Prefix + "staged-key/"

// answer says whether a server can unwrap the staged key with what it would use at its next start.
type answer struct {
	// Revision is the revision of the header that the server examined.
	Revision store.Revision `json:"revision"`
	// Problem is empty if the server can unwrap the key.
	Problem string `json:"problem,omitempty"`
}

// Rotate puts a new data key into use, and leaves the rewriting of the records to the leader. If a rotation is under
// way already, it only reports that rotation.
func (m *Manager) Rotate(ctx context.Context, actor string, request api.DataKeyRequest) (*api.StoreStatus, error) {
	status, err := m.Status(ctx)
	switch {
	case err != nil:
		return nil, err
	case status.Format == datakey.PlainFormat || status.Rewriting == api.RewriteUpgrade:
		return nil, api.Errorf(api.CodeBlocked, "the data key cannot be rotated until the store has format 2").
			WithHint("run `muster store upgrade` first")
	case status.Rewriting == api.RewriteRotation:
		return status, nil
	}

	if err := m.rotate(ctx, actor, request); err != nil {
		return nil, explain(err)
	}
	return m.describe(), nil
}

func (m *Manager) rotate(ctx context.Context, actor string, request api.DataKeyRequest) error {
	// Without this check, a token file that is out of date or damaged would silently become the store's token.
	err := m.dir.DataKey.CheckLock(ctx, m.dir.KeyLock)
	isNewToken := request.NewToken && errors.Is(err, seal.ErrWrongToken)
	if err != nil && !isNewToken {
		return m.explainOwnLock(err, "; or, if the file holds the token that you want to change to, add --new-token")
	}

	staging, err := m.dir.DataKey.Stage(ctx, m.dir.Ledger, m.dir.KeyLock, isNewToken)
	if err != nil {
		return err
	}
	if err := m.awaitAnswers(ctx, staging.Revision); err != nil {
		return err
	}
	return m.dir.DataKey.Promote(ctx, m.dir.Ledger, staging, actor, func(tx *ledger.Tx) {
		for server := range answers.Scan(tx, "") {
			answers.Delete(tx, server)
		}
	})
}

// awaitAnswers returns nil once every other running server has unwrapped the key in the given revision of the header.
func (m *Manager) awaitAnswers(ctx context.Context, revision store.Revision) error {
	deadline := time.Now().Add(answerWait)
	for {
		problems, silent, err := m.readAnswers(ctx, revision)
		switch {
		case err != nil:
			return err
		case m.dir.DataKey.Check().Revision != revision:
			return datakey.ErrChanged
		case len(silent) == 0 && len(problems) == 0:
			return nil
		case len(silent) == 0 || time.Now().After(deadline):
			for _, server := range silent {
				problems = append(problems, "server "+server+" has not answered")
			}
			return api.Errorf(api.CodeBlocked,
				"the data key is unchanged, because not every server can use a new one:\n%s",
				strings.Join(problems, "\n")).
				WithHint("give every server the same token or seal key, and run the command again; "+
					"a server that has stopped is skipped after %s", replicas.UnreachableAfter)
		}

		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// readAnswers returns the problems that other servers have reported, and the IDs of those that have not answered.
func (m *Manager) readAnswers(ctx context.Context, revision store.Revision) (problems, silent []string, err error) {
	running, err := replicas.Running(ctx, m.dir.Ledger)
	if err != nil {
		return nil, nil, err
	}

	err = m.dir.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, server := range running {
			if server.ID == m.dir.ID {
				continue
			}
			stored := answers.Get(tx, server.ID)
			if stored == nil || stored.Revision != revision {
				silent = append(silent, server.ID)
			} else if stored.Problem != "" {
				problems = append(problems, fmt.Sprintf("server %s: %s", server.ID, stored.Problem))
			}
		}
		return nil
	})
	return problems, silent, err
}

// answerStaged tries the staged key, if there is one, and tells the server that has staged it.
func (m *Manager) answerStaged(ctx context.Context) error {
	if !m.dir.Shared() {
		return nil
	}
	revision, err := m.dir.DataKey.TryStaged(ctx, m.dir.KeyLock)
	if revision == 0 {
		return nil
	}

	result := answer{Revision: revision}
	if errors.Is(err, seal.ErrWrongToken) {
		result.Problem = m.dir.TokenPath() + " holds another token"
	} else if err != nil {
		result.Problem = fmt.Sprintf("%.500s", err)
	}

	return m.dir.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		stored := answers.Get(tx, m.dir.ID)
		isStillStaged := m.dir.DataKey.Check().Revision == revision
		if isStillStaged && (stored == nil || *stored != result) {
			answers.Put(tx, m.dir.ID, &result)
		}
		return nil
	})
}

// explainOwnLock returns the error for a server whose token or seal key does not open the store. otherFix is appended
// to the fix for a wrong token.
func (m *Manager) explainOwnLock(err error, otherFix string) error {
	if errors.Is(err, seal.ErrWrongToken) {
		return api.Errorf(api.CodeBlocked, "the token in %s on server %s does not open the store",
			m.dir.TokenPath(), m.dir.ID).
			WithHint("put the store's token into that file%s", otherFix)
	}
	return api.Errorf(api.CodeBlocked, "server %s cannot unwrap the data key: %v", m.dir.ID, err).
		WithHint("check that server's --token-file or --seal-key; nothing was changed")
}

// explain adds the fix to the errors of package datakey.
func explain(err error) error {
	if errors.Is(err, datakey.ErrChanged) || errors.Is(err, datakey.ErrUnfinished) {
		return api.Errorf(api.CodeBlocked, "%v", err).WithHint("run the command again")
	}
	if _, failed := errors.AsType[*datakey.SealKeyError](err); failed {
		return api.Errorf(api.CodeUnavailable, "%v", err).WithHint("check the HSM or Vault, and run the command again")
	}
	return err
}
