package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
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
	// maxSignatureAge is the allowed difference between the time of a signature and the server's time. The agent signs
	// with the server's time, so the agent's own clock does not matter.
	maxSignatureAge = 5 * time.Minute
	dateFormat      = "20060102T150405Z"
	maxTokenBytes   = 16 << 10

	// settleTime is how long after an instance's launch EC2 may still give an incomplete description of the instance.
	settleTime = 5 * time.Minute
)

var (
	// authorizationPattern allows only one spelling of the Authorization header, so that STS cannot parse the header
	// differently from muster. It captures the signed headers and the signature.
	authorizationPattern = regexp.MustCompile(`^AWS4-HMAC-SHA256 ` +
		`Credential=\w{16,128}/[0-9]{8}/[a-z0-9-]{1,40}/sts/aws4_request, ` +
		`SignedHeaders=([a-z0-9;-]{1,200}), ` +
		`Signature=([0-9a-f]{64})$`)

	sessionTokenPattern = regexp.MustCompile(`^[!-~]*$`)

	// instanceARNPattern captures the partition, the account, the role and the session name. EC2 uses the instance ID
	// as the name of the session.
	instanceARNPattern = regexp.MustCompile(
		`^arn:(aws[a-z-]*):sts::([0-9]{12}):assumed-role/([^/]+)/(i-[0-9a-f]{8,32})$`)
)

// instanceRole is the ARN of an instance's credentials, as STS has confirmed it.
type instanceRole struct {
	partition, account, role, instanceID string
}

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
	// client is nil until the first join. Creating it may call the metadata service, which NewVerifier must not do.
	client atomic.Pointer[client]
}

// NewVerifier returns a verifier for the instances of the grant's accounts.
func NewVerifier(spec api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	if err := checkSpec(*spec.AWS); err != nil {
		return nil, err
	}
	return &verifier{env: env, spec: *spec.AWS}, nil
}

// BlankClaims implements [evidence.FixedClaims].
func (*verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }

// Verify implements [evidence.Verifier].
func (v *verifier) Verify(ctx context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	c, err := v.loadClient(ctx)
	if err != nil {
		return evidence.Verdict{}, err
	}
	if attempt.Proof == nil {
		return evidence.Ask(params{URL: c.stsURL, Region: c.region})
	}

	caller, bearer, err := v.identifySigner(ctx, c, attempt)
	if err != nil {
		return evidence.Verdict{}, err
	}

	machine, err := v.checkInstance(ctx, c, caller)
	if err != nil {
		return evidence.Verdict{}, err
	}
	machine.Bearer = bearer
	return evidence.Verdict{Machine: machine}, nil
}

func (v *verifier) loadClient(ctx context.Context) (*client, error) {
	if c := v.client.Load(); c != nil {
		return c, nil
	}

	c, err := newClient(ctx, v.spec)
	if err != nil {
		return nil, unavailable("use its AWS settings", err).
			WithHint("set the grant's evidence.aws.region, or the server's AWS_REGION")
	}
	v.client.Store(c)
	return c, nil
}

// identifySigner asks STS who has signed the proof. The proof does not say which pin it is bound to, so while the root
// is rotated, STS is asked about one pin after the other.
func (v *verifier) identifySigner(
	ctx context.Context, c *client, attempt evidence.Attempt,
) (caller callerIdentity, bearer *evidence.Bearer, err error) {
	for _, pin := range v.env.Pins().Preferred() {
		var request *http.Request
		if request, bearer, err = v.rebuildRequest(ctx, c, attempt, pin); err != nil {
			break
		}
		caller, err = identifyCaller(c, request)
		if _, isForged := errors.AsType[*evidence.ForgedError](err); !isForged {
			break
		}
	}
	return caller, bearer, err
}

