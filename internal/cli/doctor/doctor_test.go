package doctor

import (
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/test/must"
)

// test/e2e causes the other faults for real. No test may set the machine's clock.
func TestClockThatIsOffEitherWayFails(t *testing.T) {
	for skew, want := range map[time.Duration]api.Verdict{time.Second: api.VerdictOK, time.Hour: api.VerdictFail, -time.Hour: api.VerdictFail} {
		var f findings.List
		Clock(&f, time.Now(), time.Now().Add(skew))
		must.Equal(t, skew.String(), f.Checks[0].Verdict, want)
	}
}
