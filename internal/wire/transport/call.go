package transport

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

const (
	// callTimeout is longer than the time that a server spends on a request. So if a request is too slow, the client
	// receives the server's explanation and not only a timeout.
	callTimeout      = time.Minute
	maxResponseBytes = 64 << 20
)

// Nothing is the type of a request or a response that has no content.
type Nothing struct{}

// Call sends a request as JSON, and decodes the response. Only a POST has a body, so any other method ignores request.
// If the server refuses the request, the error is an [*api.Error].
func Call[Response, Request any](
	ctx context.Context, c *Client, method, path string, request Request,
) (*Response, error) {
	var body []byte
	if method == http.MethodPost {
		var err error
		body, err = json.Marshal(request)
		if err != nil {
			return nil, err
		}
	}

	answer, err := c.roundTrip(ctx, method, path, body)
	if err != nil {
		return nil, err
	}

	response := new(Response)
	if err := json.Unmarshal(answer, response); err != nil {
		return nil, fmt.Errorf("the server's answer is malformed: %w", err)
	}
	return response, nil
}

// roundTrip sends a JSON body, and reads the whole response within callTimeout.
func (c *Client) roundTrip(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	if len(body) > api.MaxRequestBytes {
		return nil, TooLarge()
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	header := http.Header{"Content-Type": {"application/json"}}
	response, err := c.do(ctx, method, path, body, header, http.StatusOK)
	if err != nil {
		return nil, err
	}
	defer response.Close()

	answer, err := io.ReadAll(io.LimitReader(response, maxResponseBytes))
	if err != nil {
		return nil, fmt.Errorf("the muster server's answer was cut short: %w", err)
	}
	return answer, nil
}

// Download returns the body of a response that may be large. It has no size limit, and no time limit other than ctx.
func (c *Client) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return c.do(ctx, http.MethodGet, path, nil, http.Header{}, http.StatusOK)
}

// Conn is a connection that supports a half-close.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// UpgradedConn is a connection that no longer speaks HTTP.
type UpgradedConn struct {
	Conn
	// Address is the address that the client dialled.
	Address string
	// LocalAddr is this machine's end of the connection.
	LocalAddr net.Addr
}

// Upgrade asks the server to switch a connection from HTTP to another protocol, and returns the connection. The
// connection stays open after ctx ends.
func (c *Client) Upgrade(ctx context.Context, path, protocol string) (*UpgradedConn, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	var dialled *dialledConn
	gotConn := func(info httptrace.GotConnInfo) { dialled = info.Conn.(*dialledConn) }
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: gotConn})

	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}
	response, err := c.do(ctx, http.MethodGet, path, nil, header, http.StatusSwitchingProtocols)
	if err != nil {
		return nil, err
	}

	conn, ok := response.(Conn)
	if !ok {
		return nil, errors.Join(errors.New("the muster server did not switch protocols"), response.Close())
	}
	return &UpgradedConn{Conn: conn, Address: dialled.route.address, LocalAddr: dialled.LocalAddr()}, nil
}

// send sends a request, and returns the body of the response if the response has the wanted status. If the server does
// not answer, or answers with a server error, the next request prefers another address.
func (c *Client) send(
	ctx context.Context, method, path string, body []byte, header http.Header, wantStatus int,
) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://muster"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header

	response, err := c.http.Do(request)
	if unreachable, ok := errors.AsType[UnreachableError](err); ok {
		return nil, unreachable
	}
	if err != nil {
		c.failOver()
		// Unwrapping removes the URL from the message, because the URL's host is only a placeholder.
		return nil, fmt.Errorf("the muster server did not answer: %w", errors.Unwrap(err))
	}
	if response.StatusCode == wantStatus {
		return response.Body, nil
	}

	// The body is closed first. That makes the connection idle, so that failOver can close the connection.
	refusal := readRefusal(response)
	if response.StatusCode >= http.StatusInternalServerError {
		c.failOver()
	}
	return nil, refusal
}

// readRefusal returns the error that a response describes, and closes the response's body.
func readRefusal(response *http.Response) error {
	defer response.Body.Close()

	refusal := new(api.Error)
	err := json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(refusal)
	if err != nil || refusal.Code == "" {
		return fmt.Errorf("the muster server answered with status %d", response.StatusCode)
	}
	return refusal
}

// TooLarge returns the error for a request that exceeds [api.MaxRequestBytes]. Both clients and servers use it.
func TooLarge() error {
	limit := display.Size(api.MaxRequestBytes)
	return api.Errorf(api.CodeTooLarge, "the request is too large: the limit is %s", limit).
		WithHint("send less at a time")
}