// rebuildRequest builds the request that an honest agent would have signed for this pin and key, and adds the
// signature from the proof. If the agent signed anything else, STS will refuse the request.
func (v *verifier) rebuildRequest(
	ctx context.Context, c *client, attempt evidence.Attempt, pin api.Pin,
) (*http.Request, *evidence.Bearer, error) {
	var p proof
	err := json.Unmarshal(attempt.Proof, &p)
	if err != nil || len(p.SecurityToken) > maxTokenBytes || !sessionTokenPattern.MatchString(p.SecurityToken) {
		return nil, nil, evidence.Forged("the proof is malformed")
	}
	match := authorizationPattern.FindStringSubmatch(p.Authorization)
	signedAt, err := time.Parse(dateFormat, p.Date)
	if match == nil || err != nil {
		return nil, nil, evidence.Forged("the proof has no Signature Version 4, or no date")
	}
	signedHeaders, signature := strings.Split(match[1], ";"), match[2]

	if !slices.Contains(signedHeaders, strings.ToLower(bindingHeader)) {
		return nil, nil, evidence.ForgedAudited(
			"the STS request was signed for another purpose: its signature does not cover %s", bindingHeader)
	}
	if now := v.env.Now(); now.Sub(signedAt).Abs() > maxSignatureAge {
		return nil, nil, evidence.ForgedAudited(
			"the STS request is stale: it was signed at %s, and the server's time is %s",
			signedAt.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}

	request, err := newIdentityRequest(ctx, c.stsURL, pin, attempt.Key)
	if err != nil {
		return nil, nil, err
	}
	request.Header.Set("Authorization", p.Authorization)
	request.Header.Set("X-Amz-Date", p.Date)
	if p.SecurityToken != "" {
		request.Header.Set("X-Amz-Security-Token", p.SecurityToken)
	}
	return request, evidence.BoundBearer([]byte(signature), signedAt.Add(maxSignatureAge)), nil
}

// identifyCaller sends a signed GetCallerIdentity request to STS, and returns the signer. Only two errors from STS mean
// that the proof is forged. Every other failure is temporary.
func identifyCaller(c *client, request *http.Request) (callerIdentity, error) {
	caller, err := call[callerIdentity](c, request)
	if err == nil {
		return caller, nil
	}

	failure, isFromSTS := errors.AsType[*serviceError](err)
	if isFromSTS && (failure.STSCode == "SignatureDoesNotMatch" || failure.STSCode == "InvalidClientTokenId") {
		return callerIdentity{}, evidence.ForgedAudited(
			"STS refused the request, which is forged, or was signed for another server or key: %v", failure)
	}
	return callerIdentity{}, unavailable("ask STS", err)
}

// checkInstance checks that a caller that STS has identified is a running instance in one of the grant's accounts.
func (v *verifier) checkInstance(ctx context.Context, c *client, caller callerIdentity) (*evidence.Machine, error) {
	if !slices.Contains(v.spec.Accounts, caller.Account) {
		return nil, evidence.Refuse("account %.20q is not one of the grant's accounts", caller.Account)
	}
	match := instanceARNPattern.FindStringSubmatch(caller.ARN)
	if match == nil || match[2] != caller.Account {
		return nil, evidence.Refuse("%.200q is not an EC2 instance", caller.ARN).
			WithHint("the agent must use the instance's role: " +
				"remove other AWS credentials from its environment and from ~/.aws")
	}
	who := instanceRole{partition: match[1], account: match[2], role: match[3], instanceID: match[4]}
	id, now := who.instanceID, v.env.Now()

	found, owner, err := c.describeInstance(ctx, who, now)
	switch {
	case err != nil:
		// An unknown instance is a temporary error too, because EC2 takes a while to list a new instance.
		return nil, unavailable("have EC2 describe instance "+id+" in "+c.region, err).
			WithHint("if this continues, check the grant's region and assumeRole, " +
				"and that the server may call ec2:DescribeInstances")
	case owner != caller.Account:
		return nil, evidence.ForgedAudited("%.200q poses as an instance of account %.20q", caller.ARN, owner)
	case found.State == "stopped" || found.State == "stopping" || found.State == "":
		// An instance that was started again can call the server before EC2 reports its new state.
		return nil, api.Errorf(api.CodeUnavailable, "EC2 does not report instance %s as running yet", id)
	case found.State != "running" && found.State != "pending":
		return nil, evidence.Refuse("instance %s is %.20s", id, found.State)
	}
	if field := found.missingField(now); field != "" {
		return nil, api.Errorf(api.CodeUnavailable, "EC2 does not report the %s of instance %s yet", field, id)
	}

	machine := machineOf(found, who.account, who.role, c.region)
	// Tags can be late too, but only the grant's rules know which tags to expect.
	machine.Settling = found.isNew(now)
	return machine, nil
}

func machineOf(found instance, account, role, region string) *evidence.Machine {
	fields := claims{
		Account:         account,
		Role:            role,
		InstanceID:      found.ID,
		PrivateName:     found.PrivateName,
		PrivateIP:       found.PrivateIP,
		Region:          region,
		Zone:            found.Zone,
		VPC:             found.VPC,
		InstanceType:    found.Type,
		Image:           found.Image,
		InstanceProfile: found.Profile,
		Tags:            map[string]string{},
	}
	for _, tag := range found.Tags {
		fields.Tags[tag.Key] = tag.Value
	}

	machine := &evidence.Machine{Issuer: account, Subject: found.ID, Claims: rule.ClaimsOf(fields)}
	for _, address := range []string{found.PrivateIP, found.IPv6} {
		if ip, err := netip.ParseAddr(address); err == nil {
			machine.Addresses = append(machine.Addresses, ip)
		}
	}
	return machine
}

// unavailable returns a temporary error. The cause goes only to the server's log, because it may name the server's own
// role, which an unauthenticated client must not learn.
func unavailable(action string, cause error) *api.Error {
	err := api.Errorf(api.CodeUnavailable, "the server cannot %s now; its log has the cause", action)
	err.Private = cause.Error()
	return err
}

// Recheck implements [evidence.Rechecker].
func (v *verifier) Recheck(m *evidence.Machine) error {
	if !slices.Contains(v.spec.Accounts, m.Issuer) {
		return fmt.Errorf("its account %.20q is not in evidence.aws.accounts", m.Issuer)
	}
	return nil
}
