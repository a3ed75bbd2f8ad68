package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/cli/doctor"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/punch"
)

// evidenceCheckTimeout limits the wait for a source of evidence. An agent would wait for the source without a limit.
const evidenceCheckTimeout = 20 * time.Second

// nodeExamination holds what the checks of `muster doctor` on a node have in common.
type nodeExamination struct {
	found    *findings.List
	dir      state.Dir
	config   agent.Config
	evidence *evidenceFlags
	// saved is the agent's state. It is empty if the agent has never run.
	saved *state.State

	// addresses, pins and grant are those that the agent would use with these flags.
	addresses []string
	pins      api.Pins
	grant     string
	// serverIsOld is set once the server has turned out not to have [api.PathCheck].
	serverIsOld bool
}

// examineNode checks the agent's files, the kubelet, the way to the server, the membership and the evidence. It changes
// nothing.
func (f *agentFlags) examineNode(ctx context.Context, dir state.Dir, log *slog.Logger) []api.Check {
	found := &findings.List{Group: "node"}
	f.useInstalledTicket(dir)
	config, err := f.agentConfig(dir, log)
	if err != nil {
		found.Fail("state", err, "correct the flag or the file that the error names")
		return found.Checks
	}
	e := &nodeExamination{found: found, dir: dir, config: config, evidence: &f.evidence, saved: new(state.State)}

	if err := f.checkInputs(dir, config); err != nil {
		found.Fail("inputs", err, "correct the flag or the file that the error names")
	}

	// agentConfig has just read the state without an error.
	if saved, _ := dir.Load(); saved != nil {
		// On a clone, the other checks would describe the original machine's member, and would use its key.
		if err := config.Machine.CheckNotCloned(saved); err != nil {
			found.Fail("machine", err, err.Hint)
			return found.Checks
		}

		e.saved = saved
		doctor.CheckFileModes(found, string(dir))
		e.checkCertificates()
		for _, file := range saved.Unwritten {
			found.Fail("output", file, "fix the cause; a running agent then updates the file by itself")
		}
		f.examineKubelet(ctx, found, dir, saved)
		e.checkLink()
	}

	e.chooseServer()
	if !doctor.CheckAddresses(ctx, found, e.addresses, e.pins) {
		if relays := e.saved.Relays; len(relays) > 0 {
			found.Warn("relay",
				"no relay leads to the server, so a direct link that is open now cannot be opened again",
				"check these relays, and that the server is registered there: "+commaList(relays))
		}
		return found.Checks
	}
	if e.saved.Joined() {
		e.checkMember(ctx)
	}
	e.checkEvidence(ctx)
	return found.Checks
}

// chooseServer combines the saved state, the ticket and --server into the addresses, the pin and the grant to check.
func (e *nodeExamination) chooseServer() {
	e.addresses, e.pins, e.grant = e.saved.Addresses, e.saved.TrustedPins(), e.saved.Grant
	if ticket := e.config.Join.Ticket; ticket != nil && !e.saved.Joined() {
		e.addresses, e.pins, e.grant = ticket.Addresses, api.OnlyPin(ticket.Pin), ticket.Grant
	}
	if len(e.config.Network.Servers) > 0 {
		e.addresses = e.config.Network.Servers
	}

	all := slices.Clone(e.addresses)
	for _, server := range e.saved.Learned() {
		all = append(all, server.Addresses...)
	}
	slices.Sort(all)
	e.addresses = slices.Compact(all)
}

func (e *nodeExamination) checkCertificates() {
	renewalFix := "start the agent, or run it with --once"
	if e.dir.Running() {
		renewalFix = "see what the agent waits for, with `muster agent status`"
	}

	for _, held := range e.saved.Held {
		cert := held.Certificate
		expiry := display.RelativeTime(cert.NotAfter)

		switch {
		case !credentialFileIsIntact(e.dir, held):
			err := fmt.Errorf("the file of certificate %s is missing or damaged", cert.Profile)
			e.found.Fail("expiry", err, "restart the agent, or run it with --once")
		case time.Now().After(cert.NotAfter):
			err := fmt.Errorf("certificate %s expired %s", cert.Profile, expiry)
			e.found.Fail("expiry", err, renewalFix)
		case time.Now().After(cert.OverdueAt()):
			err := fmt.Errorf("certificate %s should have been renewed, and expires %s", cert.Profile, expiry)
			e.found.Fail("expiry", err, renewalFix)
		default:
			e.found.Pass("expiry", "certificate %s expires %s", cert.Profile, expiry)
		}
	}
}

