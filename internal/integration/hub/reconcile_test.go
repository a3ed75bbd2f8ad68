package hub

import (
	"context"
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// failingPass returns a pass for an empty roster that always fails with err, and the number of its attempts.
func failingPass(err error) (*pass, *int) {
	attempts := new(int)
	reconcile := func(context.Context, Roster) error {
		*attempts++
		return err
	}
	return &pass{members: spokes{}, reconcile: reconcile}, attempts
}

func TestServerWithoutSpokesNeedsNoRightsAndStopsCallingTheHub(t *testing.T) {
	p, attempts := failingPass(apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no rights")))
	must.Do(p.run(t.Context()))
	must.Do(p.run(t.Context()))
	must.Equal(t, "attempts", *attempts, 1)

	p.members = spokes{activeSpoke("paris")}
	must.Fail(t, p.run(t.Context()), api.CodeUnavailable, "no rights")
}

func TestServerWithoutSpokesKeepsLookingForLeftoversDuringAnOutage(t *testing.T) {
	p, attempts := failingPass(errors.New("connection refused"))
	for range 2 {
		must.Fail(t, p.run(t.Context()), api.CodeUnavailable, "connection refused")
	}
	must.Equal(t, "attempts", *attempts, 2)
}
