package server

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	sweepEvery = 10 * time.Minute
	// compactEvery is also the least history that etcd keeps, and so how long a backup has to read it.
	compactEvery = 3 * time.Minute
	clockEvery   = 5 * time.Second
)

// lead does the work that one server does for all, until ctx ends.
func (s *Server) lead(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.every(ctx, sweepEvery, "remove expired records", s.sweep) })
	if s.compact != nil {
		running.Go(func() { s.every(ctx, compactEvery, "compact etcd's history", s.compact) })
	}
	if s.cluster.kube != nil {
		running.Go(func() { s.followNodes(ctx) })
		running.Go(func() { s.reconcile(ctx, "k3s", s.tokens().Reconcile) })
		running.Go(func() { s.reconcile(ctx, "the hub's RBAC", s.hub.Bindings(s.roster)) })
		running.Go(func() { s.reconcile(ctx, "the hub's list of clusters", s.hub.Clusters(s.roster)) })
	}
	if s.vault != nil {
		running.Go(func() { s.reconcile(ctx, "Vault", s.vaultPass()) })
	}
	running.Wait()
}

// every does a chore at an interval until ctx ends. The first time comes soon,
// so that restarts cannot put it off for ever.
func (s *Server) every(ctx context.Context, interval time.Duration, what string, chore func(context.Context) error) {
	said := ""
	for pause := interval / 10; ; pause = interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if err := chore(ctx); err == nil {
			said = ""
		} else if err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			s.log.Warn("cannot "+what, "error", err)
		}
	}
}

// watchClock reports each jump of the clock, until ctx ends. After one that goes
// back, agents may hold certificates that are not valid yet, and only a sync tells them.
func (s *Server) watchClock(ctx context.Context, jump func() time.Duration) {
	s.every(ctx, clockEvery, "watch the clock", func(context.Context) error {
		by := jump()
		if by != 0 {
			s.log.Warn("the clock has jumped, and certificates are dated by it: check that it is right", "by", by.Round(time.Second))
		}
		if by < 0 {
			s.links.nudgeEveryone()
		}
		return nil
	})
}

func (s *Server) sweep(ctx context.Context) error {
	err := errors.Join(s.roster.Sweep(ctx), s.trimAudit(ctx))
	if s.peers != nil {
		err = errors.Join(err, s.peers.Sweep(ctx))
	}
	return err
}

// trimAudit counts an entry's age only up to the time that has surely come.
func (s *Server) trimAudit(ctx context.Context) error {
	settled, err := s.roster.Settled(ctx)
	if err != nil {
		return err
	}
	keep := s.config.AuditRetention
	if keep.MaxAge > 0 {
		keep.MaxAge = s.config.Now().Sub(settled.Add(-keep.MaxAge))
	}
	return s.ledger.TrimAudit(ctx, keep)
}

func (s *Server) noteAlive(ctx context.Context, starting bool) {
	if err := s.roster.NoteAlive(ctx, starting); err != nil && ctx.Err() == nil {
		s.log.Warn("cannot record that the server runs", "error", err)
	}
}
