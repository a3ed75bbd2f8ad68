package link

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	headerSize = 2
	maxChunk   = 32 << 10
)

// Stream is one connection over a link. Each has its own window, so one that
// stalls holds up no other.
//
// yamux has one signal for "I have no more to say" and for "I am gone". So
// data goes in chunks, each after its length; an empty one says the first, and
// the end of the yamux stream the second.
type Stream struct {
	*yamux.Stream

	// The reading side, which resumes after a deadline.
	header    [headerSize]byte
	have      int
	remaining int
	ended     bool

	writing sync.Mutex
	buffer  []byte
	done    atomic.Bool // whether the empty chunk was written

	close  func()
	closed atomic.Bool
}

func newStream(raw *yamux.Stream, closed func()) *Stream {
	s := &Stream{Stream: raw}
	s.close = sync.OnceFunc(func() {
		s.closed.Store(true)
		_ = raw.SetDeadline(time.Now()) // or a Read would go on waiting
		_ = raw.Close()
		closed()
	})
	return s
}

// Read returns io.EOF only if the peer closed its side in good order.
func (s *Stream) Read(p []byte) (int, error) {
	for !s.ended && s.remaining == 0 {
		n, err := s.Stream.Read(s.header[s.have:])
		if s.have += n; err != nil {
			return 0, cutShort(err)
		}
		if s.have == headerSize {
			s.have, s.remaining = 0, int(binary.BigEndian.Uint16(s.header[:]))
			s.ended = s.remaining == 0
		}
	}
	if s.ended {
		return 0, io.EOF
	}
	n, err := s.Stream.Read(p[:min(len(p), s.remaining)])
	s.remaining -= n
	return n, cutShort(err)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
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
	s.writing.Lock()
	defer s.writing.Unlock()
	s.buffer = append(binary.BigEndian.AppendUint16(s.buffer[:0], uint16(len(chunk))), chunk...) //nolint:gosec // at most maxChunk
	_, err := s.Stream.Write(s.buffer)
	if err != nil {
		s.buffer = nil // yamux may still be reading it
	}
	return err
}

// Close ends the stream both ways.
func (s *Stream) Close() error {
	s.close()
	return nil
}

// Closed reports whether Close was called.
func (s *Stream) Closed() bool { return s.closed.Load() }

// Conn is what [Splice] joins: a TCP, Unix or TLS connection, or a [Stream].
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Splice copies both ways, passing each half-close on, until both ways have
// ended or either has failed. Then it closes both.
func Splice(a, b Conn) {
	ended := make(chan error, 4)
	pump := func(dst, src Conn) {
		_, err := io.Copy(dst, src)
		if err == nil {
			err = dst.CloseWrite()
		}
		ended <- err
		// A peer that has finished sending may still go away for good.
		if stream, ok := src.(*Stream); ok && err == nil {
			if _, _ = stream.Stream.Read(stream.header[:]); !stream.done.Load() {
				ended <- net.ErrClosed
			}
		}
	}
	go pump(a, b)
	go pump(b, a)
	if <-ended == nil {
		<-ended
	}
	_, _ = a.Close(), b.Close()
}
