package e2e

import (
	"errors"
	"strconv"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// revokingByFetchedCRL is the step of TestEveryWriteCanFail in which an apply causes a fetch, and the fetched CRL
// revokes a member.
func revokingByFetchedCRL(tr *trial) (act, check func()) {
	tr.joined()
	factory, site := lab.NewFactory(tr), lab.StartCRLServer(tr)
	site.Publish(factory.CRL(tr, 1))
	grant := tempFile(tr, lab.Grant("devices", deviceEvidence(factory.Root, "crlURLs",
		"["+site.URL+"], crls: "+strconv.Quote(factory.Intermediate()))))
	apply, device := tr.server.Admin("apply", "-f", grant), factory.Device(tr, "device")
	apply.Run(tr)
	deviceAgent(tr, tr.server, "device", device).Run(tr)
	site.Publish(factory.CRL(tr, 2, lab.Revoking(tr, lab.ReadFile(tr, device), 1)))

	act = func() {
		tr.do(apply)
		lab.Await(tr, "the revocation", func() error {
			tr.revive()
			member, err := tr.admin.Member(tr.Context(), "device")
			if err == nil && member.State != api.StateRevoked {
				return errors.New("the member is " + string(member.State))
			}
			return err
		})
	}
	return act, func() {
		must.Contain(tr, awaitRevoked(tr, tr.server, "device").Reason, "CRL 2")
		tr.server.Admin("forget", "device").Run(tr)
	}
}
