package link

import (
	"container/list"
	"encoding/binary"
	"io"
	"sync"
	"sync/atomic"
)

// These are the parts of yamux's framing that a meter needs. A frame's header has one byte for the version, one for the
// type, two for the flags, four for the stream's ID and four for the length. Only a data frame has a body.
const (
	frameHeaderSize = 12

	typeData         = 0
	typeWindowUpdate = 1

	// flagSYN marks the data frame or the window update that opens a stream.
	flagSYN = 1
)

// meter estimates the memory that one link uses for data that has arrived and has not been read.
//
// yamux does not report that memory. So the meter wraps the link's connection, and parses the header of each frame on
// its way to yamux. A data frame adds to the usage of its stream. The [Stream] tells the meter when data is read and
// when the stream is closed, which reduces the usage again. Every change is also added to the total of the [Backlog].
//
// A link without a backlog has a nil meter. The methods that links and streams call do nothing on a nil meter.
//
// The backlog's lock may be held while a meter's lock is taken, but never the other way round.
type meter struct {
	io.ReadWriteCloser
	name    string
	backlog *Backlog
	// toRelay is set for a link from [Backlog.Register].
	toRelay bool
	// held is the link's total usage in bytes. It changes only under mu, and the backlog reads it without mu.
	held atomic.Int64

	// Only Read uses the next two fields.

	// header is the part of the next frame's header that has arrived.
	header []byte
	// bodyRemaining is how much of the current frame's body has not arrived yet.
	bodyRemaining int

	// mu guards the fields below.
	mu sync.Mutex
	// streams holds the usage of each stream by its ID. It is nil after the link has ended.
	streams map[uint32]*streamUsage
	// sheddable lists the open streams of a link to a relay that hold data. The stream that has gone unread for longest
	// is first. sheddableBytes is the memory that the data of those streams takes.
	sheddable      list.List
	sheddableBytes int64
}

// Read counts the frames that it reads, and then enforces the backlog's limit.
func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadWriteCloser.Read(p)
	if !m.scan(p[:n]) {
		return 0, io.ErrClosedPipe
	}

	if m.toRelay {
		m.shed()
	}
	m.backlog.enforceLimit()
	return n, err
}

// scan finds the frame headers in the bytes of one read, which may begin and end anywhere in a frame. It reports
// whether the link may continue.
func (m *meter) scan(received []byte) bool {
	for len(received) > 0 {
		bodyBytes := min(m.bodyRemaining, len(received))
		m.bodyRemaining -= bodyBytes
		received = received[bodyBytes:]

		headerBytes := min(frameHeaderSize-len(m.header), len(received))
		m.header = append(m.header, received[:headerBytes]...)
		received = received[headerBytes:]

		if len(m.header) == frameHeaderSize && !m.countFrame() {
			return false
		}
	}
	return true
}

// countFrame counts the frame whose header is complete, and reports whether the link may continue. The whole body
// counts at once, before it has arrived.
func (m *meter) countFrame() bool {
	frameType := m.header[1]
	flags := binary.BigEndian.Uint16(m.header[2:])
	id := binary.BigEndian.Uint32(m.header[4:])
	length := binary.BigEndian.Uint32(m.header[8:])
	m.header = m.header[:0]

	if frameType != typeData && frameType != typeWindowUpdate {
		return true // Frames of other types, such as pings, belong to no stream.
	}
	if frameType == typeData {
		m.bodyRemaining = int(length)
	}

	if flags&flagSYN != 0 && !m.opened(id) {
		return false
	}
	return m.update(id, func(u *streamUsage) {
		if m.bodyRemaining > 0 {
			u.addFrame(length)
		}
	})
}

// shed closes the streams of a link to a relay, until the open streams hold at most half of the limit.
func (m *meter) shed() {
	for s := m.nextToShed(); s != nil; s = m.nextToShed() {
		s.close() // This removes the stream from the list, and does not wait for the relay.
		m.backlog.OnStreamClosed(m.name)
	}
}

