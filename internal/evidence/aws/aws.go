// Package aws is the evidence of an EC2 instance: a GetCallerIdentity request
// that it signs with its role's credentials, and that the server sends to STS.
package aws

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
)

const (
	// bindingHeader makes a signature useless at any other server, and for any other key.
	bindingHeader = "X-Muster-Binding"
	identityQuery = "Action=GetCallerIdentity&Version=2011-06-15"

	// callTimeout bounds getting credentials, and each call to AWS.
	callTimeout = 10 * time.Second
)

// params says for which of STS's endpoints to sign.
type params struct {
	URL    string `json:"url"`
	Region string `json:"region"`
}

// proof is the headers that signing adds. The server makes the rest of the
// request itself, so the caller has no say in where it goes, or what it asks.
type proof struct {
	Authorization string `json:"authorization"`
	Date          string `json:"date"`
	SecurityToken string `json:"securityToken,omitempty"`
}

func newQuery(ctx context.Context, url, query string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(query))
	if err == nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	}
	return request, err
}

func identityRequest(ctx context.Context, url string, pin api.Pin, key api.KeyID) (*http.Request, error) {
	request, err := newQuery(ctx, url, identityQuery)
	if err == nil {
		request.Header.Set(bindingHeader, pin.String()+" "+string(key))
	}
	return request, err
}

func sign(request *http.Request, query string, provider sdk.CredentialsProvider, service, region string, now time.Time) error {
	credentials, err := provider.Retrieve(request.Context())
	if err != nil {
		return fmt.Errorf("there are no AWS credentials: %w", err)
	}
	digest := sha256.Sum256([]byte(query))
	return signer.NewSigner().SignHTTP(request.Context(), credentials, request, hex.EncodeToString(digest[:]), service, region, now)
}

type prover struct{}

// NewProver returns a prover that finds credentials as the AWS SDK does, anew for each try.
func NewProver(evidence.Sources) evidence.Prover { return prover{} }

func (prover) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	asked, err := evidence.Decode[params](q)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	settings, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion(asked.Region))
	if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "this machine's AWS configuration cannot be used: %v", err)
	}
	request, err := identityRequest(ctx, asked.URL, q.Pin, q.KeyID)
	if err == nil {
		err = sign(request, identityQuery, settings.Credentials, "sts", asked.Region, q.Now)
	}
	if err != nil {
		return nil, err
	}
	header := request.Header
	return json.Marshal(proof{Authorization: header.Get("Authorization"), Date: header.Get("X-Amz-Date"), SecurityToken: header.Get("X-Amz-Security-Token")})
}
