package devicecert_test

import (
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestProofForTheOldPinIsAcceptedUntilRetire(t *testing.T) {
	f, factory := trusting(t)
	f.CreateRoot()

	f.RotateRoot(api.RotateStage, api.RotatePromote)
	must.Get(f.Machine("a").Prove("g", proverOf(factory.Device(t, "a"))))
	f.RotateRoot(api.RotateRetire)
	f.MustRefuse(f.Machine("b").Prove("g", proverOf(factory.Device(t, "b"))))("did not sign")
}