// checkLink reports the path of the running agent's link. A relayed link works, so it is never a failure.
func (e *nodeExamination) checkLink() {
	if !e.dir.Running() {
		return
	}

	link := readLinkNote(e.dir)
	if link == nil {
		e.found.Warn("link", "the agent has no link to a server", "see the checks below, and the agent's log")
		return
	}
	if !link.Relayed {
		e.found.Pass("link", "the link is %s", describe.Link(link))
		return
	}

	explanation := punch.Explain(link.RelayReason)
	explanation.Record(e.found, "link", "the link is relayed, because "+explanation.Cause)
}

// checkMember checks that the server knows the member key, and that the member is active.
func (e *nodeExamination) checkMember(ctx context.Context) {
	var response *api.JoinResponse
	key, err := e.config.Keys.Open(e.saved.Key)
	if err == nil {
		response, err = e.askServer(ctx, key, "")
	}

	name := e.saved.Member.Name
	switch {
	case err != nil:
		e.found.Fail("member", err, "see the server's log")
	case response.Challenge != nil:
		err := fmt.Errorf("the server no longer knows member %s", name)
		e.found.Fail("member", err, "run the agent with a ticket, to join again")
	case response.BootRefused:
		err := fmt.Errorf("member %s gets nothing, because it has not proved a boot that its grant accepts", name)
		e.found.Fail("member", err, "as an administrator, run `muster describe member "+name+"` to see what differs. "+
			"Boot the machine as before, or add this boot to the grant's `when`")
	case response.Member.State != api.StateActive:
		err := fmt.Errorf("this machine's key for member %s is %s", name, response.Member.State)
		e.found.Fail("member", err, "as an administrator, run `muster describe member "+name+"` to see why. "+
			"If the member is locked, follow docs/how-to/unlock-a-member.md. Otherwise use `muster approve`")
	default:
		e.found.Pass("member", "%s is active", name)
	}
}

// checkEvidence checks the clock, and that the machine can answer the grant's challenge. It does not send the answer.
func (e *nodeExamination) checkEvidence(ctx context.Context) {
	kind, question, err := e.fetchChallenge(ctx)
	if err != nil {
		e.found.Fail("evidence", err, "see the server's log")
		return
	}
	doctor.CheckClock(e.found, question.Now, time.Now())

	// A member no longer needs evidence, so it is checked only if the flags still provide it. A token or a kubelet's
	// original certificate is expected to be used up.
	isUsedUp := kind == api.EvidenceToken || kind == api.EvidenceKubelet
	if e.saved.Joined() && (isUsedUp || !e.evidence.canProvide(kind)) {
		return
	}

	if kind == api.EvidenceToken && e.config.Join.Sources.Token != "" {
		e.checkTicket(ctx, question.Key)
		return
	}
	if err := e.tryEvidence(ctx, kind, question); err != nil {
		e.found.Fail("evidence", err, "correct the agent's flags for "+string(kind)+" evidence")
		return
	}
	e.found.Pass("evidence",
		"this machine has %s evidence to show; only a join can tell whether the server accepts it", kind)
}

// fetchChallenge gets the grant's challenge. It uses a new key, because the server does not challenge a known key.
func (e *nodeExamination) fetchChallenge(ctx context.Context) (api.EvidenceKind, evidence.Question, error) {
	key, err := pki.NewKey()
	if err != nil {
		return "", evidence.Question{}, err
	}
	keyID, _ := pki.KeyID(key.Public()) // Every key from NewKey has an ID.

	response, err := e.askServer(ctx, key, "")
	if err != nil {
		return "", evidence.Question{}, err
	}
	challenge := response.Challenge
	if challenge == nil {
		return "", evidence.Question{}, errors.New("the server sent no challenge")
	}

	question := evidence.Question{
		Params: challenge.Params, Key: key, KeyID: keyID, Pin: e.pins.Signing, Now: response.Time,
	}
	return challenge.Kind, question, nil
}

func (e *nodeExamination) tryEvidence(ctx context.Context, kind api.EvidenceKind, question evidence.Question) error {
	ctx, cancel := context.WithTimeout(ctx, evidenceCheckTimeout)
	defer cancel()

	prover, ok := kinds.Provers(e.config.Join.Sources)[kind]
	if !ok {
		return fmt.Errorf("this muster cannot give %.40q evidence", kind)
	}

	// The question's key is not in the TPM, so the TPM could not answer. Check only what needs no member key.
	if device, isTPM := e.config.Keys.(tpm.Device); isTPM && kind == api.EvidenceTPM {
		_, err := device.IdentifyWith(ctx, e.config.Join.Sources.TPMEKCert)
		if err == nil && tpm.AsksForQuote(question) {
			_, err = device.Measure(ctx, e.config.Join.Sources)
		}
		return err
	}

	_, err := prover.Prove(ctx, question)
	return err
}
