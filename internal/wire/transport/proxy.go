package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const maxProxyAnswer = 16 << 10

// FirstHop returns the HOST:PORT that a connection to address really goes to:
// that of HTTPS_PROXY, unless NO_PROXY or loopback exempts it.
func FirstHop(address string) (hop string, proxy *url.URL, err error) {
	proxy, err = httpproxy.FromEnvironment().ProxyFunc()(&url.URL{Scheme: "https", Host: address})
	if proxy == nil || err != nil {
		return address, nil, err
	}
	port, ok := map[string]string{"http": "80", "https": "443"}[proxy.Scheme]
	if !ok {
		return "", nil, fmt.Errorf("HTTPS_PROXY must be an http or https URL, not %s", proxy.Scheme)
	}
	return net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port)), proxy, nil
}

// DialTLS connects to address, through the proxy if there is one, and shakes hands.
func DialTLS(ctx context.Context, address string, config *tls.Config) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	hop, proxy, err := FirstHop(address)
	if err != nil {
		return nil, err
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", hop)
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // only the dialer's own names the address a second time
		err = op.Err
	}
	if err == nil {
		conn := raw
		if proxy != nil {
			conn, err = tunnel(ctx, raw, proxy, address)
		}
		if secure := tls.Client(conn, config); err == nil {
			if err = secure.HandshakeContext(ctx); err == nil {
				return secure, nil
			}
		}
		_ = raw.Close()
	}
	if proxy != nil {
		err = fmt.Errorf("through the proxy at %s: %w", hop, err) // never its URL, which may hold a password
	}
	return nil, err
}

func tunnel(ctx context.Context, conn net.Conn, proxy *url.URL, address string) (net.Conn, error) {
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), MinVersion: tls.VersionTLS12})
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	// The client speaks first in TLS, so nothing that is buffered here is lost.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyAnswer)), request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it refused with status %d: check the credentials in HTTPS_PROXY, and that it allows CONNECT to this port", response.StatusCode)
	}
	return conn, nil
}
