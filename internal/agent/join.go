package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/callback"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
)

// maxChallenges limits the challenges in one join. No kind of evidence needs this many.
const maxChallenges = 4

// joiner gets the member key admitted. It joins, presents fresh evidence when the grant requires that, and offers a new
// key when the member is locked.
type joiner struct {
	config   JoinConfig
	log      *slog.Logger
	state    *savedState
	conn     *connection
	clock    *serverClock
	links    *linkSet
	progress *progress

	// forgotten is set while the state says that the agent has joined, but the server does not know the member key.
	forgotten bool
}

func (j *joiner) mustJoin() bool { return !j.state.Joined() || j.forgotten }

// markForgotten makes the agent join again.
func (j *joiner) markForgotten() {
	j.log.Warn("the server no longer knows this machine; joining again", "member", j.state.Member.Name)
	j.forgotten = true
}

// join asks for admission. It does not save the result, which is saved with the first sync request. A crash before then
// is harmless, because a second join with the same key returns the same member.
func (j *joiner) join(ctx context.Context, addresses []netip.Addr) error {
	response, err := j.answerChallenges(ctx, api.JoinRequest{
		Grant:     j.state.Grant,
		Name:      j.requestedName(),
		Agent:     j.config.AgentName,
		Addresses: addresses,
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok && j.forgotten && !refusal.Code.Temporary() {
		return api.Errorf(api.CodeUnknownMember,
			"the server no longer knows member %s, and this machine cannot join again: %v",
			j.state.Member.Name, refusal,
		).WithHint("%s", refusal.Hint)
	}
	if err != nil {
		return err
	}
	if err := checkNames(response.Member, response.Plan, nil); err != nil {
		return err
	}

	member := response.Member
	j.forgotten = false
	j.state.Member = member
	j.state.JoinedWith = j.config.ticketIdentity()
	if member.State == api.StateActive {
		j.state.Plan = response.Plan
	}

	j.log.Info("joined",
		"member", member.Name, "grant", member.Grant, "state", member.State, "fingerprint", j.state.KeyID.Short())
	if j.config.Name != "" && j.config.Name != member.Name {
		j.log.Warn("the server named this member, and --name has no effect", "member", member.Name)
	}
	return nil
}

func (j *joiner) requestedName() string {
	if j.forgotten {
		return cmp.Or(j.config.invitedName(), j.state.Member.Name)
	}
	return j.state.Name
}

// reattest presents fresh evidence. A grant with reattest requires that before the member gets anything new, and a
// grant with tpm.quote requires it after each restart.
func (j *joiner) reattest(ctx context.Context, addresses []netip.Addr) error {
	_, err := j.answerChallenges(ctx, api.JoinRequest{
		Grant:     j.state.Member.Grant,
		Name:      j.state.Member.Name,
		Addresses: addresses,
		Reattest:  true,
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeInvalid {
		return api.Errorf(api.CodeReattest,
			"the grant has reattest or tpm.quote, so this machine must show fresh evidence: %v", refusal,
		).WithHint("%s", refusal.Hint)
	}
	if err == nil {
		j.links.retryNow.Ring() // The server may have refused the links for the lack of this evidence.
	}
	return err
}

// answerChallenges sends the request without evidence, and then repeats it with the answer to each challenge. It
// returns the first response that is not a challenge.
func (j *joiner) answerChallenges(ctx context.Context, request api.JoinRequest) (*api.JoinResponse, error) {
	request.Run = j.state.runID
	request.Pins = j.state.TrustedPins().Served

	var stopCallback func()
	defer func() {
		if stopCallback != nil {
			stopCallback()
		}
	}()

	for range maxChallenges + 1 {
		response, err := j.conn.server.Join(ctx, request)
		if err != nil {
			addEvidenceAdvice(err, request.Evidence)
			return nil, err
		}
		j.clock.set(response.Time)

		challenge := response.Challenge
		if challenge == nil {
			return response, nil
		}
		if challenge.CallbackPort != 0 && stopCallback == nil {
			stopCallback = j.listenForCallback(challenge.CallbackPort)
		}

		request.Evidence, err = j.prove(ctx, challenge)
		if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the server does not stop sending challenges")
}

// addEvidenceAdvice extends the hint of an error that rejects the evidence as not genuine, with advice for that kind of
// evidence. It leaves other errors alone.
func addEvidenceAdvice(err error, sent *api.Evidence) {
	refusal, ok := errors.AsType[*api.Error](err)
	if ok && refusal.Code == api.CodeNotGenuine && sent != nil {
		refusal.Hint = strings.TrimPrefix(kinds.Advice(sent.Kind)+"; "+refusal.Hint, "; ")
	}
}

// listenForCallback lets the server connect back to this machine, until stop is called. A failure to listen is only a
// warning. The port may be in use on just one of the machine's addresses, and the server decides whether that matters.
func (j *joiner) listenForCallback(port int) (stop func()) {
	stop, err := callback.Listen(port, j.conn.key.signer)
	if err != nil {
		j.log.Warn("cannot listen for the server's callback", "error", err)
		return func() {}
	}
	return stop
}

// prove answers one challenge.
func (j *joiner) prove(ctx context.Context, challenge *api.Challenge) (*api.Evidence, error) {
	prover, ok := kinds.Provers(j.config.Sources)[challenge.Kind]
	if !ok {
		return nil, api.Errorf(api.CodeInvalid,
			"the grant takes %.40q evidence, which this muster cannot give", challenge.Kind,
		).WithHint("upgrade muster on this machine")
	}

	// If the timeout passes while the prover is blocked, the error should name the prover and not the server.
	earlierReason := j.progress.waitingFor
	if earlierReason == nil {
		j.progress.waitingFor = fmt.Errorf("the source of the %s evidence has not answered", challenge.Kind)
	}
	proof, err := prover.Prove(ctx, evidence.Question{
		Params: challenge.Params,
		Key:    j.conn.key.signer,
		KeyID:  j.state.KeyID,
		Pin:    j.state.Pin,
		Now:    j.clock.now(),
	})
	if err != nil {
		return nil, err
	}
	j.progress.waitingFor = earlierReason

	return &api.Evidence{Kind: challenge.Kind, Proof: proof}, nil
}

// offerNextKey asks the server to record the state's NextKey as a candidate for the locked member. From then on the
// agent uses the new key, and waits for an administrator to approve it.
func (j *joiner) offerNextKey(ctx context.Context) error {
	offered, err := j.conn.openKey(j.state.NextKey)
	if err != nil {
		return err
	}

	// If the member was forgotten in the meantime, the agent joins again with the new key.
	request := api.OfferRequest{Key: offered.id}
	err = j.conn.server.Offer(ctx, request)
	if api.CodeOf(err) == api.CodeReattest {
		err = j.reattest(ctx, nil)
		if err == nil {
			err = j.conn.server.Offer(ctx, request)
		}
	}
	if err != nil && api.CodeOf(err) != api.CodeUnknownMember {
		return err
	}

	next := j.state.draft()
	next.Key = next.NextKey
	next.KeyID = offered.id
	next.NextKey = ""
	next.Pending = nil
	if err := j.state.commit(next); err != nil {
		return err
	}

	// The open connections and links were authenticated with the old key.
	j.conn.closeIdle()
	j.links.closeAll()
	return j.conn.useKey(offered, j.state.State)
}
