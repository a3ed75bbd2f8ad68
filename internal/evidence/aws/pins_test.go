package aws_test

import (
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestProofForTheOldPinIsAcceptedUntilRetire(t *testing.T) {
	f, a := trusting(t)
	f.CreateRoot()
	prover := proverAs{t: t, Credentials: a.Launch(worker)}

	f.RotateRoot(api.RotateStage, api.RotatePromote)
	must.Get(f.Machine("a").Prove("g", prover))
	f.RotateRoot(api.RotateRetire)
	f.MustRefuse(f.Machine("b").Prove("g", prover))("SignatureDoesNotMatch")
}
