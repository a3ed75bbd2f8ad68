package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// alreadyTaken is part of the refusal of a step that is repeated after it has succeeded.
var alreadyTaken = map[api.RotateStep]string{
	api.RotateStage:   "rotate promote",
	api.RotatePromote: "rotate retire",
	api.RotateRetire:  "no rotation under way",
	api.RotateAbort:   "no rotation under way",
}

// rootSteps are the steps of TestEveryWriteCanFail for a rotation of the root.
var rootSteps = map[string]step{
	"root stage":    rotatingRoot(api.RotateStage),
	"root promote":  rotatingRoot(api.RotateStage, api.RotatePromote),
	"root retire":   rotatingRoot(api.RotateStage, api.RotatePromote, api.RotateRetire),
	"root abort":    rotatingRoot(api.RotateStage, api.RotateAbort),
	"root recovery": recoveringFromARotation,
}

// rotatingRoot runs the last of the steps under the fault, and then has the node sync.
func rotatingRoot(steps ...api.RotateStep) step {
	last := steps[len(steps)-1]
	return func(tr *trial) (act, check func()) {
		tr.serve()
		tr.do(tr.agent())
		first := pinsIn(tr.path(nodeDir)).Signing
		for _, earlier := range steps[:len(steps)-1] {
			tr.do(rootCommand(tr.server, earlier))
			tr.do(tr.agent())
		}
		must.Get(tr.admin.Status(tr.Context())) // The trial's own client learns the pins too.

		act = func() {
			tr.runWithRetry(rootCommand(tr.server, last), 0, alreadyTaken[last])
			tr.do(tr.agent())
		}
		return act, func() {
			// A server learns of a commit that was reported as failed a moment later.
			saved := pinsIn(tr.path(nodeDir))
			lab.Await(tr, "the node's pins on the server", func() error {
				if served := tr.server.Status(tr).Pins; !served.Equal(saved) {
					return fmt.Errorf("the server has %v, and the node has %v", served, saved)
				}
				return nil
			})
			must.Equal(tr, "the first root signs", saved.Signing == first, !slices.Contains(steps, api.RotatePromote))
			must.Equal(tr, "the first root is trusted", saved.Trusts(first), last != api.RotateRetire)
			must.Equal(tr, "two roots are trusted", len(saved.Served) == 2,
				last == api.RotateStage || last == api.RotatePromote)
		}
	}
}

// recoveringFromARotation gives a new ticket to a node that has missed a whole rotation.
func recoveringFromARotation(tr *trial) (act, check func()) {
	tr.serve()
	tr.do(tr.agent())
	for _, step := range []api.RotateStep{api.RotateStage, api.RotatePromote, api.RotateRetire} {
		tr.do(rootCommand(tr.server, step).With("--force"))
		must.Get(tr.admin.Status(tr.Context()))
	}

	// The ticket needs no token, because the node is a member already.
	pins := tr.server.Status(tr).Pins
	tr.ticket = tempFile(tr, api.Ticket{Addresses: []string{tr.server.Address}, Pin: pins.Signing, Grant: "g"}.Encode())
	return func() { tr.do(tr.agent()) }, func() {
		must.Equal(tr, "the node has the server's pins", pinsIn(tr.path(nodeDir)).Equal(pins), true)
	}
}

// This is TestKillsAtRandomInstantsLoseNothing, with a step of a rotation before each round.
func TestKillsAtRandomInstantsOfARootRotationLoseNoMember(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	random := rand.New(rand.NewPCG(*killsSeed, 1)) //nolint:gosec // A run must be repeatable from its seed.
	s := &killTest{T: t, random: random, server: lab.StartMuster(t)}
	s.admin = must.Get(client.Open(filepath.Join(s.server.DataDir, "admin.yaml")))
	defer s.admin.Close()
	s.server.Apply(t, "g", lab.Token)

	members := s.round(nil, 0)
	for _, step := range []api.RotateStep{
		api.RotateStage, api.RotateAbort, api.RotateStage, api.RotatePromote, api.RotateRetire,
	} {
		s.takeRootStep(step)
		members = append(members, s.round(members, 1)...)

		pins := must.Get(s.admin.Status(t.Context())).Pins
		for _, m := range members {
			must.Equal(t, fmt.Sprintf("%s has the pins after %s", m.name, step), pinsIn(m.dir).Equal(pins), true)
		}
	}
	s.checkAll()

	roots := must.Get(pki.ParseCerts(s.server.Admin("ca", "export", api.KeysetRoot).Run(t)))
	must.Equal(t, "roots", len(roots), 1)
	must.Equal(t, "retired roots", len(s.server.Status(t).Pins.Former), 1)
	t.Logf("seed %d: %d kills", *killsSeed, s.kills())
}

// takeRootStep kills the server at a random instant of a step, and then repeats the step. No step is forced, so every
// member must have confirmed the pin despite the kills.
func (s *killTest) takeRootStep(step api.RotateStep) {
	first := rootCommand(s.server, step).Start(s)
	time.Sleep(time.Duration(s.random.Float64() * float64(s.pace)))
	s.server.Stop(s, syscall.SIGKILL)
	first.Kill()
	first.Wait(s)
	s.server.Restart(s)
	s.admin.Close()

	if again := rootCommand(s.server, step).Try(); again.Status != 0 {
		must.Contain(s, again.Stderr, alreadyTaken[step])
	}
}
