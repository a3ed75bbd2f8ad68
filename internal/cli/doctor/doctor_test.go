package doctor

import (
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/test/must"
)

// The end-to-end tests cause the other problems for real, but no test may set the machine's clock.
func TestClockThatIsOffEitherWayFails(t *testing.T) {
	verdicts := map[time.Duration]api.Verdict{
		time.Second: api.VerdictOK,
		time.Hour:   api.VerdictFail,
		-time.Hour:  api.VerdictFail,
	}
	for skew, want := range verdicts {
		var f findings.List
		CheckClock(&f, time.Now(), time.Now().Add(skew))
		must.Equal(t, skew.String(), f.Checks[0].Verdict, want)
	}
}
