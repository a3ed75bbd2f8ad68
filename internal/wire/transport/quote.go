package transport

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
)

// QuoteFunc returns a quote by the machine's TPM over the result of [QuoteBinding].
type QuoteFunc func(ctx context.Context, binding []byte) ([]byte, error)

// quoter proves the machine's boot on each connection, once a server has asked for that.
type quoter struct {
	quote  QuoteFunc
	needed atomic.Bool
}

// QuoteWith lets c, and all clients that come from c, send [api.HeaderQuote]. Call it before the first request.
//
// A quote takes a TPM up to a second. The client therefore sends none until a server refuses a request with
// [api.Error.NeedsQuote]. It then repeats that request, and from then on makes one quote for each connection.
func (c *Client) QuoteWith(quote QuoteFunc) { c.trust.quoter = &quoter{quote: quote} }

// QuoteBinding returns the secret that a quote must cover. Only the two ends of the connection can derive it.
func QuoteBinding(state *tls.ConnectionState) ([]byte, error) {
	return state.ExportKeyingMaterial(api.QuoteExporterLabel, nil, api.QuoteBindingBytes)
}

// do is like [Client.send], and adds a quote if the server needs one.
func (c *Client) do(
	ctx context.Context, method, path string, body []byte, header http.Header, wantStatus int,
) (io.ReadCloser, error) {
	q := c.trust.quoter
	if q == nil || !q.needed.Load() {
		response, err := c.send(ctx, method, path, body, header, wantStatus)
		if q == nil || !needsQuote(err) {
			return response, err
		}
		q.needed.Store(true)
	}

	// The quote depends on the connection, which net/http chooses just before it writes the header.
	var quoteErr error
	value := []string{""}
	gotConn := func(info httptrace.GotConnInfo) { value[0], quoteErr = q.headerFor(ctx, info.Conn.(*dialledConn)) }
	header = header.Clone()
	header[api.HeaderQuote] = value

	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: gotConn})
	response, err := c.send(traced, method, path, body, header, wantStatus)
	if !needsQuote(err) {
		return response, err
	}
	if quoteErr != nil {
		return nil, quoteErr
	}
	c.Close() // The quotes of the idle connections may be out of date.
	return nil, err
}

func needsQuote(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.NeedsQuote
}

// headerFor returns the value of [api.HeaderQuote] for a connection. A connection serves one request at a time.
func (q *quoter) headerFor(ctx context.Context, conn *dialledConn) (string, error) {
	if conn.quote != "" {
		return conn.quote, nil
	}

	binding, err := QuoteBinding(new(conn.ConnectionState()))
	if err != nil {
		return "", err
	}
	quote, err := q.quote(ctx, binding)
	if err != nil {
		return "", err
	}
	conn.quote = base64.StdEncoding.EncodeToString(quote)
	return conn.quote, nil
}
