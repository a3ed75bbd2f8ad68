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

// maxProxyResponse limits the size of a proxy's response to CONNECT.
const maxProxyResponse = 16 << 10

// FirstHop returns the HOST:PORT to which a client connects in order to reach address. That is the proxy in
// HTTPS_PROXY, unless address is a loopback address or NO_PROXY lists it. Without a proxy, FirstHop returns address
// itself and a nil URL.
func FirstHop(address string) (hop string, proxy *url.URL, err error) {
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	proxy, err = proxyFor(&url.URL{Scheme: "https", Host: address})
	if proxy == nil || err != nil {
		return address, nil, err
	}

	var defaultPort string
	switch proxy.Scheme {
	case "http":
		defaultPort = "80"
	case "https":
		defaultPort = "443"
	default:
		return "", nil, fmt.Errorf("HTTPS_PROXY must be an http or https URL, not %s", proxy.Scheme)
	}
	return net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), defaultPort)), proxy, nil
}

// openTunnel asks the proxy at the other end of conn to connect to address. It returns the connection that leads there.
func openTunnel(ctx context.Context, conn net.Conn, proxy *url.URL, address string) (net.Conn, error) {
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), MinVersion: tls.VersionTLS12})
	}

	// The write and the read below take no context, so a deadline interrupts them when ctx ends.
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer stop()

	request := connectRequest(proxy, address)
	if err := request.Write(conn); err != nil {
		return nil, err
	}

	// In TLS, the server sends nothing before the client does. So the buffered reader takes none of the tunnel's data.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyResponse)), request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it refused with status %d: check the credentials in HTTPS_PROXY, "+
			"and that the proxy allows CONNECT to this port", response.StatusCode)
	}
	return conn, nil
}

func connectRequest(proxy *url.URL, address string) *http.Request {
	header := http.Header{}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		credentials := proxy.User.Username() + ":" + password
		header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)))
	}
	return &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: header}
}
