package link

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/muster-k8s/muster/test/must"
)

// registration is both ends of a server's link to a relay.
type registration struct {
	relay, server *Link
	backlog       *Backlog
	accepted      chan *Stream
	cut, shed     atomic.Int64
	conn          *stallableConn
}

// stallableConn is a connection whose owner can be made to stop reading.
type stallableConn struct {
	net.Conn
	stalled atomic.Bool
	closed  chan struct{}
	close   sync.Once
}

func (c *stallableConn) Read(p []byte) (int, error) {
	if c.stalled.Load() {
		<-c.closed
	}
	return c.Conn.Read(p)
}

func (c *stallableConn) Close() error {
	c.close.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

func register(t *testing.T, limit int64) *registration {
	one, other := net.Pipe()
	conn := &stallableConn{Conn: one, closed: make(chan struct{})}
	r := &registration{accepted: make(chan *Stream, 1), conn: conn}
	r.backlog = &Backlog{
		Limit:          limit,
		OnLinkClosed:   func(string) { r.cut.Add(1) },
		OnStreamClosed: func(string) { r.shed.Add(1) },
	}
	r.relay = must.Get(Serve(r.conn, false))
	r.server = must.Get(r.backlog.Register("relay", other))
	t.Cleanup(r.relay.Close)
	t.Cleanup(r.server.Close)
	go r.server.Accept(1<<16, func(string) (func(*Stream), error) {
		return func(s *Stream) { r.accepted <- s }, nil
	})
	return r
}

// connect returns the relay's end and the server's end of a new client's stream.
func (r *registration) connect() (client, server *Stream) {
	client = must.Get(r.relay.Dial("client"))
	server = <-r.accepted
	synctest.Wait()
	return client, server
}

func TestRelayedClientThatGoesUnreadLongestIsClosedAndTheRelayStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := register(t, 2<<20)
		// This client holds the most from the start, but the server keeps reading from it.
		busy, busyAtServer := r.connect()
		must.Get(busy.Write(make([]byte, 300_000)))

		var unread []*Stream
		for range 100 {
			client, server := r.connect()
			must.Get(client.Write(make([]byte, 60_000)))
			must.Get(io.CopyN(io.Discard, busyAtServer, 100))
			unread = append(unread, server)
		}
		synctest.Wait()
		must.Equal(t, "links that were cut", r.cut.Load(), 0)
		must.Equal(t, "the oldest unread stream is closed", unread[0].Closed(), true)
		must.Equal(t, "the newest unread stream is closed", unread[99].Closed(), false)
		must.Equal(t, "the busy stream is closed", busyAtServer.Closed(), false)
		must.Equal(t, "the closing was reported", r.shed.Load() > 0, true)
	})
}

func TestRelayThatOpensStreamsAndNeverGreetsLosesItsLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := register(t, 100*waitOverhead)
		for range 200 {
			_, _ = r.relay.session.OpenStream(t.Context()) // it fails once the link is cut
			synctest.Wait()
		}
		must.Equal(t, "links that were cut", r.cut.Load(), 1)
		must.Equal(t, "held", r.backlog.held.Load(), 0)
	})
}

func TestRelayThatStopsReadingHoldsUpNoCloseAndLosesItsLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := register(t, 100*waitOverhead)
		var streams []*Stream
		for range 300 {
			_, server := r.connect()
			streams = append(streams, server)
		}
		r.conn.stalled.Store(true)

		var returned atomic.Int64
		for _, s := range streams {
			go func() {
				_, _ = s.Write([]byte("an answer"))
				returned.Add(1)
			}()
		}
		synctest.Wait()
		for _, s := range streams {
			go func() {
				must.Do(s.Close())
				returned.Add(1)
			}()
		}
		synctest.Wait()
		must.Equal(t, "writes and closes that returned", returned.Load(), 600)

		must.Get(r.relay.control.Write([]byte("any frame")))
		synctest.Wait()
		must.Equal(t, "links that were cut", r.cut.Load(), 1)
	})
}

func TestRelayWithManyClientsThatAreReadKeepsThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := register(t, 1<<20)
		var streams []*Stream
		for range 2000 {
			client, server := r.connect()
			must.Get(client.Write(make([]byte, 10_000)))
			must.Get(io.CopyN(io.Discard, server, 10_000))
			streams = append(streams, server)
		}
		must.Equal(t, "links and streams that were closed", r.cut.Load()+r.shed.Load(), 0)

		for _, s := range streams {
			must.Do(s.Close())
			synctest.Wait()
		}
		must.Equal(t, "held by the control stream alone", r.backlog.held.Load(), streamOverhead)
		must.Equal(t, "sheddable bytes", r.server.meter.sheddableBytes, 0)
	})
}
