package crls

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func TestForgedListIsNotReportedAsHealthy(t *testing.T) {
	factory, now := lab.NewFactory(t), time.Now()
	cas := must.Get(pki.ParseCerts(factory.Root + factory.Intermediate()))
	device := must.Get(pki.ParseCerts(lab.ReadFile(t, factory.Device(t, "box"))))[0]

	// The grant lacks the intermediate CA, which the server knows only from a member's chain.
	verdicts := func(served string) string {
		lists, err := crl.Merge(nil, must.Get(crl.Parse([]byte(served))), crl.NewChain(device, cas).Issuers(), now)
		source := crl.Source{Lists: lists}
		if err != nil {
			source.Failure = err.Error()
		}
		g := devicecrl.Grant{Set: &crl.Set{Settings: &crl.Settings{}, Sources: []crl.Source{source}}}

		found := &findings.List{}
		examineSource(found, g, source)
		for _, list := range g.Current() {
			examineExpiry(found, g.Name, list, now)
		}
		var all []api.Verdict
		for _, check := range found.Checks {
			all = append(all, check.Verdict)
		}
		return fmt.Sprint(all)
	}

	must.Equal(t, "the verdicts on a genuine list", verdicts(factory.CRL(t, 1)), "[ok]")
	must.Equal(t, "the verdicts on a forged list", verdicts(factory.Line(t, "line 1").CRL(t, 1)), "[fail]")
}
