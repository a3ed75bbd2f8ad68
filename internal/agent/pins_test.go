package agent_test

import (
	"context"
	"crypto"
	"errors"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

// joinUnderRoot gives the server a root, and joins with its pin.
func (r *rig) joinUnderRoot() {
	r.CreateRoot()
	r.config.Join.Ticket.Pin = r.Pin
	must.Get(r.runOnce())
}

func (r *rig) savedPins() api.Pins { return must.Get(state.Dir(r.dir).Load()).TrustedPins() }

func (r *rig) promoteRoot() error {
	request := api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: api.KeysetRoot}, Step: api.RotatePromote}
	_, err := r.Rotate(r.t.Context(), "admin", request)
	return err
}

func TestPinIsConfirmedOnlyOnceItIsSaved(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.joinUnderRoot()
		r.RotateRoot(api.RotateStage)

		answered := false
		r.onStep(func(what string) error {
			answered = answered || what == "after sync"
			if answered && what == "before save" {
				return errors.New("the disk is full")
			}
			return nil
		})
		_, err := r.runOnce()
		must.Fail(t, err, "", "the disk is full")
		must.Fail(t, r.promoteRoot(), api.CodeBlocked, "node-1")

		r.onStep(nil)
		must.Get(r.runOnce())
		must.Do(r.promoteRoot())
	})
}

func TestServiceWithANewTicketStartsWithoutAServerAndChecksTheTicketLater(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.joinUnderRoot()
		r.RotateRoot(api.RotateStage, api.RotatePromote, api.RotateRetire)
		newPin, readyBefore := r.Root().Pins().Signing, r.readyCount()
		r.config.Join.Ticket.Pin = newPin

		r.setUnreachable(true)
		_, err := r.runOnce()
		must.Fail(t, err, api.CodeInvalid, "no server could be asked")
		stop := r.startService()
		must.Equal(t, "signals of readiness", r.readyCount(), readyBefore+1)
		must.Equal(t, "the pin before the check", r.savedPins().Signing, r.Pin)

		r.setUnreachable(false)
		time.Sleep(time.Minute)
		must.Equal(t, "the error", stop(), context.Canceled)
		must.Equal(t, "the pin after the check", r.savedPins().Signing, newPin)
	})
}

func TestServiceEndsOnceItsTicketTurnsOutToBeOfAnotherMuster(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.joinUnderRoot()
		r.config.Join.Ticket.Pin = api.Pin{2}
		r.setUnreachable(true)
		stop := r.startService()

		r.setUnreachable(false)
		time.Sleep(time.Minute)
		must.Fail(t, stop(), api.CodeInvalid, "is member node-1 of the one with pin")
	})
}

// claimingServer is another muster, which says that the member's pin used to be its own.
type claimingServer struct {
	agent.Server
	response *api.PinsResponse
}

func (s claimingServer) AskPins(context.Context) (*api.PinsResponse, error) { return s.response, nil }

func TestTicketOfAMusterThatOnlyClaimsTheMembersPinIsRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.joinUnderRoot()
		other := must.Get(pki.NewCA("other", time.Now()))
		claim := &api.PinsResponse{
			Pins:    api.Pins{Signing: other.Pin(), Served: []api.Pin{other.Pin()}, Former: []api.Pin{r.Pin}},
			Lineage: pki.EncodeCerts(r.Root().Signing().Cert(), must.Get(other.CertifySuccessor(other))),
		}

		connect := r.config.Network.Connect
		r.config.Network.Connect = func(addresses []string, pin api.Pin, key crypto.Signer) (agent.Server, error) {
			server, err := connect(addresses, pin, key)
			if pin == other.Pin() {
				server = claimingServer{server, claim}
			}
			return server, err
		}
		r.config.Join.Ticket.Pin = other.Pin()

		_, err := r.runOnce()
		must.Fail(t, err, api.CodeInvalid, "is member node-1 of the one with pin")
		must.Equal(t, "the saved pin", r.savedPins().Signing, r.Pin)
	})
}
