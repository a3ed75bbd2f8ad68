package link

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// drainAllowance is how long after the start of a move the peer may still be reading from the old connection. A slow
// relay can have megabytes waiting, and the peer reads nothing from the new connection until those have arrived.
const drainAllowance = 5 * time.Minute

// path is the connection under a link. It can be replaced once while the link runs, and the layers above do not notice.
//
// Each direction changes over by itself. The writer sends the number of bytes that it has written so far on the new
// connection, half-closes the old connection, and continues on the new connection. The reader reads the old connection
// to its end, and continues on the new connection only if it has received exactly that number of bytes. The number is
// needed because crypto/tls also reports a normal end if a relay cuts the connection between two records.
type path struct {
	// Only Read uses the next two fields.
	reader   io.Reader
	received uint64

	// writing guards the next two fields, and is held during each write.
	writing sync.Mutex
	writer  io.Writer
	sent    uint64
	// drainedBy is nil until this end's writes have changed over.
	drainedBy atomic.Pointer[time.Time]

	// mu guards the fields below. It is never held during a read or a write.
	mu sync.Mutex
	// conn is the old connection during a move.
	conn io.ReadWriteCloser
	// move is nil unless a move is in progress.
	move   *move
	moved  bool
	closed bool
}

// move is one attempt to replace the connection of a [path].
type move struct {
	old  Conn
	next io.ReadWriteCloser

	// announced is closed when the attempt to read peerSent has ended. If that attempt has failed, err is set.
	announced chan struct{}
	peerSent  uint64
	err       error
	// drained is closed when the reader has changed over.
	drained chan struct{}
}

var (
	errCannotMove = errors.New("the link is closed, is being moved, or has been moved already")
	errDataLost   = errors.New("the old connection did not deliver all of its data")
)

func newPath(conn io.ReadWriteCloser) *path { return &path{reader: conn, writer: conn, conn: conn} }

func (p *path) Read(b []byte) (int, error) {
	n, err := p.reader.Read(b)
	p.received += uint64(n) //nolint:gosec // n is not negative
	if errors.Is(err, io.EOF) {
		err = p.switchReads()
	}
	return n, err
}

// switchReads is called at the end of a connection's data. It returns nil if the data continues on a new connection.
func (p *path) switchReads() error {
	p.mu.Lock()
	m := p.move
	p.mu.Unlock()
	if m == nil || isClosed(m.drained) {
		return io.EOF
	}

	<-m.announced
	if m.err != nil || m.peerSent != p.received {
		return errDataLost
	}
	p.reader = m.next
	close(m.drained)
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *path) Write(b []byte) (int, error) {
	p.writing.Lock()
	defer p.writing.Unlock()

	n, err := p.writer.Write(b)
	p.sent += uint64(n) //nolint:gosec // n is not negative
	return n, err
}

// writeTimeout returns how long the next write may wait for the peer to read. A peer that has died is noticed in any
// case, because nothing arrives from it.
func (p *path) writeTimeout() time.Duration {
	if drainedBy := p.drainedBy.Load(); drainedBy != nil {
		return max(time.Until(*drainedBy), maxSilence)
	}
	return maxSilence
}

// Close closes the connection, and during a move also the new connection.
func (p *path) Close() error {
	p.mu.Lock()
	conn, m := p.conn, p.move
	p.closed = true
	p.mu.Unlock()

	if m != nil {
		_ = m.next.Close()
	}
	return conn.Close()
}

// beginMove makes the reader expect a move to next.
func (p *path) beginMove(next io.ReadWriteCloser) (*move, error) {
	p.mu.Lock()
	defer p.mu.Unlock()

	old, canHalfClose := p.conn.(Conn)
	if !canHalfClose || p.move != nil || p.moved || p.closed {
		return nil, errCannotMove
	}
	p.move = &move{old: old, next: next, announced: make(chan struct{}), drained: make(chan struct{})}
	return p.move, nil
}

// abandonMove closes the new connection. The old connection continues to work if neither end has changed over.
func (p *path) abandonMove(m *move) {
	p.mu.Lock()
	p.move = nil
	p.mu.Unlock()
	_ = m.next.Close()
}

// completeMove closes the old connection, after both directions have changed over.
func (p *path) completeMove(m *move) {
	p.mu.Lock()
	p.conn, p.move, p.moved = m.next, nil, true
	p.mu.Unlock()
	_ = m.old.Close()
}
