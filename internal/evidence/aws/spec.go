package aws

import (
	"fmt"
	"net/url"
	"regexp"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
)

const maxAccounts = 256

var (
	accountPattern = regexp.MustCompile(`^[0-9]{12}$`)
	regionPattern  = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-[0-9]+$`)
	rolePattern    = regexp.MustCompile(`^[\w+=,.@/-]{1,512}$`)
)

// checkSpec returns an [*evidence.SpecError] for the first invalid field of a grant's settings.
func checkSpec(spec api.AWSSpec) error {
	const endpointForm = "an https URL; http is for loopback only"
	switch {
	case !isAccountList(spec.Accounts):
		return mustBe("accounts", fmt.Sprintf("1 to %d account IDs, of 12 digits each", maxAccounts))
	case spec.Region != "" && !regionPattern.MatchString(spec.Region):
		return mustBe("region", "a region, such as eu-west-1")
	case spec.AssumeRole != "" && !rolePattern.MatchString(spec.AssumeRole):
		return mustBe("assumeRole", "a role's name, not its ARN")
	case spec.STSEndpoint != "" && !isEndpoint(spec.STSEndpoint):
		return mustBe("stsEndpoint", endpointForm)
	case spec.EC2Endpoint != "" && !isEndpoint(spec.EC2Endpoint):
		return mustBe("ec2Endpoint", endpointForm)
	}
	return nil
}

func mustBe(field, form string) error {
	return &evidence.SpecError{Field: field, Err: fmt.Errorf("it must be %s", form)}
}

func isAccountList(accounts []string) bool {
	for _, account := range accounts {
		if !accountPattern.MatchString(account) {
			return false
		}
	}
	return len(accounts) > 0 && len(accounts) <= maxAccounts
}

func isEndpoint(raw string) bool {
	u, err := url.Parse(raw)
	return err == nil && u.RawQuery == "" && evidence.IsSecure(u)
}
