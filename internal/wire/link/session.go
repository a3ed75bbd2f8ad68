package link

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// The end that dialled pings, and either takes the other for dead after a silence.
	// The difference outlasts five of TCP's retransmissions.
	pingEvery  = 8 * time.Second
	maxSilence = 15 * time.Second
	// measureEvery is how often the other end pings, only to know the round trip.
	measureEvery = 10 * time.Minute

	// A stream's window starts small, and grows while it holds the stream
	// back. All the streams of a link together grow by at most maxGrowth.
	firstWindow, maxWindow, maxGrowth = 512 << 10, 32 << 20, 64 << 20
)

// newSession calls ended when the session closes the connection.
func newSession(conn io.ReadWriteCloser, dialled bool, ended func()) (*yamux.Session, error) {
	config, side := yamux.DefaultConfig(), yamux.Server
	if config.MeasureRTTInterval = measureEvery; dialled {
		config.MeasureRTTInterval, side = pingEvery, yamux.Client
	}
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.LogOutput = false, maxSilence, io.Discard
	config.MaxStreamWindowSize, config.MaxIncomingStreams = maxWindow, 1<<31 // Accept has the limit
	config.InitialStreamWindowSize = firstWindow
	config.ReadBufSize, config.PingBacklog = 0, 2 // TLS has a buffer already
	w := &watched{ReadWriteCloser: conn, ended: ended}
	w.silence = time.AfterFunc(maxSilence, func() { _ = conn.Close() })
	w.stuck = time.AfterFunc(maxSilence, func() { _ = conn.Close() })
	w.stuck.Stop()
	growth := new(atomic.Int64)
	return side(w, config, func() (yamux.MemoryManager, error) { return &window{link: growth}, nil })
}

// watched is a connection that is closed when nothing has come, or a write has not gone, for maxSilence.
type watched struct {
	io.ReadWriteCloser
	silence, stuck *time.Timer
	ended          func()
}

func (w *watched) Close() error {
	w.ended()
	return w.ReadWriteCloser.Close()
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.ReadWriteCloser.Read(p)
	if w.silence.Reset(maxSilence); err != nil {
		w.silence.Stop()
	}
	return n, err
}

func (w *watched) Write(p []byte) (int, error) {
	w.stuck.Reset(maxSilence)
	defer w.stuck.Stop()
	return w.ReadWriteCloser.Write(p)
}

// yamux wants a [net.Conn], and needs none of the rest of that.

func (w *watched) LocalAddr() net.Addr              { return nil }
func (w *watched) RemoteAddr() net.Addr             { return nil }
func (w *watched) SetDeadline(time.Time) error      { return nil }
func (w *watched) SetReadDeadline(time.Time) error  { return nil }
func (w *watched) SetWriteDeadline(time.Time) error { return nil }

// window counts one stream's growth against its link's.
type window struct {
	link *atomic.Int64
	own  atomic.Int64
}

var errGrown = errors.New("the link's windows are at their limit")

func (w *window) ReserveMemory(size int, priority uint8) error {
	const first = 255 // that of a stream's first window
	if priority == first {
		return nil
	} else if w.link.Add(int64(size)) > maxGrowth {
		w.link.Add(-int64(size))
		return errGrown
	}
	w.own.Add(int64(size))
	return nil
}

func (w *window) ReleaseMemory(int) {} // yamux shrinks no window

func (w *window) Done() { w.link.Add(-w.own.Swap(0)) }
