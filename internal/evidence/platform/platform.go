// Package platform fetches a JWT from the platform that a machine runs on. It implements the agent's --jwt-source flag,
// for grants with oidc evidence.
//
// Google Cloud and Azure issue JWTs through their metadata services. Kubernetes issues them through the TokenRequest
// API. This package only fetches the JWT. Package oidc sends it to the server and verifies it.
package platform

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/muster-k8s/muster/internal/evidence"
)

const fetchTimeout = 15 * time.Second

// Options tell a source how to reach its platform.
type Options struct {
	// URL, if set, replaces the URL of the metadata service or the API server.
	URL string
	// Kubeconfig, if set, replaces $KUBECONFIG.
	Kubeconfig string
	// Root is the directory to use as "/" when looking for a pod's service account.
	Root string
}

// New returns the source with the given name: gcp, azure or kubernetes. It does not use the network.
func New(name string, o Options) (evidence.Platform, error) {
	var fetch evidence.Platform
	switch name {
	case "gcp":
		fetch = o.fetchFromGCP
	case "azure":
		fetch = o.fetchFromAzure
	case "kubernetes":
		fetch = o.fetchFromKubernetes
	default:
		return nil, fmt.Errorf("%.40q is not one of gcp, azure and kubernetes", name)
	}
	if o.URL != "" && !isHTTPURL(o.URL) {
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

func isHTTPURL(raw string) bool {
	u, err := url.Parse(raw)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}
