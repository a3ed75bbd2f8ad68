package link

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/muster-k8s/muster/test/must"
)

// metered returns an agent's link, and a function that opens a stream on it and returns both ends.
func metered(t *testing.T, b *Backlog, name string) (*Link, func() (near, far *Stream)) {
	one, other := net.Pipe()
	accepted := make(chan *Stream)
	go func() {
		server := must.Get(b.Serve(name, other, false))
		server.Accept(MaxStreams, func(string) (func(*Stream), error) { return func(s *Stream) { accepted <- s }, nil })
	}()
	agent := must.Get(Open(one))
	t.Cleanup(agent.Close)
	return agent, func() (near, far *Stream) { return must.Get(agent.Dial("s")), <-accepted }
}

func TestLinkThatHoldsTheMostUnreadDataIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cut := make(chan string, 2)
		b := &Backlog{Limit: 1 << 20, OnLinkClosed: func(name string) { cut <- name }}
		hostile, openHostile := metered(t, b, "hostile")
		_, openHonest := metered(t, b, "honest")

		tiny, _ := openHostile()
		for range 15_000 {
			must.Get(tiny.Stream.Write([]byte{1}))
		}
		near, far := openHonest()
		must.Get(near.Write(make([]byte, 128<<10)))
		<-hostile.Done()
		must.Equal(t, "the link that was cut", <-cut, "hostile")

		go func() {
			must.Get(near.Write(make([]byte, 64<<10)))
			must.Do(near.CloseWrite())
		}()
		must.Equal(t, "what the other delivered", len(must.Get(io.ReadAll(far))), 192<<10)
		must.Equal(t, "links that were cut besides", len(cut), 0)
	})
}

func TestDataStopsCountingOnceItIsReadOrItsStreamOrLinkIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &Backlog{Limit: 1 << 30}
		l, open := metered(t, b, "a")
		for how, end := range map[string]func(far *Stream){
			"read":   func(far *Stream) { must.Get(io.CopyN(io.Discard, far, 100_000)) },
			"closed": func(far *Stream) { must.Do(far.Close()) },
		} {
			near, far := open()
			must.Get(near.Write(make([]byte, 100_000)))
			synctest.Wait()
			must.Equal(t, "it counts", b.held.Load() > 100_000, true)
			end(far)
			must.Equal(t, "held once it is "+how, b.held.Load(), int64(len(far.meter.streams))*streamOverhead)
		}
		near, _ := open()
		must.Get(near.Write(make([]byte, 100_000)))
		l.Close()
		synctest.Wait()
		must.Equal(t, "bytes and links at the end", [2]int{int(b.held.Load()), len(b.meters)}, [2]int{})
	})
}

func frame(kind byte, flags uint16, id uint32, data string) []byte {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16([]byte{0, kind}, flags), id)
	return append(binary.BigEndian.AppendUint32(header, uint32(len(data))), data...) //nolint:gosec // it is short
}

// count returns the usage that a meter counts for the bytes of a connection.
func count(from io.Reader) (held int64, err error) {
	m := (&Backlog{Limit: 1 << 62}).newMeter("", scriptedConn{Reader: from}, false)
	_, err = io.ReadAll(m)
	return m.held.Load(), err
}

func TestPeerThatUsesAStreamsIDAgainLosesItsLink(t *testing.T) {
	opening := frame(typeWindowUpdate, flagSYN, 1, "")
	_, err := count(bytes.NewReader(append(opening, opening...)))
	must.Equal(t, "error", err, io.ErrClosedPipe)
}

func TestStreamThatIsOpenedCountsWithoutAnyData(t *testing.T) {
	sent := append(frame(typeWindowUpdate, flagSYN, 1, ""), frame(typeWindowUpdate, flagSYN, 3, "")...)
	held, _ := count(bytes.NewReader(sent))
	must.Equal(t, "held", held, 2*streamOverhead)
}

func FuzzMeterCountsTheSameHoweverTheBytesArrive(f *testing.F) {
	const typePing = 2
	f.Add(slices.Concat(
		frame(typeData, flagSYN, 1, "abc"),
		frame(typePing, flagSYN, 1, ""),
		frame(typeData, 0, 3, "unknown"),
		frame(typeData, 0, 1, "d"),
	))
	f.Fuzz(func(t *testing.T, sent []byte) {
		whole, wholeErr := count(bytes.NewReader(sent))
		dripped, err := count(iotest.OneByteReader(bytes.NewReader(sent)))
		must.Equal(t, "held", dripped, whole)
		must.Equal(t, "error", err, wholeErr)
	})
}

func TestLongListOfFramesCountsAfterItIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &Backlog{Limit: 1 << 30}
		_, open := metered(t, b, "a")
		near, far := open()
		const frames = 10 * fewFrames
		for range frames {
			must.Get(near.Write([]byte{1}))
		}
		synctest.Wait()
		must.Get(io.CopyN(io.Discard, far, frames))
		must.Equal(t, "it counts", b.held.Load() >= frames*frameOverhead, true)
		must.Do(far.Close())
		must.Equal(t, "held once it is closed", b.held.Load(), int64(len(far.meter.streams))*streamOverhead)
	})
}
