package link

import (
	"container/list"
	"encoding/binary"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
)

// The parts of yamux's framing that a meter needs. A header is the version, the
// type, 2 bytes of flags, 4 of the stream's ID and 4 of length.
const (
	frameHeader                = 12
	typeData, typeWindowUpdate = 0, 1
	flagSYN                    = 1
	// frameOverhead is what yamux and a meter keep of a frame besides its data.
	frameOverhead = 64
	// streamOverhead is what a meter keeps of a stream. One that yamux turns away
	// is never closed here, and counts for as long as its link.
	streamOverhead = 128
	// waitOverhead is the goroutine and the buffers of a stream that waits for a relay.
	waitOverhead = 16 << 10
	// fewFrames is the longest list of frames that is small enough to ignore once it is empty.
	fewFrames = 128
)

// meter is a link's connection, and follows the frames that come over it. The nil meter counts nothing.
type meter struct {
	io.ReadWriteCloser
	name    string
	backlog *Backlog
	// toRelay is set for a link from [Backlog.Register].
	toRelay bool
	held    atomic.Int64

	// Only Read uses these: the header so far, and how much of the frame's data is yet to come.
	header []byte
	data   int

	mu sync.Mutex
	// streams is nil once the link has ended.
	streams map[uint32]*unread
	// sheddable lists the open streams of a relay that hold data. The one that has
	// gone unread for longest is first. sheddableBytes is what they hold together.
	sheddable      list.List
	sheddableBytes int64
}

// unread is what yamux holds for one stream, until it is closed here.
type unread struct {
	frames []uint32
	// read is how much of the first frame has been read.
	read uint32
	// buffers is the size of the frames' buffers, and mostFrames the longest that their list has been.
	buffers    int64
	mostFrames int

	// The other fields are for a relay's streams. stream is set from when it is accepted until it is closed.
	stream *Stream
	// waits counts the goroutines that wait for the relay on the stream's behalf.
	waits int
	// place is the stream's element in [meter.sheddable], or nil.
	place *list.Element
}

// dataBytes is the memory that the peer's frames take. yamux never shrinks
// its list of frames, so a list that was long counts after it has been read.
func (s *unread) dataBytes() int64 {
	if s.mostFrames > fewFrames {
		return s.buffers + frameOverhead*int64(s.mostFrames)
	}
	return s.buffers + frameOverhead*int64(len(s.frames))
}

func (s *unread) bytes() int64 { return streamOverhead + waitOverhead*int64(s.waits) + s.dataBytes() }

// sizeOf allows for yamux's buffers, which come in powers of two.
func sizeOf(frame uint32) int64 { return 1 << bits.Len32(frame-1) }

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadWriteCloser.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		data := min(m.data, len(rest))
		header := min(frameHeader-len(m.header), len(rest)-data)
		m.data, m.header, rest = m.data-data, append(m.header, rest[data:data+header]...), rest[data+header:]
		if len(m.header) == frameHeader && !m.count() {
			return 0, io.ErrClosedPipe
		}
	}
	if m.toRelay {
		m.shed()
	}
	m.backlog.makeRoom()
	return n, err
}

// shed closes a relay's streams until the open ones hold at most half of the limit.
func (m *meter) shed() {
	for s := m.nextToShed(); s != nil; s = m.nextToShed() {
		s.close() // this takes it off the list, and does not wait for the relay
		m.backlog.Shed(m.name)
	}
}

func (m *meter) nextToShed() *Stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams == nil || m.sheddableBytes <= m.backlog.Limit/2 {
		return nil
	}
	return m.sheddable.Front().Value.(*unread).stream
}

// count takes in a whole header, and reports whether the link goes on.
func (m *meter) count() bool {
	kind, flags := m.header[1], binary.BigEndian.Uint16(m.header[2:])
	id, length := binary.BigEndian.Uint32(m.header[4:]), binary.BigEndian.Uint32(m.header[8:])
	if m.header = m.header[:0]; kind == typeData {
		m.data = int(length)
	} else if kind != typeWindowUpdate {
		return true
	}
	if flags&flagSYN != 0 && !m.opened(id) {
		return false
	}
	return m.change(id, func(s *unread) {
		if m.data > 0 {
			s.frames = append(s.frames, length)
			s.buffers += sizeOf(length)
			s.mostFrames = max(s.mostFrames, len(s.frames))
		}
	})
}

// opened reports whether the stream is new. With an ID that is still in use, one stream could hide behind another.
func (m *meter) opened(id uint32) bool {
	if m == nil {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams == nil || m.streams[id] != nil {
		return false
	}
	m.streams[id] = new(unread)
	m.add(streamOverhead)
	return true
}

// isToRelay reports whether the link is one from [Backlog.Register].
func (m *meter) isToRelay() bool { return m != nil && m.toRelay }

// accepted starts a relay's stream, which waits for the relay until [meter.answered].
func (m *meter) accepted(stream *Stream) {
	if m.isToRelay() {
		m.change(stream.StreamID(), func(s *unread) {
			s.stream = stream
			s.waits++
		})
	}
}

// answered ends the wait of a stream that has been handed over. A stream that is closing still counts.
func (m *meter) answered(stream *Stream) {
	if m.isToRelay() {
		m.change(stream.StreamID(), func(s *unread) {
			if s.stream == stream {
				s.waits--
			}
		})
	}
}

// closing marks a relay's stream as waiting for the relay until [meter.closed].
func (m *meter) closing(id uint32) {
	m.change(id, func(s *unread) {
		s.stream = nil
		s.waits = 1
	})
}

func (m *meter) consumed(id uint32, n int) {
	m.change(id, func(s *unread) {
		s.read += uint32(n) //nolint:gosec // at most one frame
		for len(s.frames) > 0 && s.read >= s.frames[0] {
			s.read -= s.frames[0]
			s.buffers -= sizeOf(s.frames[0])
			s.frames = s.frames[1:]
		}
		if s.place != nil && n > 0 {
			m.sheddable.MoveToBack(s.place)
		}
	})
}

func (m *meter) closed(id uint32) {
	m.change(id, func(s *unread) {
		*s = unread{place: s.place}
		m.add(-streamOverhead)
		delete(m.streams, id)
	})
}

// change runs f on a stream that yamux knows, and counts the difference. It reports whether the link goes on.
func (m *meter) change(id uint32, f func(*unread)) bool {
	if m == nil {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil {
		return m.streams != nil
	}

	before := s.bytes()
	if s.place != nil {
		m.sheddableBytes -= s.dataBytes()
	}
	f(s)
	m.add(s.bytes() - before)

	if s.stream != nil && s.dataBytes() > 0 {
		m.sheddableBytes += s.dataBytes()
		if s.place == nil {
			s.place = m.sheddable.PushBack(s)
		}
	} else if s.place != nil {
		m.sheddable.Remove(s.place)
		s.place = nil
	}
	return true
}

func (m *meter) add(bytes int64) {
	m.held.Add(bytes)
	m.backlog.held.Add(bytes)
}

func (m *meter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streams = nil
	m.sheddable.Init()
	m.add(-m.held.Load())
}

func (m *meter) Close() error {
	m.stop()
	m.backlog.mu.Lock()
	delete(m.backlog.meters, m)
	m.backlog.mu.Unlock()
	return m.ReadWriteCloser.Close()
}
