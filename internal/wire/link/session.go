package link

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// The end that dialled sends a ping in each pingInterval, and the other end answers. Either end closes the link when it
// has received nothing for maxSilence. The difference between the two is long enough for five TCP retransmissions.
const (
	pingInterval = 8 * time.Second
	maxSilence   = 15 * time.Second
	// measureInterval is how often the serving end sends a ping. It does so only to measure the round-trip time.
	measureInterval = 10 * time.Minute
)

// A stream's receive window is how much data the peer may send before this end reads any. The window starts at
// initialWindow. yamux enlarges it, up to maxWindow, while the window limits the stream's throughput.
const (
	initialWindow = 512 << 10
	maxWindow     = 32 << 20
	// maxGrowth limits how much the windows of all the streams of one link may grow together.
	maxGrowth = 64 << 20
)

// newSession starts a yamux session on conn.
func newSession(conn *timeoutConn, dialled bool) (*yamux.Session, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.EnableKeepAlive = false // The pings that measure the round trip also keep the link alive.
	config.MeasureRTTInterval = pingIntervalOf(dialled)
	config.PingBacklog = 2
	config.ConnectionWriteTimeout = maxSilence
	config.InitialStreamWindowSize = initialWindow
	config.MaxStreamWindowSize = maxWindow
	config.MaxIncomingStreams = 1 << 31 // Link.Accept enforces the real limit.
	config.ReadBufSize = 0              // TLS already has a buffer.

	linkGrowth := new(atomic.Int64)
	newBudget := func() (yamux.MemoryManager, error) { return &windowBudget{linkGrowth: linkGrowth}, nil }

	if dialled {
		return yamux.Client(conn, config, newBudget)
	}
	return yamux.Server(conn, config, newBudget)
}

func pingIntervalOf(dialled bool) time.Duration {
	if dialled {
		return pingInterval
	}
	return measureInterval
}

// timeoutConn closes a connection when nothing has arrived for maxSilence, or when one write has taken too long. It
// uses timers because the connection under a link does not always support deadlines.
type timeoutConn struct {
	io.ReadWriteCloser
	readTimer  *time.Timer
	writeTimer *time.Timer
	// writeTimeout returns how long the next write may take.
	writeTimeout func() time.Duration
	onClose      func()
}

func newTimeoutConn(conn io.ReadWriteCloser, writeTimeout func() time.Duration, onClose func()) *timeoutConn {
	closeConn := func() { _ = conn.Close() }
	c := &timeoutConn{
		ReadWriteCloser: conn,
		readTimer:       time.AfterFunc(maxSilence, closeConn),
		writeTimer:      time.AfterFunc(maxSilence, closeConn),
		writeTimeout:    writeTimeout,
		onClose:         onClose,
	}
	c.writeTimer.Stop() // This timer runs only during a write.
	return c
}

func (c *timeoutConn) Close() error {
	c.onClose()
	return c.ReadWriteCloser.Close()
}

func (c *timeoutConn) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	c.readTimer.Reset(maxSilence)
	if err != nil {
		c.readTimer.Stop()
	}
	return n, err
}

func (c *timeoutConn) Write(p []byte) (int, error) {
	c.writeTimer.Reset(c.writeTimeout())
	defer c.writeTimer.Stop()
	return c.ReadWriteCloser.Write(p)
}

// yamux requires a [net.Conn], but it works without the methods below.

func (c *timeoutConn) LocalAddr() net.Addr              { return nil }
func (c *timeoutConn) RemoteAddr() net.Addr             { return nil }
func (c *timeoutConn) SetDeadline(time.Time) error      { return nil }
func (c *timeoutConn) SetReadDeadline(time.Time) error  { return nil }
func (c *timeoutConn) SetWriteDeadline(time.Time) error { return nil }

// windowBudget is the [yamux.MemoryManager] of one stream. It counts the growth of the stream's window against the
// limit for the whole link.
type windowBudget struct {
	// linkGrowth is shared by all the streams of the link.
	linkGrowth   *atomic.Int64
	streamGrowth atomic.Int64
}

// initialWindowPriority is the priority with which yamux reserves the initial window of a stream.
const initialWindowPriority = 255

var errGrowthLimit = errors.New("the link's windows are at their limit")

// ReserveMemory is called before yamux creates or enlarges the window. After an error, the window keeps its size.
func (w *windowBudget) ReserveMemory(size int, priority uint8) error {
	if priority == initialWindowPriority {
		return nil
	}

	if w.linkGrowth.Add(int64(size)) > maxGrowth {
		w.linkGrowth.Add(-int64(size))
		return errGrowthLimit
	}
	w.streamGrowth.Add(int64(size))
	return nil
}

// ReleaseMemory does nothing, because yamux never shrinks a window.
func (w *windowBudget) ReleaseMemory(int) {}

// Done is called when the stream has ended. It is safe to call more than once.
func (w *windowBudget) Done() { w.linkGrowth.Add(-w.streamGrowth.Swap(0)) }
