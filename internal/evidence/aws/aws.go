// Package aws implements evidence of kind aws: the IAM role of an EC2 instance.
//
// The agent signs an STS GetCallerIdentity request with the credentials of the instance's role, but does not send the
// request. It gives the signature to the server. The server builds the same request and sends it to STS, which answers
// with the signer's account and role. The server then calls EC2 DescribeInstances with its own credentials, to check
// that the instance exists and to get its claims.
//
// The signature covers a header that holds the server's pin and the member key. The proof is therefore useless at any
// other server, and for any other key.
package aws

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/muster-k8s/muster/api"
)

const (
	// bindingHeader holds the server's pin and the member key.
	bindingHeader = "X-Muster-Binding"
	identityQuery = "Action=GetCallerIdentity&Version=2011-06-15"

	// callTimeout limits the search for credentials, and each call to AWS.
	callTimeout = 10 * time.Second
)

// params names the STS endpoint that the agent must sign the request for.
type params struct {
	URL    string `json:"url"`
	Region string `json:"region"`
}

// proof holds the headers that signing adds to the request. The server builds the rest of the request itself, so the
// caller cannot choose the request's destination or action.
type proof struct {
	Authorization string `json:"authorization"`
	Date          string `json:"date"`
	SecurityToken string `json:"securityToken,omitempty"`
}

// newQueryRequest returns an unsigned request for the AWS Query API.
func newQueryRequest(ctx context.Context, url, query string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(query))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	return request, nil
}

// newIdentityRequest returns the unsigned GetCallerIdentity request. The prover and the verifier both build it.
func newIdentityRequest(ctx context.Context, url string, pin api.Pin, key api.KeyID) (*http.Request, error) {
	request, err := newQueryRequest(ctx, url, identityQuery)
	if err != nil {
		return nil, err
	}
	request.Header.Set(bindingHeader, pin.String()+" "+string(key))
	return request, nil
}

// sign adds a Signature Version 4 to a request.
func sign(
	request *http.Request, body string, provider sdk.CredentialsProvider, service, region string, now time.Time,
) error {
	ctx := request.Context()
	credentials, err := provider.Retrieve(ctx)
	if err != nil {
		return fmt.Errorf("there are no AWS credentials: %w", err)
	}
	digest := sha256.Sum256([]byte(body))
	return signer.NewSigner().SignHTTP(ctx, credentials, request, hex.EncodeToString(digest[:]), service, region, now)
}
