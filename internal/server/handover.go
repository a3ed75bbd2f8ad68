package server

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/internal/lib/periodic"
)

const (
	// handoverTimeout is how long a stopping server waits for its agents. A kubelet's connection to the API server
	// never ends by itself, so a server that carries one always waits this long.
	handoverTimeout = 10 * time.Second
	// successorCheckInterval is how often a handover checks that another server still runs.
	successorCheckInterval = 100 * time.Millisecond
)

// handOver moves the agents to the other servers, if any runs. Meanwhile the server keeps answering on all its ports:
// a load balancer needs time to notice, and the API server needs the webhook until the end.
func (s *Server) handOver(ctx context.Context) {
	if !s.group.HasSuccessor() {
		return
	}
	s.config.Log.Info("handing the links over to the other servers",
		"links", s.linkRegistry.Count(), "timeout", handoverTimeout)

	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()

	s.parts.HandOver()
	go s.group.AnnounceStopping(ctx)

	// If all servers are stopped at once, their agents have nowhere to go.
	go periodic.Job{Interval: successorCheckInterval, Do: func(context.Context) error {
		if !s.group.HasSuccessor() {
			cancel()
		}
		return nil
	}}.Run(ctx)

	s.links.HandOver(ctx)
	if ctx.Err() != nil {
		s.config.Log.Info("closing the links that are still in use")
	}
}
