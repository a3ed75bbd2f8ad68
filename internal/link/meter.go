package link

import (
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
)

// meter is a link's connection, and follows the frames that come over it. The nil meter counts nothing.
type meter struct {
	io.ReadWriteCloser
	name    string
	backlog *Backlog
	held    atomic.Int64

	// Only Read uses these: the header so far, and how much of the frame's data is yet to come.
	header []byte
	data   int

	mu sync.Mutex
	// streams is nil once the link has ended.
	streams map[uint32]*unread
}

// unread is what yamux holds for one stream, until it is closed here.
type unread struct {
	frames []uint32
	// read is how much of the first frame was.
	read uint32
}

// sizeOf allows for yamux's buffers, which come in powers of two.
func sizeOf(frame uint32) int64 { return frameOverhead + 1<<bits.Len32(frame-1) }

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
	if m.backlog.held.Load() > m.backlog.Limit {
		m.backlog.makeRoom()
	}
	return n, err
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
			m.add(sizeOf(length))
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

func (m *meter) consumed(id uint32, n int) {
	m.change(id, func(s *unread) {
		for s.read += uint32(n); len(s.frames) > 0 && s.read >= s.frames[0]; s.frames = s.frames[1:] { //nolint:gosec // at most one frame
			s.read -= s.frames[0]
			m.add(-sizeOf(s.frames[0]))
		}
	})
}

func (m *meter) closed(id uint32) {
	m.change(id, func(s *unread) {
		for _, frame := range s.frames {
			m.add(-sizeOf(frame))
		}
		m.add(-streamOverhead)
		delete(m.streams, id)
	})
}

// change runs f on a stream that yamux knows, and reports whether the link goes on.
func (m *meter) change(id uint32, f func(*unread)) bool {
	if m == nil {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.streams[id]; s != nil {
		f(s)
	}
	return m.streams != nil
}

func (m *meter) add(bytes int64) {
	m.held.Add(bytes)
	m.backlog.held.Add(bytes)
}

func (m *meter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streams = nil
	m.add(-m.held.Load())
}

func (m *meter) Close() error {
	m.stop()
	m.backlog.mu.Lock()
	delete(m.backlog.meters, m)
	m.backlog.mu.Unlock()
	return m.ReadWriteCloser.Close()
}
