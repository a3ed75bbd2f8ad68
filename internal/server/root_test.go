package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/must"
)

// forceRootSteps takes steps of a rotation of the root, and waits until the server serves the result.
func (r running) forceRootSteps(t *testing.T, steps ...api.RotateStep) api.Pins {
	for _, step := range steps {
		request := api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: api.KeysetRoot}, Step: step, Force: true}
		must.Get(r.admission.Rotator.Rotate(t.Context(), "test", request))
	}
	lab.Await(t, "a certificate under each root", func() error {
		if !slices.Equal(r.roots.Ready(), r.roots.Pins().Served) {
			return errors.New("one is missing")
		}
		return nil
	})
	return r.roots.Pins()
}

// ticketWith returns a ticket with the token, as the server would encode it now.
func (r running) ticketWith(token string) *api.Ticket {
	ticket := api.Ticket{Grant: "g", Token: token, Addresses: []string{r.address}}
	return new(must.Get(api.ParseTicket(r.encodeTicket(ticket))))
}

func syncOnce(t *testing.T, dir string, ticket *api.Ticket) (*state.State, error) {
	_, err := agent.Run(t.Context(), fleet.Once(dir, ticket, filepath.Base(dir)))
	return must.Get(state.Dir(dir).Load()), err
}

// firstWait returns the first reason for which an agent waits.
func firstWait(t *testing.T, dir string, ticket *api.Ticket) (reason string) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config := fleet.Once(dir, ticket, filepath.Base(dir))
	config.Events.Waiting = func(waiting string) {
		if reason == "" {
			reason = waiting
			stop()
		}
	}
	_, _ = agent.Run(ctx, config) // The reason says why it has not succeeded.
	return reason
}

func machineDir(t *testing.T, name string) string {
	dir := filepath.Join(t.TempDir(), name)
	must.Do(os.Mkdir(dir, 0o700))
	return dir
}

func TestServerPresentsTheRootThatTheClientAsksFor(t *testing.T) {
	config := newConfig(t)
	r := start(t, config)
	presented := func(asked api.Pin) api.Pin {
		config := must.Get(transport.ClientConfig(asked, must.Get(pki.NewKey())))
		config.VerifyConnection = nil
		conn := must.Get(tls.Dial("tcp", r.address, config))
		defer conn.Close()
		return api.PinOf(conn.ConnectionState().PeerCertificates[1].RawSubjectPublicKeyInfo)
	}
	old, aborted := r.pin, r.forceRootSteps(t, api.RotateStage).Served[1]
	must.Equal(t, "the staged root", presented(aborted), aborted)
	must.Equal(t, "the default while staged", presented(api.Pin{1}), old)
	r.forceRootSteps(t, api.RotateAbort)
	must.Equal(t, "in place of the aborted root", presented(aborted), old)

	promoted := r.forceRootSteps(t, api.RotateStage, api.RotatePromote).Signing
	r.stop()
	r = start(t, config)
	must.Equal(t, "the previous root", presented(old), old)
	must.Equal(t, "the default once promoted", presented(api.Pin{1}), promoted)
	r.forceRootSteps(t, api.RotateRetire)
	must.Equal(t, "in place of the retired root", presented(old), promoted)
}

func TestRetireEndsTheConnectionsAndLinksUnderTheOldRootAndNoOthers(t *testing.T) {
	r := start(t, newConfig(t))
	token := r.grant(t, "g")
	underOld := r.joined(t, "g", token)
	oldLink := must.Get(underOld.link())
	must.Get(underOld.sync(underOld.next()))

	r.pin = r.forceRootSteps(t, api.RotateStage, api.RotatePromote).Signing
	underNew := r.joined(t, "g", token)
	newLink := must.Get(underNew.link())
	must.Get(underOld.sync(underOld.next()))

	r.forceRootSteps(t, api.RotateRetire)
	_, err := underOld.sync(underOld.next())
	must.Fail(t, err, api.CodeUnavailable, "no longer served")
	select {
	case <-oldLink.Done():
	case <-time.After(lab.Timeout):
		t.Fatal("the link under the retired root is still open")
	}

	must.Get(underNew.sync(underNew.next()))
	select {
	case <-newLink.Done():
		t.Error("the link under the new root was closed")
	default:
	}
}

