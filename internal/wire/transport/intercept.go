package transport

import (
	"context"
	"net/http"
	"net/http/httptrace"
)

// Interceptor is called before each request, and may add to the request's header. The function that it returns is
// called if the server answers, with the response's header and the address at which the server was reached.
type Interceptor func(request http.Header) (answered func(ctx context.Context, response http.Header, address string))

// Intercept sets the client's interceptor. Call it before the first request. A client that comes from c has none.
func (c *Client) Intercept(intercept Interceptor) {
	c.http.Transport = interceptingTransport{Transport: c.http.Transport.(*http.Transport), intercept: intercept}
}

type interceptingTransport struct {
	*http.Transport
	intercept Interceptor
}

// RoundTrip implements [http.RoundTripper].
func (t interceptingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var address string
	gotConn := func(info httptrace.GotConnInfo) { address = info.Conn.(*dialledConn).route.address }
	traced := request.Clone(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: gotConn}))

	answered := t.intercept(traced.Header)
	response, err := t.Transport.RoundTrip(traced)
	if err == nil {
		answered(request.Context(), response.Header, address)
	}
	return response, err
}
