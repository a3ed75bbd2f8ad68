package link

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// lastWords is how long one direction may go on after the other has failed. A
// service often answers, and closes, before it has read the whole request.
const lastWords = 250 * time.Millisecond

// Conn is what [Splice] joins: a TCP, Unix or TLS connection, or a [Stream].
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Splice copies both ways, passing each half-close on, until both ways have
// ended, and then closes both. If one fails, or a stream is closed from
// outside, it resets them, so that a cut transfer does not look complete.
func Splice(a, b Conn) {
	ended := make(chan error, 4)
	cut, cutNow := context.WithCancel(context.Background())
	defer cutNow()
	for _, c := range []Conn{a, b} {
		if stream, ok := c.(*Stream); ok {
			defer context.AfterFunc(stream.life, cutNow)()
		}
	}
	go pump(a, b, ended)
	go pump(b, a, ended)

	failed := false
	for range 2 {
		select {
		case err := <-ended:
			if err != nil && !failed {
				failed = true
				time.AfterFunc(lastWords, cutNow)
			}
		case <-cut.Done():
			failed = true
		}
	}
	for _, c := range []Conn{a, b} {
		if failed {
			reset(c)
		}
		_ = c.Close()
	}
}

func pump(dst, src Conn, ended chan<- error) {
	err := carry(dst, src)
	if err == nil {
		err = dst.CloseWrite()
	}
	ended <- err
	// A peer that has finished sending may still go away for good.
	if stream, ok := src.(*Stream); ok && err == nil {
		if _, _ = stream.readRaw(stream.header[:]); !stream.done.Load() {
			ended <- net.ErrClosed
		}
	}
}

// carry copies with a small buffer, as most connections are idle, and with a whole chunk's once that is filled.
func carry(dst io.Writer, src io.Reader) error {
	write := func(framed []byte) error {
		_, err := dst.Write(framed[headerSize:])
		return err
	}
	if stream, ok := dst.(*Stream); ok {
		write = stream.writeFramed // this spares a copy
	}
	for buffer := make([]byte, 4<<10); ; {
		n, err := src.Read(buffer[headerSize:])
		if n > 0 {
			if err := write(buffer[:headerSize+n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if headerSize+n == len(buffer) && n < maxChunk {
			buffer = make([]byte, headerSize+maxChunk)
		}
	}
}

func reset(c io.Closer) {
	if wrapper, ok := c.(interface{ NetConn() net.Conn }); ok {
		reset(wrapper.NetConn())
		return
	}
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}
