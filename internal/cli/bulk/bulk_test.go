package bulk

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestRefusalsStopNoOtherRequestButAnOutageDoes(t *testing.T) {
	selected := make([]api.Member, 500)
	countRequests := func(failure error) int {
		var sent atomic.Int64
		results := Run(selected, func(api.Member) (*api.Outcome, error) {
			sent.Add(1)
			return nil, failure
		})
		hasSucceeded := func(result Result[api.Member]) bool { return result.Err == nil }
		must.Equal(t, "a request has succeeded", slices.ContainsFunc(results, hasSucceeded), false)
		return int(sent.Load())
	}

	must.Equal(t, "requests despite refusals", countRequests(api.Errorf(api.CodeBlocked, "no")), len(selected))
	if sent := countRequests(errors.New("no answer")); sent > maxFailuresInARow+parallelRequests {
		t.Errorf("%d requests were sent to a server that does not answer", sent)
	}
}
