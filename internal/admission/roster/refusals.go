package roster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// refusalLog adds refusals to the audit log.
//
// Anyone can get a JWT from a public issuer, or pose as a device, so the number of entries must be limited. The
// server's own log still has every refusal. Each kind has its own limit, so that a flood of one kind hides no other.
type refusalLog struct {
	ledger *ledger.Ledger
	now    func() time.Time

	// unproven is for the refusals that a client can cause without any genuine evidence.
	unproven, copies, others *refusalLimit
}

func newRefusalLog(l *ledger.Ledger, now func() time.Time) *refusalLog {
	return &refusalLog{
		ledger: l, now: now, unproven: newRefusalLimit(), copies: newRefusalLimit(), others: newRefusalLimit(),
	}
}

// record audits err if it is a refusal that a retry would not change. It always returns err.
func (l *refusalLog) record(ctx context.Context, actor, object string, err error) error {
	code, detail := describeRefusal(err)
	if code == "" || code.Temporary() || !l.limitFor(code).allows(refusalID{object: object, code: code}, l.now()) {
		return err
	}

	// The refusal applies even if the store cannot record it.
	_ = l.ledger.Update(ctx, func(tx *ledger.Tx) error {
		tx.Audit(actor, audit.Refuse, object, detail, grantOf(tx, object))
		return nil
	})
	return err
}

// grantOf returns the grant of the member that "member/NAME" or "key/ID" stands for, or "".
func grantOf(tx *ledger.Tx, object string) string {
	kind, name, _ := strings.Cut(object, "/")
	switch kind {
	case "member":
		return records.MemberNamed(tx, name).Grant
	case "key":
		if holder := records.Keys.Get(tx, name); holder != nil {
			return records.MemberNamed(tx, holder.Member).Grant
		}
	}
	return ""
}

// describeRefusal returns the code of an error and the detail of its audit entry. The code is "" for an error that is
// never audited.
func describeRefusal(err error) (code api.Code, detail string) {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		if refusal.NeedsQuote || refusal.Code == api.CodeBootRefused {
			return "", "" // The first is routine, and the second has one entry however often it is repeated.
		}
		code, detail = refusal.Code, strings.TrimSuffix(refusal.Message+"; "+refusal.Private, "; ")
	} else if forged, ok := errors.AsType[*evidence.ForgedError](err); ok && forged.Audited {
		code, detail = api.CodeNotGenuine, forged.Reason
	}
	return code, fmt.Sprintf("%.2000s", string(code)+": "+detail)
}

func (l *refusalLog) limitFor(code api.Code) *refusalLimit {
	switch code {
	case api.CodeStale:
		return l.copies
	case api.CodeNotGenuine:
		return l.unproven
	default:
		return l.others
	}
}

// recordedRefusal wraps a refusal whose transaction must still commit, for example because it has locked the member.
type recordedRefusal struct{ error }

// updateFunc is [ledger.Ledger.Update] or [ledger.Ledger.UpdateOptimistic].
type updateFunc func(context.Context, func(*ledger.Tx) error) error

// updateKeepingRefusals runs a transaction. If decide returns a [recordedRefusal], the writes are committed and the
// refusal is returned. Any other error discards the writes, as usual.
func updateKeepingRefusals(ctx context.Context, update updateFunc, decide func(*ledger.Tx) error) error {
	var refusal error
	err := update(ctx, func(tx *ledger.Tx) error {
		err := decide(tx)
		recorded, isRecorded := errors.AsType[recordedRefusal](err)
		refusal = recorded.error
		if isRecorded {
			return nil
		}
		return err
	})
	return cmp.Or(err, refusal)
}

// keyActor returns the audit log's name for the holder of a key that is not known to be an active member's.
func keyActor(key api.KeyID) string { return "key/" + string(key) }
