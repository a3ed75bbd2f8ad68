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

const maxAnswerBytes = 1 << 20

// client follows no redirect, which would take a signed request elsewhere.
var client = &http.Client{
	Timeout:       callTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// cloud is the server's way to one region.
type cloud struct {
	region, sts, ec2 string
	// credentials are those with which the server describes each account's instances.
	credentials map[string]sdk.CredentialsProvider
}

// findCloud goes by the grant, and then by the server's own AWS settings.
func findCloud(ctx context.Context, spec api.AWSSpec) (*cloud, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(spec.Region), config.WithEC2IMDSRegion())
	if err == nil && settings.Region == "" {
		err = errors.New("it has no region")
	}
	if err != nil {
		return nil, err
	}
	own, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, sts.EndpointParameters{Region: &settings.Region})
	if err != nil {
		return nil, err
	}
	endpoint := func(given, variable, usual string) string {
		return strings.TrimSuffix(cmp.Or(given, os.Getenv(variable), sdk.ToString(settings.BaseEndpoint), usual), "/") + "/"
	}
	c := &cloud{
		region: settings.Region, credentials: map[string]sdk.CredentialsProvider{},
		sts: endpoint(spec.STSEndpoint, "AWS_ENDPOINT_URL_STS", own.URI.String()),
		// In every partition, EC2 has the same domain as STS.
		ec2: endpoint(spec.EC2Endpoint, "AWS_ENDPOINT_URL_EC2", strings.Replace(own.URI.String(), "//sts.", "//ec2.", 1)),
	}
	assumer := sts.NewFromConfig(settings, func(o *sts.Options) { o.BaseEndpoint = &c.sts })
	for _, account := range spec.Accounts {
		if c.credentials[account] = settings.Credentials; spec.AssumeRole != "" {
			role := arn.ARN{Partition: partitionOf(c.region), Service: "iam", AccountID: account, Resource: "role/" + spec.AssumeRole}
			c.credentials[account] = sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(assumer, role.String()))
		}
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

// serviceError is an answer of AWS that is no success.
type serviceError struct {
	status int
	// STS nests its code in one way, and EC2 in another. Their messages can
	// quote a request with its token, and are left out.
	STSCode string `xml:"Error>Code"`
	EC2Code string `xml:"Errors>Error>Code"`
}

func (e *serviceError) Error() string {
	return fmt.Sprintf("it answered with status %d %.80s", e.status, e.STSCode+e.EC2Code)
}

func call[Answer any](request *http.Request) (answer Answer, err error) {
	response, err := client.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	decoder := xml.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode != http.StatusOK {
		failure := &serviceError{status: response.StatusCode}
		_ = decoder.Decode(failure) // the status says enough
		return answer, failure
	}
	err = decoder.Decode(&answer)
	return answer, err
}

type identity struct {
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

type description struct {
	Reservations []struct {
		Owner     string     `xml:"ownerId"`
		Instances []instance `xml:"instancesSet>item"`
	} `xml:"reservationSet>item"`
}

// describe returns an instance and the account that owns it.
func (c *cloud) describe(ctx context.Context, account, id string, now time.Time) (_ instance, owner string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	query := url.Values{"Action": {"DescribeInstances"}, "Version": {"2016-11-15"}, "InstanceId.1": {id}}.Encode()
	request, err := newQuery(ctx, c.ec2, query)
	if err == nil {
		err = sign(request, query, c.credentials[account], "ec2", c.region, now)
	}
	if err != nil {
		return instance{}, "", err
	}
	answer, err := call[description](request)
	for _, reservation := range answer.Reservations {
		for _, found := range reservation.Instances {
			if err == nil && found.ID == id {
				return found, reservation.Owner, nil
			}
		}
	}
	return instance{}, "", cmp.Or(err, errors.New("it does not list it yet"))
}
