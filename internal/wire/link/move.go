package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// moveReady is the byte with which the serving end says that it has the new connection.
const moveReady = 'm'

// Move moves a link from [Open] to a direct connection, on which the peer calls [Link.AcceptMove]. Open streams
// continue, and lose no data. The caller must have authenticated the peer on next.
//
// Move takes ownership of next, and returns when the old connection is closed. If the peer is not ready, the link stays
// on the old connection. A later failure closes the link.
func (l *Link) Move(next io.ReadWriteCloser) error {
	m, err := l.path.beginMove(next)
	if err != nil {
		return errors.Join(err, next.Close())
	}

	if err := m.awaitReady(); err != nil {
		m.announce(0, err)
		l.path.abandonMove(m)
		return fmt.Errorf("the peer did not accept the move: %w", err)
	}

	if err := l.path.switchWrites(m); err != nil {
		m.announce(0, err)
		l.Close()
		return err
	}
	if err := m.readAnnouncement(); err != nil {
		l.Close()
		return err
	}
	return l.finishMove(m)
}

// AcceptMove is the counterpart of [Link.Move], for a link from [Serve]. It changes nothing until the peer has changed
// over, so a new connection that fails before then leaves the link as it was.
func (l *Link) AcceptMove(next io.ReadWriteCloser) error {
	m, err := l.path.beginMove(next)
	if err != nil {
		return errors.Join(err, next.Close())
	}

	_, _ = next.Write([]byte{moveReady}) // If this write fails, the read that follows fails too.
	if err := m.readAnnouncement(); err != nil {
		l.path.abandonMove(m)
		return fmt.Errorf("the peer did not move: %w", err)
	}

	if err := l.path.switchWrites(m); err != nil {
		l.Close()
		return err
	}
	return l.finishMove(m)
}

// finishMove waits for the data that is still on its way over the old connection.
func (l *Link) finishMove(m *move) error {
	select {
	case <-m.drained:
	case <-l.Done():
		return errors.New("the link was closed during the move")
	}

	l.punched.Store(true)
	l.path.completeMove(m)
	go l.measureNewPath()
	return nil
}

// pathRoundTrip is one measurement of the round-trip time, made just after a move.
type pathRoundTrip struct {
	value time.Duration
	// until is when yamux's own value can be used again. That value is an average, which at first includes the relay.
	until time.Time
}

// pingsToConverge is the number of measurements after which yamux's average no longer shows the old path. Each
// measurement halves the weight of the earlier ones.
const pingsToConverge = 10

func (l *Link) measureNewPath() {
	if value, err := l.session.Ping(); err == nil {
		l.afterMove.Store(&pathRoundTrip{value: value, until: time.Now().Add(pingsToConverge * l.pingInterval)})
	}
}

func (l *Link) roundTrip() time.Duration {
	if measured := l.afterMove.Load(); measured != nil && time.Now().Before(measured.until) {
		return measured.value
	}
	return l.session.RTT()
}

// switchWrites ends this end's data on the old connection, and sends all further data on the new connection.
func (p *path) switchWrites(m *move) error {
	p.writing.Lock()
	defer p.writing.Unlock()

	p.writer = m.next
	p.drainedBy.Store(new(time.Now().Add(drainAllowance)))
	if err := binary.Write(m.next, binary.BigEndian, p.sent); err != nil {
		return err
	}
	return m.old.CloseWrite()
}

func (m *move) awaitReady() error {
	answer := make([]byte, 1)
	if err := m.readFromNext(answer); err != nil {
		return err
	}
	if answer[0] != moveReady {
		return fmt.Errorf("it sent the unknown byte %#x", answer[0])
	}
	return nil
}

// readAnnouncement reads how many bytes the peer has sent on the old connection, and passes the number to the reader.
func (m *move) readAnnouncement() error {
	var number [8]byte
	err := m.readFromNext(number[:])
	m.announce(binary.BigEndian.Uint64(number[:]), err)
	return err
}

func (m *move) announce(peerSent uint64, err error) {
	m.peerSent, m.err = peerSent, err
	close(m.announced)
}

// readFromNext fills the buffer from the new connection, which it closes if that takes too long.
func (m *move) readFromNext(buffer []byte) error {
	timeout := time.AfterFunc(maxSilence, func() { _ = m.next.Close() })
	defer timeout.Stop()
	_, err := io.ReadFull(m.next, buffer)
	return err
}
