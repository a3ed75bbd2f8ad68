package link

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	headerSize = 2
	// A chunk, with its length and yamux's header, fills four TLS records.
	maxChunk = 64<<10 - headerSize - 12
	// smallChunk is the most that is written without a buffer for a whole chunk.
	// A write holds its buffer for as long as the peer does not read.
	smallChunk = 8 << 10
)

// Stream is one connection over a link. Each has its own window, so one that
// stalls holds up no other.
//
// yamux has one signal for "I have no more to say" and for "I am gone". So
// data goes in chunks, each after its length; an empty one says the first, and
// the end of the yamux stream the second.
type Stream struct {
	*yamux.Stream
	meter *meter

	// The reading side, which resumes after a deadline.
	header    [headerSize]byte
	have      int
	remaining int
	ended     bool

	writing sync.Mutex
	done    atomic.Bool // whether the empty chunk was written

	// life ends when the stream is closed here, or its link ends.
	life  context.Context
	close func()
}

func (l *Link) newStream(raw *yamux.Stream, closed func()) *Stream {
	life, end := context.WithCancel(l.life)
	finish := func() {
		_ = raw.Close() // this waits until the link can send
		l.meter.closed(raw.StreamID())
		closed()
	}
	return &Stream{Stream: raw, meter: l.meter, life: life, close: sync.OnceFunc(func() {
		end()
		if !l.meter.isToRelay() {
			finish()
			return
		}
		// A server closes a relayed connection to free its memory, so the relay must not be able
		// to hold up whoever uses the stream. What is left of the stream counts against the relay.
		_ = raw.SetDeadline(time.Unix(1, 0))
		l.meter.closing(raw.StreamID())
		go finish()
	})}
}

// Context ends when the stream is closed here, or its link ends.
func (s *Stream) Context() context.Context { return s.life }

// Read returns io.EOF only if the peer closed its side in good order.
func (s *Stream) Read(p []byte) (int, error) {
	for !s.ended && s.remaining == 0 {
		n, err := s.readRaw(s.header[s.have:])
		if s.have += n; err != nil {
			return 0, translate(err)
		}
		if s.have == headerSize {
			s.have, s.remaining = 0, int(binary.BigEndian.Uint16(s.header[:]))
			s.ended = s.remaining == 0
		}
	}
	if s.ended {
		return 0, io.EOF
	}
	n, err := s.readRaw(p[:min(len(p), s.remaining)])
	s.remaining -= n
	return n, translate(err)
}

func (s *Stream) readRaw(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	s.meter.consumed(s.StreamID(), n)
	return n, err
}

func translate(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, yamux.ErrStreamReset):
		return io.ErrUnexpectedEOF
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded // TLS gives up for good on any other timeout
	}
	return err
}

func (s *Stream) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		chunk := p[written:min(written+maxChunk, len(p))]
		if err = s.writeChunk(chunk); err == nil {
			written += len(chunk)
		}
	}
	return written, err
}

// CloseWrite tells the peer that nothing more will come. Reading goes on.
func (s *Stream) CloseWrite() error {
	s.done.Store(true)
	return s.writeChunk(nil)
}

func (s *Stream) writeChunk(chunk []byte) error {
	if len(chunk) <= smallChunk {
		return s.writeFramed(append(make([]byte, headerSize, headerSize+len(chunk)), chunk...))
	}
	buffer := buffers.Get().(*chunkBuffer)
	defer buffers.Put(buffer)
	return s.writeFramed(append(buffer[:headerSize], chunk...))
}

// writeFramed sends a chunk that has room for its length before it.
func (s *Stream) writeFramed(framed []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	binary.BigEndian.PutUint16(framed, uint16(len(framed)-headerSize)) //nolint:gosec // at most maxChunk
	_, err := s.Stream.Write(framed)
	return err
}

type chunkBuffer [headerSize + maxChunk]byte

var buffers = sync.Pool{New: func() any { return new(chunkBuffer) }}

// Close ends the stream both ways.
func (s *Stream) Close() error {
	s.close()
	return nil
}

// Closed reports whether the stream was closed here, or its link has ended.
func (s *Stream) Closed() bool { return s.life.Err() != nil }
