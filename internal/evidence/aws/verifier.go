package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

const (
	// maxAge is how far a signature's time may be from the server's. The agent signs by the server's clock.
	maxAge        = 5 * time.Minute
	dateFormat    = "20060102T150405Z"
	maxTokenBytes = 16 << 10
	maxAccounts   = 256
)

var (
	accountID  = regexp.MustCompile(`^[0-9]{12}$`)
	regionName = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-[0-9]+$`)
	roleName   = regexp.MustCompile(`^[\w+=,.@/-]{1,512}$`)
	// authorization admits one spelling alone, so that STS cannot read it otherwise than this does.
	authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=\w{16,128}/[0-9]{8}/[a-z0-9-]{1,40}/sts/aws4_request, SignedHeaders=([a-z0-9;-]{1,200}), Signature=([0-9a-f]{64})$`)
	sessionToken  = regexp.MustCompile(`^[!-~]*$`)
	// EC2 names a role's session after the instance.
	instanceARN = regexp.MustCompile(`^arn:aws[a-z-]*:sts::([0-9]{12}):assumed-role/([^/]+)/(i-[0-9a-f]{8,32})$`)
)

type claims struct {
	Account         string            `json:"account"`
	Role            string            `json:"role"`
	InstanceID      string            `json:"instanceID"`
	PrivateName     string            `json:"privateName"`
	PrivateIP       string            `json:"privateIP"`
	Region          string            `json:"region"`
	Zone            string            `json:"zone"`
	VPC             string            `json:"vpc"`
	InstanceType    string            `json:"instanceType"`
	Image           string            `json:"image"`
	InstanceProfile string            `json:"instanceProfile"`
	Tags            map[string]string `json:"tags"`
}

type verifier struct {
	env  evidence.Env
	spec api.AWSSpec
	// cloud is nil until a join has needed it, since finding it may ask the metadata service.
	cloud atomic.Pointer[cloud]
}

// NewVerifier returns the verifier for a grant's accounts.
func NewVerifier(s api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	spec := *s.AWS
	for _, check := range []struct {
		field string
		valid bool
		want  string
	}{
		{"accounts", len(spec.Accounts) > 0 && len(spec.Accounts) <= maxAccounts &&
			!slices.ContainsFunc(spec.Accounts, func(a string) bool { return !accountID.MatchString(a) }), fmt.Sprintf("1 to %d account IDs, of 12 digits each", maxAccounts)},
		{"region", spec.Region == "" || regionName.MatchString(spec.Region), "a region, such as eu-west-1"},
		{"assumeRole", spec.AssumeRole == "" || roleName.MatchString(spec.AssumeRole), "a role's name, not its ARN"},
		{"stsEndpoint", isEndpoint(spec.STSEndpoint), "an https URL; http is for loopback only"},
		{"ec2Endpoint", isEndpoint(spec.EC2Endpoint), "an https URL; http is for loopback only"},
	} {
		if !check.valid {
			return nil, &evidence.SpecError{Field: check.field, Err: errors.New("it must be " + check.want)}
		}
	}
	return &verifier{env: env, spec: spec}, nil
}

func isEndpoint(raw string) bool {
	u, err := url.Parse(raw)
	return raw == "" || err == nil && u.RawQuery == "" && evidence.IsSecure(u)
}

func (*verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }

func (v *verifier) Verify(ctx context.Context, a evidence.Attempt) (verdict evidence.Verdict, err error) {
	c := v.cloud.Load()
	if c == nil {
		if c, err = findCloud(ctx, v.spec); err != nil {
			return verdict, unavailable("use its AWS settings", err).WithHint("set the grant's evidence.aws.region, or the server's AWS_REGION")
		}
		v.cloud.Store(c)
	}
	if a.Proof == nil {
		return evidence.Ask(params{URL: c.sts, Region: c.region})
	}
	request, bearer, err := v.rebuild(ctx, c, a)
	if err != nil {
		return verdict, err
	}
	caller, err := call[identity](request)
	if refusal, ok := errors.AsType[*serviceError](err); ok && (refusal.STSCode == "SignatureDoesNotMatch" || refusal.STSCode == "InvalidClientTokenId") {
		return verdict, evidence.Impostor("STS refused the request, which is forged, or was signed for another server or key: %v", refusal)
	} else if err != nil {
		return verdict, unavailable("ask STS", err)
	}
	if verdict.Machine, err = v.judge(ctx, c, caller); err == nil {
		verdict.Machine.Bearer = bearer
	}
	return verdict, err
}

