package roster_test

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func withRoot(t *testing.T) *rostertest.Fixture {
	f := withTokenGrant(t)
	f.CreateRoot()
	return f
}

func ofRoot(r *api.RotateRequest) { r.Name = api.KeysetRoot }

// reportPins syncs as an agent that learns pins, and has saved these.
func reportPins(m *rostertest.Machine, pins ...api.Pin) *api.SyncResponse {
	request := m.Next()
	request.LearnsPins, request.Pins = true, pins
	return must.Get(m.Send(request))
}

func TestPromoteOfTheRootNamesEachMemberThatLacksThePinWithItsFix(t *testing.T) {
	f := withRoot(t)
	a, off, outdated := f.Joined("g", "a"), f.Joined("g", "off"), f.Joined("g", "outdated")
	must.Equal(t, "asked to confirm without a rotation", reportPins(off, f.Pin).Confirm, false)
	f.Advance(2 * time.Hour)
	must.Get(rotate(t, f, api.RotateStage, ofRoot))

	told := reportPins(a, f.Pin)
	must.Equal(t, "the pins and the request to confirm", fmt.Sprint(len(told.Pins.Served), told.Confirm), "2 true")
	request := outdated.Next()
	request.Pins = []api.Pin{f.Pin}
	must.Equal(t, "an older agent is asked to confirm", must.Get(outdated.Send(request)).Confirm, false)
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote, ofRoot)), api.CodeBlocked,
		"the new pin: a, off; start", "too old to learn a pin: outdated; upgrade")

	must.Equal(t, "asked to confirm again", reportPins(a, told.Pins.Served...).Confirm, false)
	reportPins(outdated, told.Pins.Served...)
	ignore := func(r *api.RotateRequest) { r.IgnoreOffline = api.Duration(time.Hour) }
	f.SetPresence(off.Key, roster.Present)
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote, ofRoot, ignore)), api.CodeBlocked, "the new pin: off;")
	f.SetPresence(off.Key, roster.Absent)
	must.Contain(t, must.Get(rotate(t, f, api.RotatePromote, ofRoot, ignore)).Warnings[0], "offline", ": off;")
	must.Fail(t, errOf(rotate(t, f, api.RotateRetire, ofRoot)), api.CodeBlocked, "the new pin: off;")
}

func TestRetireOfTheRootWaitsForMachinesThatCannotSync(t *testing.T) {
	f := withRoot(t)
	f.SetGrant("manual", lab.Token, "approval: manual")
	wait := func(name string, pin api.Pin) {
		must.Get(f.Join(t.Context(), f.Machine(name).Key, api.JoinRequest{
			Grant: "manual", Name: name, Pins: []api.Pin{pin}, Evidence: rostertest.Token(f.Token("manual", 1)),
		}))
	}
	wait("early", f.Pin)
	must.Get(rotate(t, f, api.RotateStage, ofRoot))
	must.Contain(t, must.Get(rotate(t, f, api.RotatePromote, ofRoot)).Warnings[0], "locked or pending: early;")

	wait("late", f.Root().Pins().Signing)
	must.Fail(t, errOf(rotate(t, f, api.RotateRetire, ofRoot)), api.CodeBlocked, "locked or pending: early;")
}

func TestRetireOfTheRootNamesTheUnspentTicketsWithTheOldPin(t *testing.T) {
	f := withRoot(t)
	newTicket := func() string {
		f.Advance(time.Second)
		id, _, _ := strings.Cut(f.Token("g", 1), ".")
		return id
	}
	old := newTicket()
	must.Do(f.CancelTicket(t.Context(), rostertest.Admin, newTicket()))
	f.RotateRoot(api.RotateStage, api.RotatePromote)
	newTicket()

	must.Contain(t, must.Get(rotate(t, f, api.RotateRetire, ofRoot)).Warnings[0], "stop working: "+old+";")
}

func TestAbortOfTheRootWaitsForAMemberThatTrustsOnlyTheStagedPin(t *testing.T) {
	f := withRoot(t)
	a := f.Joined("g", "a")
	f.Joined("g", "silent")
	f.RotateRoot(api.RotateStage)
	staged := f.Root().Pins().Served[1]

	reportPins(a, staged)
	must.Fail(t, errOf(rotate(t, f, api.RotateAbort, ofRoot)), api.CodeBlocked, "only the staged pin: a;")
	reportPins(a, f.Pin, staged)
	must.Get(rotate(t, f, api.RotateAbort, ofRoot))
	must.Equal(t, "the aborted pin is known", reportPins(a, f.Pin, staged).Pins.Knows(staged), false)
}

func TestRetiredRootStaysInTheLineageAndCannotBeStagedAgain(t *testing.T) {
	f := withRoot(t)
	first := f.Root().Signing()
	f.RotateRoot(api.RotateStage, api.RotateAbort)
	for range 2 {
		f.RotateRoot(api.RotateStage, api.RotatePromote, api.RotateRetire)
	}

	lineage, pins := f.Root().Lineage(), f.Root().Pins()
	must.Do(lineage.Verify())
	must.Equal(t, "the lineage", fmt.Sprint(lineage.Pins()), fmt.Sprint(append(pins.Former, pins.Signing)))
	must.Equal(t, "retired roots", len(pins.Former), 2)
	must.Equal(t, "the first pin", pins.First, first.Pin())

	again := func(r *api.RotateRequest) {
		r.Cert, r.Key = pki.EncodeCerts(first.Cert()), must.Get(pki.EncodeKey(first.Key))
	}
	must.Fail(t, errOf(rotate(t, f, api.RotateStage, ofRoot, again)), api.CodeInvalid, "was retired")
}

func TestRootIsNotStagedWhileAnOlderServerRuns(t *testing.T) {
	f := withRoot(t)
	f.Configure(func(config *admission.Config) {
		config.OlderServers = func(context.Context) ([]api.ServerStatus, error) {
			return []api.ServerStatus{{Server: api.Server{ID: "elder"}}}, nil
		}
	})

	force := func(r *api.RotateRequest) { r.Force = true }
	must.Fail(t, errOf(rotate(t, f, api.RotateStage, ofRoot, force)), api.CodeBlocked, "earlier release", "elder")
	must.Equal(t, "roots", len(f.Root().Keypairs), 1)
	must.Get(rotate(t, f, api.RotateStage))
}

// lostKey is a key whose signer no longer has it.
type lostKey struct{ crypto.Signer }

func (lostKey) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) {
	return nil, errors.New("the key is gone")
}

func TestRootWhoseKeyIsLostIsReplacedOnlyByForceAndProvesNoSuccession(t *testing.T) {
	f := withRoot(t)
	// The ring hands out the same keyset for as long as the record is unchanged.
	signing := &f.Root().Keypairs[0]
	signing.Key = lostKey{signing.Key}

	must.Fail(t, errOf(rotate(t, f, api.RotateStage, ofRoot)), api.CodeBlocked, "cannot certify", "the key is gone")
	f.RotateRoot(api.RotateStage)
	must.Fail(t, f.Root().Lineage().Verify(), "", "not signed by the root before it")
	must.Equal(t, "the first pin", f.Root().Pins().First, f.Pin)
}
