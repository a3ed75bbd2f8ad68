package link

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

func TestDialThatAStoppingServerRefusesWaitsForAnotherLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		toStopping, stopping := ends(t)
		go stopping.Accept(10, func(string) (func(*Stream), error) { return nil, ErrStopping })
		toOther, _, accepted := pair(t, 10)

		var set Set
		set.Add(toStopping)
		time.AfterFunc(time.Second, func() { set.Add(toOther) })
		must.Get(set.Dial(t.Context(), "s"))
		<-accepted
		must.Equal(t, "usable links", len(set.Statuses()), 1)
	})
}

func TestHandoverWaitsForTheStreamsAtBothEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent, server, accepted := pair(t, 10)
		near := must.Get(agent.Dial("s"))
		far := <-accepted

		done := make(chan struct{})
		go agent.ConfirmHandover(t.Context())
		go func() {
			server.AwaitHandover(t.Context())
			close(done)
		}()

		must.Do(far.Close())
		select {
		case <-done:
			t.Fatal("the handover ended while the agent was still reading a stream")
		case <-time.After(5 * time.Second):
		}
		must.Do(near.Close())
		<-done
	})
}
