// Package platform gets a JWT from the platform that a machine runs on, for an oidc grant.
package platform

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	fetchTimeout   = 15 * time.Second
	maxAnswerBytes = 128 << 10
)

// Options say where the platform is.
type Options struct {
	// URL, if set, replaces that of the metadata service or the API server.
	URL string
	// Kubeconfig, if set, replaces $KUBECONFIG.
	Kubeconfig string
	// Root stands for "/".
	Root string
}

// New returns the named source. It contacts nobody.
func New(name string, o Options) (evidence.Platform, error) {
	fetch, ok := map[string]evidence.Platform{"gcp": o.gcp, "azure": o.azure, "kubernetes": o.kubernetes}[name]
	if !ok {
		return nil, fmt.Errorf("%.40q is not one of gcp, azure and kubernetes", name)
	}
	if u, err := url.Parse(o.URL); o.URL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return nil, errors.New("its URL must be http://HOST or https://HOST")
	}
	return func(ctx context.Context, plain, bound string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		jwt, err := fetch(ctx, plain, bound)
		if err != nil {
			return "", fmt.Errorf("--jwt-source %s gave no JWT: %w", name, err)
		}
		return jwt, nil
	}, nil
}

// gcp asks for the full format, since only that names the instance.
func (o Options) gcp(ctx context.Context, _, bound string) (string, error) {
	base := cmp.Or(o.URL, "http://"+cmp.Or(os.Getenv("GCE_METADATA_HOST"), "169.254.169.254"))
	return askMetadata(ctx, base, "/computeMetadata/v1/instance/service-accounts/default/identity",
		url.Values{"audience": {bound}, "format": {"full"}}, http.Header{"Metadata-Flavor": {"Google"}})
}

// azure cannot bind: an audience must be registered in the tenant.
func (o Options) azure(ctx context.Context, plain, _ string) (string, error) {
	query := url.Values{"api-version": {"2018-02-01"}, "resource": {plain}}
	if identity := os.Getenv("AZURE_CLIENT_ID"); identity != "" {
		query.Set("client_id", identity)
	}
	base := cmp.Or(o.URL, os.Getenv("AZURE_POD_IDENTITY_AUTHORITY_HOST"), "http://169.254.169.254")
	body, err := askMetadata(ctx, base, "/metadata/identity/oauth2/token", query, http.Header{"Metadata": {"true"}})
	var answer struct {
		JWT string `json:"access_token"`
	}
	if err == nil && json.Unmarshal([]byte(body), &answer) != nil {
		err = errors.New("the metadata service's answer is not JSON")
	}
	return answer.JWT, err
}

// askMetadata uses no proxy, which would answer with its own machine's identity.
func askMetadata(ctx context.Context, base, path string, query url.Values, header http.Header) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(base, "/")+path+"?"+query.Encode(), nil) //nolint:gosec // the address is the user's own choice
	if err != nil {
		return "", err
	}
	request.Header = header
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("the metadata service at %s did not answer: %w", request.URL.Host, err)
	}
	defer response.Body.Close()
	body, err := textfile.Read(response.Body, "the metadata service's answer", maxAnswerBytes)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the metadata service answered with status %d, %.300q; check that the machine has an identity", response.StatusCode, body)
	}
	return body, err
}
