package link

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// tcpPair returns both ends of a TCP connection on loopback.
func tcpPair(t *testing.T) (dialled, accepted *net.TCPConn) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near := must.Get(net.Dial("tcp", listener.Addr().String()))
	far := must.Get(listener.Accept())
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near.(*net.TCPConn), far.(*net.TCPConn)
}

// lossyConn can silently discard what is written to it, as a compromised relay could at the end of a connection.
type lossyConn struct {
	Conn
	discards  atomic.Bool
	discarded chan struct{}
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if !c.discards.CompareAndSwap(true, false) {
		return c.Conn.Write(p)
	}
	close(c.discarded)
	return len(p), nil
}

// relayedPair is both ends of a relayed link. The server's end sends back the data of each stream.
type relayedPair struct {
	agent, server *Link
	// agentConn is the agent's end of the first connection.
	agentConn *lossyConn
}

func newRelayedPair(t *testing.T) relayedPair {
	near, far := tcpPair(t)
	p := relayedPair{agentConn: &lossyConn{Conn: near, discarded: make(chan struct{})}}
	p.server = must.Get((&Backlog{Limit: 1 << 30}).Serve("a", far, true))
	p.agent = must.Get(Open(p.agentConn))
	t.Cleanup(p.server.Close)
	t.Cleanup(p.agent.Close)

	go p.server.Accept(MaxStreams, func(string) (func(*Stream), error) {
		return func(s *Stream) {
			_, _ = io.Copy(s, s)
			_ = s.CloseWrite()
		}, nil
	})
	must.Do(p.server.RequestSync())
	must.Do(p.agent.AwaitSyncRequest())
	return p
}

func (p relayedPair) move(t *testing.T) (agentErr, serverErr error) {
	near, far := tcpPair(t)
	accepted := make(chan error)
	go func() { accepted <- p.server.AcceptMove(far) }()
	agentErr = p.agent.Move(near)
	return agentErr, <-accepted
}

func TestStreamsLoseNoDataWhileTheLinkMoves(t *testing.T) {
	p := newRelayedPair(t)
	sent := make([]byte, 16<<20)
	must.Get(rand.Read(sent))
	stream := must.Get(p.agent.Dial("echo"))
	go func() {
		_, _ = stream.Write(sent)
		_ = stream.CloseWrite()
	}()

	// From here on, the windows of both directions are in use.
	received := make([]byte, 1<<20)
	must.Get(io.ReadFull(stream, received))
	rest := make(chan []byte)
	go func() { rest <- must.Get(io.ReadAll(stream)) }()
	must.Do(errors.Join(p.move(t)))

	must.Equal(t, "the data is whole", bytes.Equal(append(received, <-rest...), sent), true)
	for _, l := range []*Link{p.agent, p.server} {
		status := l.Status()
		must.Equal(t, "status", status, api.Link{Punched: true, RoundTripMs: status.RoundTripMs})
	}
	_, err := p.agentConn.Read(make([]byte, 1))
	must.Equal(t, "the old connection is closed", errors.Is(err, net.ErrClosed), true)
	must.Get(p.agent.Dial("echo"))
}

func TestLinkIsClosedIfTheOldConnectionLosesItsLastData(t *testing.T) {
	p := newRelayedPair(t)
	stream := must.Get(p.agent.Dial("echo"))
	p.agentConn.discards.Store(true)
	must.Get(stream.Write([]byte("this frame never arrives")))
	<-p.agentConn.discarded

	_, serverErr := p.move(t)
	must.Equal(t, "the server's move has failed", serverErr != nil, true)
	<-p.server.Done()
	<-p.agent.Done()
}

func TestLinkStaysOnItsOldConnectionIfTheNewOneFailsFirst(t *testing.T) {
	p := newRelayedPair(t)
	for _, move := range []func(io.ReadWriteCloser) error{p.agent.Move, p.server.AcceptMove} {
		near, far := tcpPair(t)
		must.Do(far.Close())
		must.Fail(t, move(near), "", "the peer did not")
		must.Get(p.agent.Dial("echo"))
	}
	must.Equal(t, "relayed", p.agent.Status().Relayed && p.server.Status().Relayed, true)

	must.Do(errors.Join(p.move(t)))
	agentErr, serverErr := p.move(t)
	must.Equal(t, "the agent's second move", errors.Is(agentErr, errCannotMove), true)
	must.Equal(t, "the server's second move", errors.Is(serverErr, errCannotMove), true)
	must.Get(p.agent.Dial("echo"))
}

// slowRelay returns two ends that are connected through a relay with a large buffer. It delivers 32 KiB a second from
// the first end to the second.
func slowRelay() (first, second Conn) {
	fromFirst, firstWrites := io.Pipe()
	secondReads, toSecond := io.Pipe()
	firstReads, secondWrites := io.Pipe()

	queue := make(chan []byte, 1000)
	go func() {
		defer close(queue)
		for {
			buffer := make([]byte, 32<<10)
			n, err := fromFirst.Read(buffer)
			if err != nil {
				return
			}
			queue <- buffer[:n]
		}
	}()
	go func() {
		defer toSecond.Close()
		for data := range queue {
			time.Sleep(time.Duration(len(data)) * time.Second / (32 << 10))
			_, _ = toSecond.Write(data)
		}
	}()
	return pipeEnd{firstReads, firstWrites}, pipeEnd{secondReads, secondWrites}
}

type pipeEnd struct {
	*io.PipeReader
	writer *io.PipeWriter
}

func (p pipeEnd) Write(b []byte) (int, error) { return p.writer.Write(b) }
func (p pipeEnd) CloseWrite() error           { return p.writer.Close() }
func (p pipeEnd) Close() error                { return errors.Join(p.PipeReader.Close(), p.writer.Close()) }

func TestWriteMayWaitWhileThePeerStillReadsFromASlowRelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := slowRelay()
		agent, server := newPath(near), newPath(far)
		sender := newTimeoutConn(agent, agent.writeTimeout, func() {})
		sender.readTimer.Stop() // Only this direction is tested.
		defer sender.Close()

		// This data takes a minute to arrive.
		const queued = 60 * (32 << 10)
		must.Get(sender.Write(make([]byte, queued)))
		received := make(chan int64)
		go func() { received <- must.Get(io.CopyN(io.Discard, server, queued+1)) }()

		nextNear, nextFar := net.Pipe()
		announced := must.Get(server.beginMove(nextFar))
		go func() { must.Do(announced.readAnnouncement()) }()
		must.Do(agent.switchWrites(must.Get(agent.beginMove(nextNear))))

		must.Get(sender.Write([]byte{1}))
		must.Equal(t, "bytes", <-received, queued+1)
	})
}

func TestSetPrefersADirectLinkToAnOlderRelayedLink(t *testing.T) {
	older, newer := newRelayedPair(t), newRelayedPair(t)
	var set Set
	set.Add(older.agent)
	set.Add(newer.agent)
	must.Equal(t, "relayed", set.Status().Relayed, true)

	must.Do(errors.Join(newer.move(t)))
	links, _ := set.current()
	must.Equal(t, "the first link to try", links[0], newer.agent)
	must.Equal(t, "punched", set.Status().Punched, true)
}

func TestAgentTellsADismissalFromALostConnection(t *testing.T) {
	dismissed := newRelayedPair(t)
	dismissed.server.RequestClose()
	must.Equal(t, "dismissed", errors.Is(dismissed.agent.AwaitSyncRequest(), ErrDismissed), true)

	lost := newRelayedPair(t)
	lost.server.Close()
	must.Fail(t, lost.agent.AwaitSyncRequest(), "", "the link was closed")
}
