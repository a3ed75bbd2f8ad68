package link

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/muster-k8s/muster/api"
)

const (
	// openTimeout bounds the greeting of a stream, with the far side's own dial.
	openTimeout = 15 * time.Second
	dialTimeout = 10 * time.Second
	maxGreeting = 4 << 10
)

// greeting starts a stream in each direction: the opener's names a service,
// and the answer has an error or none.
type greeting struct {
	Service string     `json:"service,omitempty"`
	Error   *api.Error `json:"error,omitempty"`
}

func (s *Stream) send(g greeting) error {
	body, err := json.Marshal(g)
	if err == nil {
		_, err = s.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(body))), body...)) //nolint:gosec // names and messages are short
	}
	return err
}

func (s *Stream) receive() (g greeting, err error) {
	var size uint16
	if err := binary.Read(s, binary.BigEndian, &size); err != nil {
		return g, err
	} else if size > maxGreeting {
		return g, errors.New("the greeting is too long")
	}
	body := make([]byte, size)
	if _, err = io.ReadFull(s, body); err == nil {
		err = json.Unmarshal(body, &g)
	}
	return g, err
}

// Dial opens a stream to a service of the peer's. Its refusal is an [*api.Error].
func (l *Link) Dial(service string) (*Stream, error) {
	raw, err := l.open()
	if err != nil {
		return nil, fmt.Errorf("the link is down: %w", err)
	}
	s := l.newStream(raw, func() {})
	var answer greeting
	if err = errors.Join(s.SetDeadline(time.Now().Add(openTimeout)), s.send(greeting{Service: service})); err == nil {
		answer, err = s.receive()
	}
	if answer.Error != nil {
		err = answer.Error
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, s.SetDeadline(time.Time{})
}

// Handler decides on a stream to a service. If it accepts, it returns the
// function that takes the stream over, and must close it in the end.
type Handler func(service string) (func(*Stream), error)

// Accept hands the peer's streams to the handler until the link ends. Past the
// limit it refuses them, and a peer that opens more all the same loses its link.
func (l *Link) Accept(limit int, handle Handler) {
	for {
		raw, err := l.session.AcceptStream()
		if err != nil {
			return
		}
		// A stream that is to be refused holds memory until its greeting has come.
		if l.session.NumStreams() > 4*limit {
			l.Close()
			return
		}
		over := l.opened.Add(1) > int64(limit)
		s := l.newStream(raw, func() { l.opened.Add(-1) })
		decide := handle
		if over {
			decide = func(string) (func(*Stream), error) {
				return nil, api.Errorf(api.CodeRateLimited, "the link has %d open streams, which is the limit", limit)
			}
		}
		l.meter.accepted(s)
		go func() {
			defer l.meter.answered(s)
			s.answer(decide)
		}()
	}
}

func (s *Stream) answer(handle Handler) {
	_ = s.SetDeadline(time.Now().Add(openTimeout))
	asked, err := s.receive()
	if err != nil {
		s.close()
		return
	}
	use, err := handle(asked.Service)
	if err != nil {
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok {
			refusal = api.Errorf(api.CodeUnavailable, "%.500s", err.Error())
		}
		_ = s.send(greeting{Error: refusal}) // the close says the same
		s.close()
		return
	}
	if errors.Join(s.send(greeting{}), s.SetDeadline(time.Time{})) != nil {
		s.close() // use finds it closed, and releases what it holds
	}
	use(s)
}

// DialTCP connects to a service's destination.
func DialTCP(ctx context.Context, dialer net.Dialer, address string) (*net.TCPConn, error) {
	dialer.Timeout = dialTimeout
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// Forward serves a listener until it is closed, and joins each connection to
// what open returns. It tells failed of each that it has to drop.
func Forward(listener net.Listener, open func() (Conn, error), failed func(error)) {
	EachConn(listener, func(conn net.Conn) error {
		far, err := open()
		if err == nil {
			Splice(conn.(Conn), far)
		}
		return err
	}, failed)
}

// EachConn serves a listener until it is closed. It runs handle for each
// connection, concurrently, and then closes that. Errors go to failed.
func EachConn(listener net.Listener, handle func(net.Conn) error, failed func(error)) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			failed(err)
			time.Sleep(100 * time.Millisecond) // as when descriptors have run out
			continue
		}
		go func() {
			defer conn.Close()
			if err := handle(conn); err != nil {
				failed(err)
			}
		}()
	}
}
