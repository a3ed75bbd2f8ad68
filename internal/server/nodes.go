package server

import (
	"context"
	"time"
)

const (
	// A released node is looked for this often, and only while there is one.
	releasedEvery = 2 * time.Second
	// A deleted Node is noticed at once; this is for those that were missed.
	forgetEvery = time.Minute
)

// followNodes tells the roster what becomes of members' Nodes, until ctx ends.
func (s *Server) followNodes(ctx context.Context) {
	forget, released := time.After(0), time.Tick(releasedEvery)
	for {
		var err error
		select {
		case name := <-s.cluster.kube.RegisteredNodes():
			err = s.roster.NodeRegistered(ctx, name)
		case name := <-s.cluster.kube.DeletedNodes():
			err = s.roster.NodeDeleted(ctx, name)
		case <-forget:
			err, forget = s.roster.ForgetWithNodes(ctx), time.After(forgetEvery)
		case <-released:
			err = s.forgetThoseWhoLeft(ctx)
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot bring the members in step with the cluster's Nodes yet", "error", err)
		}
	}
}

func (s *Server) forgetThoseWhoLeft(ctx context.Context) error {
	released, err := s.roster.Released(ctx)
	if err != nil || len(released) == 0 {
		return err
	}
	renewed, err := s.cluster.kube.SelfRenewals(ctx)
	for name, at := range released {
		// The cluster's times are whole seconds.
		if err == nil && !renewed[name].Before(at.Truncate(time.Second)) {
			err = s.roster.Left(ctx, name)
		}
	}
	return err
}