// rebuild returns the request that an honest agent signed for this server and key.
func (v *verifier) rebuild(ctx context.Context, c *cloud, a evidence.Attempt) (*http.Request, *evidence.Bearer, error) {
	var p proof
	if json.Unmarshal(a.Proof, &p) != nil || len(p.SecurityToken) > maxTokenBytes || !sessionToken.MatchString(p.SecurityToken) {
		return nil, nil, evidence.Forged("the proof is malformed")
	}
	parts := authorization.FindStringSubmatch(p.Authorization)
	signedAt, err := time.Parse(dateFormat, p.Date)
	if parts == nil || err != nil {
		return nil, nil, evidence.Forged("the proof has no signature of version 4, or no date")
	}
	if !slices.Contains(strings.Split(parts[1], ";"), strings.ToLower(bindingHeader)) {
		return nil, nil, evidence.Impostor("the STS request was signed for something else: its signature does not cover %s", bindingHeader)
	}
	if now := v.env.Now(); now.Sub(signedAt).Abs() > maxAge {
		return nil, nil, evidence.Impostor("the STS request is stale: it was signed at %s, and the server's time is %s", signedAt.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	request, err := identityRequest(ctx, c.sts, v.env.Pin, a.Key)
	if err != nil {
		return nil, nil, err
	}
	request.Header.Set("Authorization", p.Authorization)
	request.Header.Set("X-Amz-Date", p.Date)
	if p.SecurityToken != "" {
		request.Header.Set("X-Amz-Security-Token", p.SecurityToken)
	}
	return request, evidence.BoundBearer([]byte(parts[2]), signedAt.Add(maxAge)), nil
}

// judge checks a caller that STS has vouched for.
func (v *verifier) judge(ctx context.Context, c *cloud, caller identity) (*evidence.Machine, error) {
	if !slices.Contains(v.spec.Accounts, caller.Account) {
		return nil, evidence.Refuse("account %.20q is not one of the grant's", caller.Account)
	}
	parts := instanceARN.FindStringSubmatch(caller.ARN)
	if parts == nil || parts[1] != caller.Account {
		return nil, evidence.Refuse("%.200q is not an EC2 instance", caller.ARN).
			WithHint("the agent must use the instance's role: remove other AWS credentials from its environment and from ~/.aws")
	}
	role, id := parts[2], parts[3]
	found, owner, err := c.describe(ctx, caller.Account, id, v.env.Now())
	switch {
	case err != nil:
		// Also if EC2 does not know it: a new instance takes a while to be listed.
		return nil, unavailable("have EC2 describe instance "+id+" in "+c.region, err).
			WithHint("if this lasts, check the grant's region and assumeRole, and that the server may call ec2:DescribeInstances")
	case owner != caller.Account:
		return nil, evidence.Impostor("%.200q poses as an instance of account %.20q", caller.ARN, owner)
	case found.State != "running" && found.State != "pending":
		return nil, evidence.Refuse("instance %s is %.20s", id, found.State)
	}
	all := claims{
		Account: caller.Account, Role: role, InstanceID: id, PrivateName: found.PrivateName, PrivateIP: found.PrivateIP, Region: c.region, Zone: found.Zone,
		VPC: found.VPC, InstanceType: found.Type, Image: found.Image, InstanceProfile: found.Profile, Tags: map[string]string{},
	}
	for _, tag := range found.Tags {
		all.Tags[tag.Key] = tag.Value
	}
	m := &evidence.Machine{Issuer: caller.Account, Subject: id, Claims: rule.ClaimsOf(all)}
	for _, address := range []string{found.PrivateIP, found.IPv6} {
		if ip, err := netip.ParseAddr(address); err == nil {
			m.Addresses = append(m.Addresses, ip)
		}
	}
	return m, nil
}

// unavailable keeps the cause, which may name the server's own role, from a stranger.
func unavailable(what string, cause error) *api.Error {
	e := api.Errorf(api.CodeUnavailable, "the server cannot %s now; its log has the cause", what)
	e.Private = cause.Error()
	return e
}

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	if !slices.Contains(v.spec.Accounts, m.Issuer) {
		return fmt.Errorf("its account %.20q is not in evidence.aws.accounts", m.Issuer)
	}
	return nil
}
