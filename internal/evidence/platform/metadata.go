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

	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	// metadataHost is the address of the metadata service on both Google Cloud and Azure.
	metadataHost     = "169.254.169.254"
	maxResponseBytes = 128 << 10
)

// fetchFromGCP asks for the full format, because only that format has claims that identify the instance.
func (o Options) fetchFromGCP(ctx context.Context, _, boundAudience string) (string, error) {
	const path = "/computeMetadata/v1/instance/service-accounts/default/identity"
	base := cmp.Or(o.URL, "http://"+cmp.Or(os.Getenv("GCE_METADATA_HOST"), metadataHost))
	query := url.Values{"audience": {boundAudience}, "format": {"full"}}
	return getMetadata(ctx, base, path, query, http.Header{"Metadata-Flavor": {"Google"}})
}

// fetchFromAzure asks for the plain audience. Azure accepts only audiences that are registered in the tenant, so the
// JWT cannot be bound to the member key.
func (o Options) fetchFromAzure(ctx context.Context, plainAudience, _ string) (string, error) {
	base := cmp.Or(o.URL, os.Getenv("AZURE_POD_IDENTITY_AUTHORITY_HOST"), "http://"+metadataHost)
	query := url.Values{"api-version": {"2018-02-01"}, "resource": {plainAudience}}
	if identity := os.Getenv("AZURE_CLIENT_ID"); identity != "" {
		query.Set("client_id", identity)
	}

	body, err := getMetadata(ctx, base, "/metadata/identity/oauth2/token", query, http.Header{"Metadata": {"true"}})
	if err != nil {
		return "", err
	}
	var response struct {
		JWT string `json:"access_token"`
	}
	if json.Unmarshal([]byte(body), &response) != nil {
		return "", errors.New("the metadata service's answer is not JSON")
	}
	return response.JWT, nil
}

// getMetadata sends one request to a metadata service. It never uses a proxy, because the answer would then hold the
// identity of the proxy's machine.
func getMetadata(ctx context.Context, base, path string, query url.Values, header http.Header) (string, error) {
	target := strings.TrimSuffix(base, "/") + path + "?" + query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil) //nolint:gosec // the user sets the URL
	if err != nil {
		return "", err
	}
	request.Header = header

	transport := &http.Transport{DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("the metadata service at %s did not answer: %w", request.URL.Host, err)
	}
	defer response.Body.Close()

	body, err := textfile.Read(response.Body, "the metadata service's answer", maxResponseBytes)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf(
			"the metadata service answered with status %d, %.300q; check that the machine has an identity",
			response.StatusCode, body)
	}
	return body, err
}
