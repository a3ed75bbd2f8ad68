package controlplane

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/datastore"
)

// Record is the encrypted copy of a layout's files in etcd.
//
// Its methods work in steps. A step is given a fresh listing, and makes at most
// one write, on condition that the key is as listed. So a lost reply, a crash
// and a rival all have the same remedy: to look again.
type Record struct {
	// KV comes from [datastore.Config.Dial].
	KV     clientv3.KV
	Layout Layout
	// Timeout bounds each method. Zero is for ever.
	Timeout time.Duration
	// Poll is the pause of one that waits. Zero is k3s's, a second.
	Poll time.Duration
	// Note is told what is waited for, and of warnings.
	Note func(format string, args ...any)
}

// run repeats step until it returns nil, or an error that will not pass.
func (r Record) run(parent context.Context, step func(context.Context, listing) error) error {
	ctx, cancel := parent, func() {}
	if r.Timeout > 0 {
		ctx, cancel = context.WithTimeout(parent, r.Timeout)
	}
	defer cancel()
	var waiting error
	for {
		entries, err := r.list(ctx)
		if err == nil {
			err = step(ctx, entries)
		}
		if errors.Is(err, datastore.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) {
			err = api.Errorf(api.CodeUnavailable, "%v", err).
				WithHint("check --datastore and its certificates, and that etcd has a leader and the member is no learner")
		}
		switch again := errors.Is(err, errLookAgain); {
		case !again && !api.CodeOf(err).Temporary():
			return err
		case parent.Err() != nil:
			return parent.Err()
		case ctx.Err() != nil:
			// A call that the deadline cut short knows less than the one before it.
			return &backoff.TimeoutError{After: r.Timeout, Waiting: cmp.Or(waiting, err)}
		case again:
			continue
		}
		if waiting == nil || waiting.Error() != err.Error() {
			r.Note("waiting: %v", err)
		}
		waiting = err
		select {
		case <-time.After(cmp.Or(r.Poll, time.Second)):
		case <-ctx.Done():
		}
	}
}

// opened is a record, with the passphrase that it is under.
type opened struct {
	entry
	passphrase string
	contents   contents
}

// open returns the records that the passphrases open, in their order. There is at least one.
func (r Record) open(entries listing, passphrases []string) (found []opened, err error) {
	records := entries.where(entry.isRecord)
	for _, passphrase := range passphrases {
		e := records.at(r.Layout.format.key(passphrase))
		if !e.isRecord() || slices.ContainsFunc(found, func(o opened) bool { return o.key == e.key }) {
			continue
		}
		switch c, err := r.decrypt(passphrase, e.value); {
		case err == nil:
			found = append(found, opened{e, passphrase, c})
		case !errors.Is(err, seal.ErrWrongToken) && found == nil:
			return nil, r.unreadable(err)
		}
	}
	// Every token opens a record that has no passphrase, so beside another it shows nothing.
	if found == nil || len(found) == 1 && found[0].passphrase == noPassphrase && len(records) > 1 {
		return nil, invalid("the token is wrong: it opens no record under %s in the datastore", r.Layout.format.prefix()).
			WithHint("give the token that the other servers have now; nothing was changed")
	}
	return found, nil
}

func (r Record) decrypt(passphrase string, value []byte) (contents, error) {
	plaintext, err := r.Layout.format.open(passphrase, value)
	if err != nil {
		return nil, err
	}
	return parseContents(plaintext)
}

func (r Record) encrypt(passphrase string, c contents) ([]byte, error) {
	plaintext, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	return r.Layout.format.seal(passphrase, append(plaintext, '\n'))
}

// unreadable names no key, as no message does: k3s's lets a reader test guesses at the token.
func (r Record) unreadable(err error) error {
	record := fmt.Sprintf("the record under %s in the datastore", r.Layout.format.prefix())
	if errors.Is(err, errNewerFormat) {
		return invalid("%s cannot be read: %v", record, err).WithHint("upgrade muster; nothing was changed")
	}
	return invalid("%s is damaged: %v", record, err).
		WithHint("restore it from a backup, or delete it and run `muster controlplane sync` on a server that has the files; nothing was changed")
}

func (r Record) warnOfOthers(entries listing) {
	if others := len(entries.where(entry.isRecord)) - 1; others > 0 {
		r.Note("warning: using the record that the token opens; the datastore has %s under %s, with which servers may have other CAs",
			display.Count(others, "other record"), r.Layout.format.prefix())
	}
}

func (r Record) warnIfShort(t Token) {
	if len(t.passphrase) < shortToken {
		r.Note("warning: the token is short, and it is all that protects the CA keys from whoever can read the datastore")
	}
}
