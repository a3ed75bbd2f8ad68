package crls

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
)

const (
	fetchTimeout = 30 * time.Second
	maxRedirects = 5
	// maxResponseBytes leaves room for the largest list in PEM.
	maxResponseBytes = 2 * devicecrl.MaxFetchedBytes
	maxHeaderBytes   = 64 << 10
)

func newClient() *http.Client {
	return &http.Client{
		Timeout:       fetchTimeout,
		CheckRedirect: checkRedirect,
		Transport: &http.Transport{
			Proxy:                  proxyenv.ForRequest,
			DialContext:            (&net.Dialer{Control: proxyenv.RefuseLinkLocal}).DialContext,
			MaxResponseHeaderBytes: maxHeaderBytes,
			DisableKeepAlives:      true, // fetches are usually minutes apart
		},
	}
}

// checkRedirect follows a redirect only within the host that the grant names. Anyone on the network can answer a plain
// HTTP request, and must not be able to send the server to other hosts.
func checkRedirect(next *http.Request, via []*http.Request) error {
	previous := via[len(via)-1].URL
	staysOnPort := next.URL.Scheme == previous.Scheme && next.URL.Port() == previous.Port()
	addsTLS := previous.Scheme == "http" && next.URL.Scheme == "https"
	if next.URL.Hostname() != previous.Hostname() || (!staysOnPort && !addsTLS) {
		return errors.New("muster does not follow a redirect to another host or port: put the final URL into crlURLs")
	}
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	return nil
}

// fetch returns the content at a URL. No error contains the URL's path or query.
func fetch(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return nil, withoutURL(err)
	}
	request.Header.Set("Cache-Control", "no-cache")

	response, err := client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the response has HTTP status %d", response.StatusCode)
	}

	content, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	if err != nil {
		return nil, withoutURL(err)
	}
	if len(content) > maxResponseBytes {
		return nil, fmt.Errorf("the response is larger than %s", display.Size(maxResponseBytes))
	}
	return content, nil
}

func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	// Package http quotes a redirect's target, or whatever a peer has sent in place of a response.
	if text := err.Error(); strings.Contains(text, "Location header") || strings.Contains(text, "malformed") {
		return errors.New("the response, or the URL of the proxy, is malformed")
	}
	return err
}
