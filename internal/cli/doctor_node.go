package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/doctor"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// evidenceWithin ends the wait of a source that would have an agent wait for ever.
const evidenceWithin = 20 * time.Second

func (f *agentFlags) examineNode(ctx context.Context, dir state.Dir, log *slog.Logger) []api.Check {
	found := &findings.List{Group: "node"}
	config, err := f.agentConfig(dir, log)
	if err != nil {
		found.Fail("state", err, "correct the flag or the file that is named")
		return found.Checks
	}
	saved, _ := dir.Load() // agentConfig has just read it
	if saved != nil {
		doctor.Modes(found, string(dir))
		examineCertificates(found, dir, saved)
	} else {
		saved = new(state.State)
	}
	if t := config.Ticket; t != nil && !saved.Joined() {
		saved.Addresses, saved.Pin, saved.Grant = t.Addresses, t.Pin, t.Grant
	}
	if len(f.servers) > 0 {
		saved.Addresses = f.servers
	}
	for _, server := range saved.Servers {
		saved.Addresses = append(saved.Addresses, server.Addresses...)
	}
	slices.Sort(saved.Addresses)
	if saved.Addresses = slices.Compact(saved.Addresses); doctor.Reach(ctx, found, saved.Addresses, saved.Pin) {
		if saved.Joined() {
			examineMember(ctx, found, config, saved)
		}
		f.examineEvidence(ctx, found, config, saved)
	}
	return found.Checks
}

func examineCertificates(found *findings.List, dir state.Dir, saved *state.State) {
	fix := "start the agent, or run it with --once"
	if dir.Running() {
		fix = "see what the agent waits for, with `muster agent status`"
	}
	for _, held := range saved.Held {
		switch cert := held.Certificate; {
		case output.Digest(output.Dir(dir).Credential(cert.Profile)) != held.Digest:
			found.Fail("expiry", fmt.Errorf("the file of certificate %s is missing or damaged", cert.Profile), "restart the agent, or run it with --once")
		case time.Now().After(cert.NotAfter):
			found.Fail("expiry", fmt.Errorf("certificate %s expired %s", cert.Profile, relative(cert.NotAfter)), fix)
		case time.Now().After(cert.OverdueAt()):
			found.Fail("expiry", fmt.Errorf("certificate %s should have been renewed, and expires %s", cert.Profile, relative(cert.NotAfter)), fix)
		default:
			found.Pass("expiry", "certificate %s expires %s", cert.Profile, relative(cert.NotAfter))
		}
	}
}

// examineMember asks to join, which for a key that is known changes nothing.
func examineMember(ctx context.Context, found *findings.List, config agent.Config, saved *state.State) {
	key, err := config.Keys.Open(saved.Key)
	var server agent.Server
	if err == nil {
		server, err = config.Connect(saved.Addresses, saved.Pin, key)
	}
	var response *api.JoinResponse
	if err == nil {
		defer server.Close()
		response, err = server.Join(ctx, api.JoinRequest{Grant: saved.Grant})
	}
	switch name := saved.Member.Name; {
	case err != nil:
		found.Fail("member", err, "see the server's log")
	case response.Challenge != nil:
		found.Fail("member", errors.New("the server no longer knows member "+name), "run the agent with a ticket, to join again")
	case response.Member.State != api.StateActive:
		found.Fail("member", fmt.Errorf("member %s is %s", name, response.Member.State), "see `muster describe member "+name+"`, and `muster approve`")
	default:
		found.Pass("member", "%s is active", name)
	}
}

// examineEvidence has the source answer a challenge, and sends the answer nowhere.
func (f *agentFlags) examineEvidence(ctx context.Context, found *findings.List, config agent.Config, saved *state.State) {
	question := evidence.Question{Pin: saved.Pin}
	var server agent.Server
	var response *api.JoinResponse
	var err error
	if question.Key, err = pki.NewKey(); err == nil {
		question.KeyID, _ = pki.KeyID(question.Key.Public()) // any P-256 key has one
		server, err = config.Connect(saved.Addresses, saved.Pin, question.Key)
	}
	if err == nil {
		defer server.Close()
		response, err = server.Join(ctx, api.JoinRequest{Grant: saved.Grant})
	}
	if err != nil || response.Challenge == nil {
		found.Fail("evidence", cmp.Or(err, errors.New("the server sent no challenge")), "see the server's log")
		return
	}
	doctor.Clock(found, response.Time, time.Now())
	kind := response.Challenge.Kind
	if saved.Joined() && (!f.evidence.serves(kind) || kind == api.EvidenceToken || kind == api.EvidenceKubelet) {
		return // it has joined, and needs none
	}
	ctx, cancel := context.WithTimeout(ctx, evidenceWithin)
	defer cancel()
	question.Params, question.Now = response.Challenge.Params, response.Time
	if prover, known := kinds.Provers(config.Sources)[kind]; !known {
		err = fmt.Errorf("this muster cannot give %.40q evidence", kind)
	} else if device, inTPM := config.Keys.(tpm.Device); inTPM && kind == api.EvidenceTPM {
		_, err = device.Identify(ctx)
	} else {
		_, err = prover.Prove(ctx, question)
	}
	if err != nil {
		found.Fail("evidence", err, "correct the agent's flags for "+string(kind)+" evidence")
	} else {
		found.Pass("evidence", "this machine has %s evidence to show; only a join tells whether the server takes it", kind)
	}
}