// nextToShed returns the stream that has gone unread for longest, or nil if no stream has to be closed.
func (m *meter) nextToShed() *Stream {
	m.mu.Lock()
	defer m.mu.Unlock()

	if m.streams == nil || m.sheddableBytes <= m.backlog.Limit/2 {
		return nil
	}
	return m.sheddable.Front().Value.(*streamUsage).stream
}

// isToRelay reports whether the link came from [Backlog.Register].
func (m *meter) isToRelay() bool { return m != nil && m.toRelay }

// opened starts to count a stream. It returns false if the link has ended or the ID is still in use. A peer must not
// open two streams with one ID, because closing one of them would stop the counting of both.
func (m *meter) opened(id uint32) bool {
	if m == nil {
		return true
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams == nil || m.streams[id] != nil {
		return false
	}
	m.streams[id] = new(streamUsage)
	m.add(streamOverhead)
	return true
}

// accepted records that a relay has opened a stream. The stream counts as waiting for the relay until
// [meter.answered], because the relay has yet to send the greeting and to read the answer.
func (m *meter) accepted(stream *Stream) {
	if !m.isToRelay() {
		return
	}
	m.update(stream.StreamID(), func(u *streamUsage) {
		u.stream = stream
		u.waiters++
	})
}

// answered ends the wait that [meter.accepted] began. If the stream is being closed, it still counts as waiting.
func (m *meter) answered(stream *Stream) {
	if !m.isToRelay() {
		return
	}
	m.update(stream.StreamID(), func(u *streamUsage) {
		if u.stream == stream {
			u.waiters--
		}
	})
}

// consumed records that n bytes of a stream were read.
func (m *meter) consumed(id uint32, n int) {
	m.update(id, func(u *streamUsage) {
		u.consume(n)
		if u.element != nil && n > 0 {
			m.sheddable.MoveToBack(u.element)
		}
	})
}

// closing records that a stream of a link to a relay is being closed in the background. The stream counts as waiting
// for the relay until [meter.closed], and it can no longer be shed.
func (m *meter) closing(id uint32) {
	m.update(id, func(u *streamUsage) {
		u.stream = nil
		u.waiters = 1
	})
}

// closed stops counting a stream.
func (m *meter) closed(id uint32) {
	m.update(id, func(u *streamUsage) {
		// update subtracts what is cleared here, and needs the element to remove the stream from the list. Even an
		// empty usage counts as streamOverhead, so that amount is subtracted separately.
		*u = streamUsage{element: u.element}
		m.add(-streamOverhead)
		delete(m.streams, id)
	})
}

// update applies change to the usage of a stream, and then corrects the totals and the list of sheddable streams. It
// ignores a stream that is not counted, because yamux discards the frames of such a stream. It returns false if the
// link has ended.
func (m *meter) update(id uint32, change func(*streamUsage)) bool {
	if m == nil {
		return true
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	u := m.streams[id]
	if u == nil {
		return m.streams != nil
	}

	before := u.totalBytes()
	if u.element != nil {
		m.sheddableBytes -= u.dataBytes()
	}
	change(u)
	m.add(u.totalBytes() - before)

	if u.stream != nil && u.dataBytes() > 0 {
		m.sheddableBytes += u.dataBytes()
		if u.element == nil {
			u.element = m.sheddable.PushBack(u)
		}
	} else if u.element != nil {
		m.sheddable.Remove(u.element)
		u.element = nil
	}
	return true
}

// add changes the totals of the link and of its backlog. The caller holds m.mu.
func (m *meter) add(bytes int64) {
	m.held.Add(bytes)
	m.backlog.held.Add(bytes)
}

// stop subtracts the link's usage from the backlog, and ends all counting.
func (m *meter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()

	m.streams = nil
	m.sheddable.Init()
	m.add(-m.held.Load())
}

// Close removes the link from its backlog, and closes the connection.
func (m *meter) Close() error {
	m.stop()
	m.backlog.remove(m)
	return m.ReadWriteCloser.Close()
}
