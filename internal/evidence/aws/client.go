package aws

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/muster-k8s/muster/api"
)

const maxResponseBytes = 1 << 20

// httpClient does not follow redirects, because a redirect would send a signed request to another host.
var httpClient = &http.Client{
	Timeout:       callTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// client holds what the server needs to call STS and EC2 in one region.
type client struct {
	region string
	stsURL string
	ec2URL string
	// credentials holds, for each account, the credentials with which the server describes that account's instances.
	credentials map[string]sdk.CredentialsProvider
}

// newClient takes each setting from the grant if the grant has it, and from the server's AWS configuration otherwise.
func newClient(ctx context.Context, spec api.AWSSpec) (*client, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(spec.Region), config.WithEC2IMDSRegion())
	if err != nil {
		return nil, err
	}
	if settings.Region == "" {
		return nil, errors.New("no AWS region is configured")
	}

	resolver := sts.NewDefaultEndpointResolverV2()
	resolved, err := resolver.ResolveEndpoint(ctx, sts.EndpointParameters{Region: &settings.Region})
	if err != nil {
		return nil, err
	}
	defaultSTS := resolved.URI.String()
	// In every partition, EC2 has the same domain as STS.
	defaultEC2 := strings.Replace(defaultSTS, "//sts.", "//ec2.", 1)

	chooseEndpoint := func(fromGrant, variable, fallback string) string {
		chosen := cmp.Or(fromGrant, os.Getenv(variable), sdk.ToString(settings.BaseEndpoint), fallback)
		return strings.TrimSuffix(chosen, "/") + "/"
	}
	c := &client{
		region:      settings.Region,
		stsURL:      chooseEndpoint(spec.STSEndpoint, "AWS_ENDPOINT_URL_STS", defaultSTS),
		ec2URL:      chooseEndpoint(spec.EC2Endpoint, "AWS_ENDPOINT_URL_EC2", defaultEC2),
		credentials: map[string]sdk.CredentialsProvider{},
	}

	stsClient := sts.NewFromConfig(settings, func(o *sts.Options) { o.BaseEndpoint = &c.stsURL })
	for _, account := range spec.Accounts {
		if spec.AssumeRole == "" {
			c.credentials[account] = settings.Credentials
			continue
		}
		role := arn.ARN{
			Partition: partitionOf(c.region),
			Service:   "iam",
			AccountID: account,
			Resource:  "role/" + spec.AssumeRole,
		}
		c.credentials[account] = sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(stsClient, role.String()))
	}
	return c, nil
}

func partitionOf(region string) string {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return "aws-cn"
	case strings.HasPrefix(region, "us-gov-"):
		return "aws-us-gov"
	}
	return "aws"
}

// serviceError is an error response from AWS. It leaves out the message of the response, because the message can quote
// the request together with its session token.
type serviceError struct {
	status int
	// STS and EC2 put the error code at different places in the XML.
	STSCode string `xml:"Error>Code"`
	EC2Code string `xml:"Errors>Error>Code"`
}

// Error returns the HTTP status and the error code.
func (e *serviceError) Error() string {
	return fmt.Sprintf("AWS answered with status %d %.80s", e.status, e.STSCode+e.EC2Code)
}

// call sends a signed request, and decodes the XML response.
func call[Result any](request *http.Request) (Result, error) {
	var result Result
	response, err := httpClient.Do(request)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()

	decoder := xml.NewDecoder(io.LimitReader(response.Body, maxResponseBytes))
	if response.StatusCode != http.StatusOK {
		failure := &serviceError{status: response.StatusCode}
		_ = decoder.Decode(failure) // if the body is malformed, the status is enough
		return result, failure
	}
	err = decoder.Decode(&result)
	return result, err
}

type callerIdentity struct {
	ARN     string `xml:"GetCallerIdentityResult>Arn"`
	Account string `xml:"GetCallerIdentityResult>Account"`
}

type instance struct {
	ID          string `xml:"instanceId"`
	State       string `xml:"instanceState>name"`
	Type        string `xml:"instanceType"`
	Image       string `xml:"imageId"`
	PrivateName string `xml:"privateDnsName"`
	PrivateIP   string `xml:"privateIpAddress"`
	IPv6        string `xml:"ipv6Address"`
	Zone        string `xml:"placement>availabilityZone"`
	VPC         string `xml:"vpcId"`
	Profile     string `xml:"iamInstanceProfile>arn"`
	Tags        []struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	} `xml:"tagSet>item"`
}

type describeInstancesResult struct {
	Reservations []struct {
		Owner     string     `xml:"ownerId"`
		Instances []instance `xml:"instancesSet>item"`
	} `xml:"reservationSet>item"`
}

// describeInstance returns an instance and the account that owns it.
func (c *client) describeInstance(ctx context.Context, account, id string, now time.Time) (instance, string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	query := url.Values{"Action": {"DescribeInstances"}, "Version": {"2016-11-15"}, "InstanceId.1": {id}}.Encode()
	request, err := newQueryRequest(ctx, c.ec2URL, query)
	if err != nil {
		return instance{}, "", err
	}
	if err := sign(request, query, c.credentials[account], "ec2", c.region, now); err != nil {
		return instance{}, "", err
	}
	result, err := call[describeInstancesResult](request)
	if err != nil {
		return instance{}, "", err
	}

	for _, reservation := range result.Reservations {
		for _, found := range reservation.Instances {
			if found.ID == id {
				return found, reservation.Owner, nil
			}
		}
	}
	return instance{}, "", errors.New("EC2 does not list the instance yet")
}
