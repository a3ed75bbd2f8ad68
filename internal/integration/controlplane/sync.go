package controlplane

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// Synced is what [Record.Sync] did. Its files are named as in a [Bundle].
type Synced struct {
	Layout string `json:"layout"`
	// Created says that this server made the record, and Moved that it found it under an older key.
	Created bool `json:"created"`
	Moved   bool `json:"moved"`
	// Generated and Uploaded are what it put in the record: new files, and the directory's.
	Generated []string `json:"generated,omitempty"`
	Uploaded  []string `json:"uploaded,omitempty"`
	// Written is what it put in the directory.
	Written []string `json:"written,omitempty"`
	// Backups are the directories that hold what was replaced.
	Backups []string `json:"backups,omitempty"`
}

// Sync makes dir and the record agree, and creates the record if there is none.
// A file on which they differ is an error, unless prefer names a side. Only what
// has been read from the record is written to dir, so a server that loses the
// race to create it keeps nothing of its own.
func (r Record) Sync(ctx context.Context, token Token, dir string, prefer Side) (Synced, error) {
	if err := r.Layout.checkDir(dir); err != nil {
		return Synced{}, err
	}
	s := &syncing{
		Record: r, token: token, dir: dir, prefer: prefer, started: time.Now(),
		lock:   lock{record: r, key: r.Layout.format.key(token.passphrase)},
		result: Synced{Layout: r.Layout.name},
	}
	err := r.run(ctx, s.step)
	return s.result, err
}

// checkDir notices slips in the flags, which could otherwise give a cluster that has CAs a record of new ones.
func (l Layout) checkDir(dir string) error {
	if l.foundIn(dir) {
		return nil
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return invalid("--dir %s is not a directory", dir)
	}
	if other, err := Detect(dir); err == nil {
		return invalid("%s has the files of layout %s", dir, other.name).WithHint("use --layout %s, or another --dir", other.name)
	}
	for _, below := range []string{"pki", "server"} {
		if below = filepath.Join(dir, below); l.foundIn(below) {
			return invalid("the cluster's CA is in %s, not in %s", below, dir).WithHint("use --dir %s", display.ShellQuote(below))
		}
	}
	return nil
}

// syncing is one run of [Record.Sync].
type syncing struct {
	Record
	token   Token
	dir     string
	prefer  Side
	started time.Time

	lock lock
	// first is made once, so that every try offers the same CAs.
	first *offer
	// sent is the last offer, which was taken if a listing shows it, whatever the reply said.
	sent   *offer
	result Synced
}

// offer is a value for the record, and what is new in it.
type offer struct {
	value               []byte
	uploaded, generated []string
}

func (s *syncing) step(ctx context.Context, entries listing) error {
	if !slices.ContainsFunc(entries, entry.isRecord) {
		return s.create(ctx, entries)
	}
	own := entries.at(s.lock.key)
	if s.lock.heldIn(entries) {
		return s.remove(ctx, own) // a server with another token came first
	}
	if s.sent != nil && bytes.Equal(own.value, s.sent.value) {
		s.accepted()
	}
	found, err := s.open(entries, s.token.passphrases())
	if err != nil {
		return err
	}
	return s.reconcile(ctx, entries, found)
}

// create prepares the record before it takes the lock, which it then holds for just two calls.
func (s *syncing) create(ctx context.Context, locks listing) (err error) {
	if s.first == nil {
		if s.first, err = s.firstOffer(); err != nil {
			return err
		}
	}
	if err := s.lock.acquire(ctx, locks); err != nil {
		return err
	}
	return s.send(ctx, locks.at(s.lock.key), s.first)
}

func (s *syncing) firstOffer() (*offer, error) {
	disk, err := s.Layout.Read(s.dir)
	if err != nil {
		return nil, err
	}
	whole := Bundle{}.with(disk)
	for _, p := range s.Layout.parts {
		if err := p.complete(whole, s.started); err != nil {
			return nil, err
		}
	}
	value, err := s.encrypt(s.token.passphrase, contents{}.with(s.Layout, whole))
	return &offer{value: value, uploaded: disk.paths(), generated: whole.without(disk).paths()}, err
}

func (s *syncing) send(ctx context.Context, e entry, o *offer) error {
	s.sent = o
	if _, err := s.put(ctx, e, o.value); err != nil {
		return err
	}
	s.accepted()
	return errLookAgain
}

func (s *syncing) accepted() {
	if s.sent == s.first {
		s.result.Created = true
		s.warnIfShort(s.token)
	}
	s.result.Uploaded = append(s.result.Uploaded, s.sent.uploaded...)
	s.result.Generated = append(s.result.Generated, s.sent.generated...)
	s.sent = nil
}

// reconcile changes the datastore first and the directory last, and neither before the plan holds.
func (s *syncing) reconcile(ctx context.Context, entries listing, found []opened) error {
	unlock, err := lockDir(s.dir)
	if err != nil {
		return err
	}
	defer unlock()
	disk, err := s.Layout.load(s.dir)
	if err != nil {
		return err
	}
	record := found[0]
	stored := record.contents.bundle(s.Layout)
	p, err := s.plan(disk, stored)
	if err != nil {
		return err
	}

	if err := s.move(ctx, entries, found, s.token, s.token); err != nil {
		s.result.Moved = true
		return err
	}
	// A lock beside a record guards nothing, and k3s cannot update its record while it is there.
	if locks := entries.where(entry.isLock); len(locks) > 0 {
		return s.remove(ctx, locks[0])
	}
	if len(p.upload) > 0 {
		return s.upload(ctx, record, p.upload)
	}

	if err := s.backUp(SideDisk, disk.unlike(p.download)); err != nil {
		return err
	}
	if err := p.download.write(s.dir); err != nil {
		return err
	}
	s.result.Written = p.download.paths()
	if len(p.unshared) > 0 {
		s.Note("warning: only %s has %s, and --prefer record uploads nothing", s.dir, display.Some(p.unshared.paths()))
	}
	s.warnOfOthers(entries)
	return nil
}

func (s *syncing) upload(ctx context.Context, record opened, b Bundle) error {
	if err := s.backUp(SideRecord, record.contents.bundle(s.Layout).unlike(b)); err != nil {
		return err
	}
	value, err := s.encrypt(s.token.passphrase, record.contents.with(s.Layout, b))
	if err != nil {
		return err
	}
	return s.send(ctx, record.entry, &offer{value: value, uploaded: b.paths()})
}
