package link

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/muster-k8s/muster/api"
)

const (
	// greetingTimeout bounds the exchange of greetings. That includes the time that the peer needs to connect to the
	// service, so greetingTimeout is longer than dialTimeout.
	greetingTimeout = 15 * time.Second
	// maxGreeting is the size limit of a greeting, in bytes.
	maxGreeting = 4 << 10
)

// greeting is the first message of a stream in each direction. The end that opens the stream sets Service. The other
// end answers with an empty greeting to accept the stream, or sets Error to refuse it.
type greeting struct {
	Service string     `json:"service,omitempty"`
	Error   *api.Error `json:"error,omitempty"`
	// Stopping accompanies [ErrStopping], because that refusal can overtake the message on the control stream.
	Stopping bool `json:"stopping,omitempty"`
}

// sendGreeting writes a greeting as JSON, preceded by its length.
func (s *Stream) sendGreeting(g greeting) error {
	body, err := json.Marshal(g)
	if err != nil {
		return err
	}

	length := binary.BigEndian.AppendUint16(nil, uint16(len(body))) //nolint:gosec // names and messages are short
	_, err = s.Write(append(length, body...))
	return err
}

func (s *Stream) receiveGreeting() (greeting, error) {
	var length uint16
	if err := binary.Read(s, binary.BigEndian, &length); err != nil {
		return greeting{}, err
	}
	if length > maxGreeting {
		return greeting{}, errors.New("the greeting is too long")
	}

	body := make([]byte, length)
	if _, err := io.ReadFull(s, body); err != nil {
		return greeting{}, err
	}
	var g greeting
	err := json.Unmarshal(body, &g)
	return g, err
}

// Dial opens a stream to one of the peer's services. If the peer refuses the stream, the error is an [*api.Error].
func (l *Link) Dial(service string) (*Stream, error) {
	raw, err := l.openRaw()
	if err != nil {
		return nil, fmt.Errorf("the link is down: %w", err)
	}

	s := l.newStream(raw, func() {})
	if err := s.requestService(service, l.markStopping); err != nil {
		s.close()
		return nil, err
	}
	return s, s.SetDeadline(time.Time{})
}

// requestService exchanges the greetings for the end that opened the stream. It calls onStopping if the peer
// refuses the stream because the peer is stopping.
func (s *Stream) requestService(service string, onStopping func()) error {
	deadlineErr := s.SetDeadline(time.Now().Add(greetingTimeout))
	sendErr := s.sendGreeting(greeting{Service: service})
	if err := errors.Join(deadlineErr, sendErr); err != nil {
		return err
	}

	answer, err := s.receiveGreeting()
	if answer.Stopping {
		onStopping()
	}
	if answer.Error != nil {
		return answer.Error
	}
	return err
}

// Handler decides whether to accept a stream to the named service.
//
// To refuse the stream, it returns an error, which is sent to the peer. To accept the stream, it returns a function
// that takes ownership of the stream and must eventually close it. That function is always called, even if the stream
// has failed in the meantime, so it can release whatever the handler has acquired.
type Handler func(service string) (func(*Stream), error)

// Accept passes each stream that the peer opens to the handler, in a new goroutine, until the link ends.
//
// While the peer has limit streams open, Accept refuses further streams. A stream that will be refused still takes
// memory until its greeting has arrived. So if the link has more than four times the limit, Accept closes the link.
func (l *Link) Accept(limit int, handle Handler) {
	refuse := func(string) (func(*Stream), error) {
		return nil, api.Errorf(api.CodeRateLimited, "the link has %d open streams, which is the limit", limit)
	}

	for {
		raw, err := l.session.AcceptStream()
		if err != nil {
			return
		}
		if l.session.NumStreams() > 4*limit {
			l.Close()
			return
		}

		decide := handle
		if l.peerStreams.Add(1) > int64(limit) {
			decide = refuse
		}
		s := l.newStream(raw, func() { l.peerStreams.Add(-1) })

		l.meter.accepted(s)
		go func() {
			defer l.meter.answered(s)
			s.answer(decide)
		}()
	}
}

// answer exchanges the greetings for the end that did not open the stream. If the handler accepts the stream, answer
// then hands the stream over.
func (s *Stream) answer(handle Handler) {
	_ = s.SetDeadline(time.Now().Add(greetingTimeout))
	request, err := s.receiveGreeting()
	if err != nil {
		s.close()
		return
	}

	serve, err := handle(request.Service)
	if err != nil {
		s.refuse(err)
		return
	}

	sendErr := s.sendGreeting(greeting{})
	deadlineErr := s.SetDeadline(time.Time{})
	if sendErr != nil || deadlineErr != nil {
		s.close() // serve still runs. It finds the stream closed, and releases what it holds.
	}
	serve(s)
}

// refuse tells the peer why its stream is refused, and closes the stream.
func (s *Stream) refuse(reason error) {
	refusal, ok := errors.AsType[*api.Error](reason)
	if !ok {
		refusal = api.Errorf(api.CodeUnavailable, "%.500s", reason.Error())
	}
	answer := greeting{Error: refusal, Stopping: refusal == ErrStopping}
	_ = s.sendGreeting(answer) // If this fails, the peer still sees that the stream was closed.
	s.close()
}