func TestAgentFollowsTwoRotationsAndAnAbortWithItsFirstTicket(t *testing.T) {
	r := start(t, newConfig(t))
	ticket, dir := r.ticketWith(r.grant(t, "g")), machineDir(t, "a")
	must.Get(syncOnce(t, dir, ticket))

	// Each group of steps happens while the agent is off.
	stage, promote, retire := api.RotateStage, api.RotatePromote, api.RotateRetire
	for _, steps := range [][]api.RotateStep{
		{stage}, {api.RotateAbort}, {stage, promote}, {retire, stage}, {promote, retire}, {},
	} {
		want := r.forceRootSteps(t, steps...)
		saved := must.Get(syncOnce(t, dir, ticket))
		must.Equal(t, fmt.Sprint("the pins after ", steps), fmt.Sprint(saved.Pins), fmt.Sprint(want))
		must.Equal(t, "the pin for an earlier release", saved.Pin, want.Signing)
	}
}

func TestAgentThatMissedARotationRecoversOnlyWithATicketOfItsOwnMuster(t *testing.T) {
	r, unrelated := start(t, newConfig(t)), start(t, newConfig(t))
	token, dir := r.grant(t, "g"), machineDir(t, "a")
	oldTicket := r.ticketWith(token)
	before := must.Get(syncOnce(t, dir, oldTicket))
	for range 2 {
		r.forceRootSteps(t, api.RotateStage, api.RotatePromote, api.RotateRetire)
	}

	must.Contain(t, firstWait(t, dir, oldTicket), "give the agent a new ticket")
	must.Contain(t, firstWait(t, machineDir(t, "new"), oldTicket), "make a new ticket")
	_, err := syncOnce(t, dir, unrelated.ticketWith(unrelated.grant(t, "g")))
	must.Fail(t, err, api.CodeInvalid, "is member a of the one with pin")

	after := must.Get(syncOnce(t, dir, r.ticketWith(token)))
	must.Equal(t, "the member", after.Member, before.Member)
	must.Equal(t, "the key", after.KeyID, before.KeyID)
	must.Equal(t, "the old pin is trusted", after.Pins.Trusts(oldTicket.Pin), false)
}

func TestAgentDoesNotReturnToARetiredRootAfterARestore(t *testing.T) {
	config := newConfig(t)
	r := start(t, config)
	token, dir := r.grant(t, "g"), machineDir(t, "a")
	oldTicket := r.ticketWith(token)
	before := must.Get(syncOnce(t, dir, oldTicket))
	r.stop()
	restored := newConfig(t)
	lab.Cmd("cp", "-a", config.DataDir, restored.DataDir).Run(t)

	r = start(t, config)
	r.forceRootSteps(t, api.RotateStage, api.RotatePromote, api.RotateRetire)
	must.Get(syncOnce(t, dir, r.ticketWith(token)))
	r.stop()

	r = start(t, restored)
	must.Contain(t, firstWait(t, dir, r.ticketWith(token)), "never trusted again")

	// This is the remedy in the manual.
	r.forceRootSteps(t, api.RotateStage, api.RotatePromote, api.RotateRetire)
	must.Equal(t, "the member", must.Get(syncOnce(t, dir, r.ticketWith(token))).Member, before.Member)
}

func TestAdministratorDoesNotReturnToARetiredRootAfterARestore(t *testing.T) {
	r := start(t, newConfig(t))
	old := r.pin
	r.forceRootSteps(t, api.RotateStage)
	backup := r.saveBackup(t)

	saved := must.Get(client.ReadCredentials(r.dir.File(AdminFile)))
	connect := func() *client.Client {
		saved.Addresses = []string{r.address}
		c := must.Get(client.NewFollowing(saved, func(next client.Credentials) error {
			saved = next
			return nil
		}))
		t.Cleanup(c.Close)
		return c
	}
	must.Get(connect().Status(t.Context()))
	r.forceRootSteps(t, api.RotatePromote, api.RotateRetire)
	must.Get(connect().Status(t.Context()))
	r.stop()

	config := r.successorConfig(t)
	must.Get(Restore(t.Context(), config, backup))
	r = start(t, config)
	must.Equal(t, "the restored server's pin", must.Get(connect().Status(t.Context())).Pin, old)
	must.Equal(t, "the retired pin is trusted", saved.Pins().Trusts(old), false)

	abort := api.RotateRequest{Step: api.RotateAbort, Force: true}
	abort.Name = api.KeysetRoot
	_, err := connect().Rotate(t.Context(), abort)
	must.Fail(t, err, api.CodeBlocked, "would lock you out")
}
