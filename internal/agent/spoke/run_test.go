package spoke

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/test/must"
)

func TestOnlyTemporaryErrorsAndChangedSecretsAreRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reasons []string
		retry := retrier{log: discardLog, onWaiting: func(reason string) { reasons = append(reasons, reason) }}
		permanent := errors.New("permanent")
		results := []error{api.Errorf(api.CodeUnavailable, "temporary"), errSecretChanged, permanent, nil}

		err := retry.do(t.Context(), func() error {
			next := results[0]
			results = results[1:]
			return next
		})

		must.Equal(t, "error", err, permanent)
		must.Equal(t, "reasons", fmt.Sprint(reasons), "[temporary "+errSecretChanged.Error()+"]")
	})
}

func TestTimeoutNamesTheLastReasonToWait(t *testing.T) {
	events := agent.Events{Waiting: func(string) {}}
	lastReason := watchWaiting(&events)
	must.Contain(t, lastReason().Error(), "has not answered")

	// The agent clears its reason as it exits, which is before the timeout is reported.
	events.Waiting("pending approval")
	events.Waiting("")
	must.Equal(t, "reason", lastReason().Error(), "pending approval")
}
