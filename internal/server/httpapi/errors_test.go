package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/must"
)

func TestRefusalsLeaveRoomInTheLogForFaults(t *testing.T) {
	oneLineEach := &logRate{
		refusals:   rate.NewLimiter(0, 1),
		faults:     rate.NewLimiter(0, 1),
		retryLater: rate.Sometimes{Interval: time.Hour},
	}
	pending := api.Errorf(api.CodePending, "wait")
	forged := evidence.Forged("no")
	retryLater := api.Errorf(api.CodeUnavailable, "too many wait").WithRetryAfter(time.Second)

	for i, step := range []struct {
		err    error
		logged bool
	}{
		{pending, true},
		{retryLater, true},
		{retryLater, false},
		{forged, true},
		{forged, false},
		{pending, true},
		{errors.Join(ledger.ErrStore, context.Canceled), false},
		{ledger.ErrStore, true},
		{io.EOF, false},
	} {
		must.Equal(t, fmt.Sprint("error ", i, " is logged"), oneLineEach.allows(step.err), step.logged)
	}
}
