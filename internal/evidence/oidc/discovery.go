package oidc

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const maxRedirects = 3

// issuer fetches an issuer's keys with OpenID Connect Discovery. It contacts only the URL in the grant, and the
// jwks_uri that it finds there. Nothing in a JWT affects which URL is fetched.
type issuer struct {
	url string
	// allowsHTTP is true for an issuer on loopback that uses http. Only such an issuer may have an http jwks_uri.
	allowsHTTP bool
	client     *http.Client
}

func newIssuer(spec api.OIDCSpec) (*issuer, error) {
	i := &issuer{url: spec.Issuer, allowsHTTP: strings.HasPrefix(spec.Issuer, "http://")}
	if i.checkURL(spec.Issuer) != nil || strings.ContainsAny(spec.Issuer, "?#") {
		err := errors.New("it must be an https URL without a user, query or fragment; " +
			"http is for loopback only; for any other issuer, set jwks")
		return nil, &evidence.SpecError{Field: "issuer", Err: err}
	}

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if spec.CABundle != "" {
		certs, err := pki.ParseCerts(spec.CABundle)
		if err != nil {
			return nil, &evidence.SpecError{Field: "caBundle", Err: err}
		}
		config.RootCAs = pki.Pool(certs)
	}

	i.client = &http.Client{
		CheckRedirect: checkRedirect,
		Transport: &http.Transport{
			Proxy:             proxyenv.ForRequest,
			DialContext:       (&net.Dialer{Control: proxyenv.RefuseLinkLocal}).DialContext,
			TLSClientConfig:   config,
			DisableKeepAlives: true, // fetches are usually minutes apart
		},
	}
	return i, nil
}

func (i *issuer) checkURL(raw string) error {
	u, err := url.Parse(raw)
	if err == nil && evidence.IsSecure(u) && (u.Scheme == "https" || i.allowsHTTP) {
		return nil
	}
	return fmt.Errorf("%.200q is not an https URL", raw)
}

func (i *issuer) fetchKeys(ctx context.Context) (keySet, error) {
	discovery, err := i.discover(ctx)
	if err != nil {
		return nil, err
	}
	document, err := i.get(ctx, discovery.KeysURL)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeys(document)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", discovery.KeysURL, err)
	}
	return keys, nil
}

// Discovery has the fields of a discovery document that muster uses.
type Discovery struct {
	Issuer  string `json:"issuer"`
	KeysURL string `json:"jwks_uri"`

	// The other fields are for `muster login`. An issuer of machines' JWTs often has none of them.
	AuthorizationURL string   `json:"authorization_endpoint"`
	DeviceURL        string   `json:"device_authorization_endpoint"`
	TokenURL         string   `json:"token_endpoint"`
	Scopes           []string `json:"scopes_supported"`
	AuthMethods      []string `json:"token_endpoint_auth_methods_supported"`
}

// discover fetches the issuer's discovery document, and checks its issuer and its jwks_uri.
func (i *issuer) discover(ctx context.Context) (*Discovery, error) {
	document, err := i.get(ctx, strings.TrimSuffix(i.url, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return nil, err
	}

	// A field of the wrong type stays empty. That must not stop a server that has no use for the field.
	var discovery Discovery
	err = json.Unmarshal(document, &discovery)
	if _, isWrongType := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !isWrongType {
		return nil, fmt.Errorf("the discovery document of %s is not JSON", i.url)
	}
	if discovery.Issuer != i.url {
		return nil, fmt.Errorf("the discovery document of %s names a different issuer, %.200q", i.url, discovery.Issuer)
	}
	if err := i.checkURL(discovery.KeysURL); err != nil {
		return nil, fmt.Errorf("the jwks_uri of %s: %w", i.url, err)
	}
	return &discovery, nil
}

func (i *issuer) get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := i.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with status %d", url, response.StatusCode)
	}
	// Some issuers start their JSON with a byte order mark, which textfile removes.
	body, err := textfile.Read(response.Body, "the answer of "+url, evidence.MaxResponseBytes)
	return []byte(body), err
}

// checkRedirect allows a few redirects, and only to the same scheme, host and port.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if first := via[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		return errors.New("muster does not follow a redirect to another host")
	}
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	return nil
}
