package agent

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

// handoverRetry is the pause between attempts to link to another server, while every linked server is stopping. It is
// short because the agent has only a few seconds, and a load balancer may lead it to the wrong server several times.
const handoverRetry = 400 * time.Millisecond

// handOver waits until the server at the other end of a link says that it is stopping. It then moves the agent's calls
// and new streams to the other servers, and tells the server when the link is no longer needed. It returns when ctx
// ends, which must happen when the link closes. The result says whether the server was stopping.
func (s *linkSet) handOver(ctx context.Context, worker *linkWorker, l *ServerLink) bool {
	select {
	case <-l.Stopping():
	case <-ctx.Done():
		return false
	}
	worker.log.Info("the server is stopping, so new connections use other servers")
	undo := worker.client.Avoid(worker.server.Load().exclusive)
	defer undo()

	if !s.anyUp() {
		s.requestSync() // The agent may not know all the servers.
	}
	for !s.anyUp() && ctx.Err() == nil {
		s.retryNow.Ring()
		select {
		case <-time.After(backoff.Jitter(handoverRetry)):
		case <-ctx.Done():
		}
	}

	l.ConfirmHandover(ctx)
	<-ctx.Done()
	return true
}

// linkTarget is the server to which a worker links.
type linkTarget struct {
	api.Server
	// exclusive has the server's addresses that no other server advertises. So it leaves out a shared load balancer.
	exclusive []string
}

func newLinkTarget(server api.Server, all []api.Server) *linkTarget {
	isShared := func(address string) bool {
		return slices.ContainsFunc(all, func(other api.Server) bool {
			return other.ID != server.ID && slices.Contains(other.Addresses, address)
		})
	}
	return &linkTarget{Server: server, exclusive: slices.DeleteFunc(slices.Clone(server.Addresses), isShared)}
}
