package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// measuredBox is a machine with a TPM, which becomes member "box" of grant g. Its kernel is measured into PCR 9.
type measuredBox struct {
	t      *testing.T
	server *lab.Muster
	chip   lab.TPM
	ekHash string
	dir    string
	// spec has the further lines of the grant.
	spec []string
}

// newMeasuredBox returns a machine that has booted the kernel "good", and applies a grant that accepts only that boot.
func newMeasuredBox(t *testing.T, server *lab.Muster, spec ...string) *measuredBox {
	b := &measuredBox{t: t, server: server, chip: lab.StartBlankTPM(t), dir: t.TempDir()}
	b.spec = append([]string{"secrets: {generate: [disk]}"}, spec...)
	b.ekHash = strings.TrimSpace(lab.Cmd("muster", "tpm", "identify", "--tpm", b.chip.Socket).Run(t))
	b.accept(b.boot("good"))
	return b
}

// boot restarts the machine, and returns the new value of PCR 9.
func (b *measuredBox) boot(kernel string) string {
	b.chip.Reboot(b.t)
	b.chip.Extend(b.t, 9, kernel)
	return b.chip.PCR(b.t, 9)
}

func (b *measuredBox) accept(values ...string) {
	b.apply(true, fmt.Sprintf(`claims.pcrs["9"] in ["%s"]`, strings.Join(values, `", "`)))
}

func (b *measuredBox) apply(quote bool, when string) {
	evidence := fmt.Sprintf("evidence: {tpm: {ekHashes: [%q], quote: %t}}", b.ekHash, quote)
	b.server.Apply(b.t, "g", append([]string{evidence, fmt.Sprintf("when: %q", when)}, b.spec...)...)
}

func (b *measuredBox) agent(flags ...string) lab.Command {
	return lab.Agent(b.dir, "--tpm", b.chip.Socket).With(flags...)
}

func (b *measuredBox) joining(flags ...string) lab.Command {
	return b.agent("--name", "box", "--ticket-file", b.server.TicketFile(b.t, "g")).With(flags...)
}

func (b *measuredBox) secretFile() string { return filepath.Join(b.dir, "secrets", "disk") }

func (b *measuredBox) health() string { return b.server.Members(b.t)[0].Condition.Health }

func (b *measuredBox) auditCount(action string) int {
	return strings.Count(b.server.Admin("audit", "log", "-o", "json").Run(b.t), `"`+action+`"`)
}

// client returns a client with the member key, and the machine's saved state.
func (b *measuredBox) client(quote transport.QuoteFunc) (*transport.Client, *state.State) {
	saved := must.Get(state.Dir(b.dir).Load())
	key := must.Get(tpm.Device(b.chip.Socket).Open(saved.Key))
	client := must.Get(transport.NewClient(saved.Addresses, saved.Pin, key))
	b.t.Cleanup(client.Close)
	if quote != nil {
		client.QuoteWith(quote)
	}
	return client, saved
}

func (b *measuredBox) quote(ctx context.Context, binding []byte) ([]byte, error) {
	key := must.Get(tpm.Device(b.chip.Socket).Open(must.Get(state.Dir(b.dir).Load()).Key))
	return tpm.QuoteConnection(ctx, key, binding)
}

func TestMemberGetsNothingAfterAnotherBootAndRecoversByItself(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	t.Parallel()
	m := lab.StartMuster(t)
	b := newMeasuredBox(t, m, "approval: auto")
	good := b.chip.PCR(t, 9)
	b.joining("--once").Run(t)
	secret := lab.ReadFile(t, b.secretFile())

	// A client remembers a quote of the good boot.
	var recorded []byte
	recorder, _ := b.client(func(ctx context.Context, binding []byte) (_ []byte, err error) {
		recorded, err = b.quote(ctx, binding)
		return recorded, err
	})
	must.Get(transport.Call[transport.Nothing](t.Context(), recorder, http.MethodPost, api.PathHealth, api.Health{}))

	other := b.boot("other")
	must.Do(os.Remove(b.secretFile()))

	// Before the server has heard of the restart, the key and the state directory are not enough.
	for code, quote := range map[api.Code]transport.QuoteFunc{
		api.CodeReattest:        nil,
		api.CodeEvidenceRefused: func(context.Context, []byte) ([]byte, error) { return recorded, nil },
	} {
		client, saved := b.client(quote)
		next := api.SyncRequest{Counter: saved.Counter + 1, Nonce: strings.Repeat("n", 16), Previous: saved.Nonce}
		_, err := transport.Call[api.SyncResponse](t.Context(), client, http.MethodPost, api.PathSync, next)
		must.Fail(t, err, code)
		proof := api.SyncProof{Run: "run", Nonces: []string{saved.Nonce}}
		_, err = client.Upgrade(t.Context(), api.PathLink+"?"+proof.Query().Encode(), api.LinkProtocol)
		must.Fail(t, err, code)
	}
	must.Contain(t, m.Admin("audit", "log", "-o", "json").Run(t), "not valid for this connection")

	for range 2 {
		fails(t, b.agent("--once"), 3, "does not accept what this machine booted", "muster describe member box")
	}
	_, err := os.Stat(b.secretFile())
	must.Equal(t, "the secret is missing", os.IsNotExist(err), true)
	must.Equal(t, "health", b.health(), "unhealthy:boot")
	must.Contain(t, m.Admin("get", "members", "--unhealthy").Run(t), "box")
	must.Contain(t, m.Admin("describe", "member", "box").Run(t), fmt.Sprintf("PCR 9 is %q, and was %q", other, good))
	must.Contain(t, lab.Cmd("muster", "agent", "status", "--state-dir", b.dir).Run(t), "what this machine booted")
	doctor := lab.Cmd("muster", "doctor", "--root", t.TempDir(), "--state-dir", b.dir)
	must.Contain(t, doctor.Try().Stdout, "has not proved a boot that its grant accepts")
	must.Contain(t, m.Admin("doctor", "--root", t.TempDir()).Try().Stdout,
		"member box gets nothing, because the grant's `when`", "fix: boot the machine as before")

	b.boot("good")
	b.agent("--once").Run(t)
	must.Equal(t, "secret", lab.ReadFile(t, b.secretFile()), secret)
	must.Equal(t, "problems", len(m.Members(t)[0].Problems), 0)
	must.Equal(t, "refusals in the audit log", b.auditCount("refuse-boot"), 1)
	must.Equal(t, "recoveries in the audit log", b.auditCount("accept-boot"), 1)
}
