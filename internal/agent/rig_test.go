package agent_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

var errUnreachable = errors.New("the network is down")

// rig is an agent with real files that calls a real roster directly. Without a network between them, both can run on
// synctest's clock.
type rig struct {
	*rostertest.Fixture
	t      *testing.T
	dir    string
	token  string
	config agent.Config

	mu  sync.Mutex
	log bytes.Buffer
	// step is called before and after each save, each write and each call to the server. An error before an action
	// prevents the action. An error after an action replaces the action's result.
	step func(what string) error
	// tamper may change an answer to a sync.
	tamper func(*api.SyncResponse)
	// beforeBundle, if set, is called before each request for the bundle. Its error replaces the request.
	beforeBundle func(context.Context) error
	// oldServer drops the parts of a request for a turn that a server without rollouts does not know.
	oldServer bool
	ready     int
}

// inRig runs a test on a fake clock, with a token grant named g that has the given lines in its spec.
func inRig(t *testing.T, test func(*testing.T, *rig), spec ...string) {
	synctest.Test(t, func(t *testing.T) {
		f := rostertest.New(t)
		f.SetGrant("g", append(spec, lab.Token)...)
		test(t, newRig(t, f))
	})
}

func newRig(t *testing.T, f *rostertest.Fixture) *rig {
	r := &rig{Fixture: f, t: t, dir: t.TempDir(), token: f.Token("g", 1)}
	connect := func(_ []string, _ api.Pin, key crypto.Signer) (agent.Server, error) {
		return directServer{r, must.Get(pki.KeyID(key.Public()))}, nil
	}
	r.config = agent.Config{
		Store:  steppedStore{state.Dir(r.dir), r},
		Keys:   agent.SoftwareKeys{},
		Output: steppedOutput{output.Dir(r.dir), r},
		Join: agent.JoinConfig{
			Ticket:   &api.Ticket{Addresses: []string{"muster.example:7443"}, Pin: api.Pin{1}, Grant: "g"},
			Hostname: "Node-1",
			Sources:  evidence.Sources{Token: r.token},
		},
		Network: agent.NetworkConfig{Connect: connect, Links: new(link.Set)},
		Machine: agent.MachineConfig{Addresses: func() []netip.Addr { return nil }, Now: time.Now},
		Events:  agent.Events{Ready: func() { r.locked(func() { r.ready++ }) }, Waiting: func(string) {}},
		Log:     slog.New(slog.NewTextHandler(r, nil)),
	}
	return r
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) Write(p []byte) (n int, err error) {
	r.locked(func() { n, err = r.log.Write(p) })
	return n, err
}

func (r *rig) logged() (log string) {
	r.locked(func() { log = r.log.String() })
	return log
}

func (r *rig) readyCount() (n int) {
	synctest.Wait()
	r.locked(func() { n = r.ready })
	return n
}

func (r *rig) onStep(step func(what string) error) { r.locked(func() { r.step = step }) }

// setUnreachable makes every call to the server fail, or work again. The disk keeps working.
func (r *rig) setUnreachable(unreachable bool) {
	r.onStep(func(what string) error {
		usesDisk := strings.HasSuffix(what, " save") || strings.HasSuffix(what, " write")
		if unreachable && !usesDisk {
			return errUnreachable
		}
		return nil
	})
}

// runStep runs an action between two calls of the rig's step function.
func (r *rig) runStep(what string, action func() error) error {
	var step func(string) error
	r.locked(func() { step = r.step })
	if step == nil {
		return action()
	}

	if err := step("before " + what); err != nil {
		return err
	}
	if err := action(); err != nil {
		return err
	}
	return step("after " + what)
}

// forgetTicket leaves the agent with neither ticket nor evidence.
func (r *rig) forgetTicket() {
	r.config.Join.Ticket, r.config.Join.Sources = nil, evidence.Sources{}
}

func (r *rig) runOnce() (agent.Result, error) {
	config := r.config
	config.Once, config.Timeout = true, 10*time.Minute
	return agent.Run(r.t.Context(), config)
}

// startService runs the agent as a service. stop ends the agent, and returns the error that it ended with.
func (r *rig) startService() (stop func() error) {
	ctx, cancel := context.WithCancel(r.t.Context())
	ended, config := make(chan error), r.config
	go func() {
		_, err := agent.Run(ctx, config)
		ended <- err
	}()
	stop = sync.OnceValue(func() error {
		synctest.Wait()
		cancel()
		return <-ended
	})
	r.t.Cleanup(func() { _ = stop() })
	synctest.Wait()
	return stop
}

func (r *rig) path(file string) string { return filepath.Join(r.dir, file) }

func (r *rig) exists(file string) bool {
	_, err := os.Stat(r.path(file))
	return err == nil
}

// stateSummary has the fields of the saved state that the rig checks thousands of times.
type stateSummary struct {
	Member api.Identity `json:"member"`
	Nonce  string       `json:"nonce"`
}

// savedSummary is much faster than [state.Dir.Load] under the race detector.
func (r *rig) savedSummary() (summary stateSummary) {
	must.Do(json.Unmarshal(must.Get(os.ReadFile(r.path("state.json"))), &summary))
	return summary
}

// cert returns a profile's certificate. It checks that the certificate matches its key, and that the server has a
// record of it.
func (r *rig) cert(profile string) *x509.Certificate {
	r.t.Helper()
	path := r.path("pki/" + profile + ".pem")
	leaf := must.Get(tls.LoadX509KeyPair(path, path)).Leaf
	recorded := r.Get(r.savedSummary().Member.Name).Certificates
	if !slices.ContainsFunc(recorded, func(c api.Certificate) bool { return c.Fingerprint == pki.Fingerprint(leaf) }) {
		r.t.Fatalf("the server has no record of the %s certificate", profile)
	}
	return leaf
}

// steppedStore is a state directory whose saves go through the rig's step function.
type steppedStore struct {
	state.Dir
	r *rig
}

func (s steppedStore) Save(current *state.State) error {
	return s.r.runStep("save", func() error { return s.Dir.Save(current) })
}

// steppedOutput is an output directory whose writes go through the rig's step function.
type steppedOutput struct {
	output.Dir
	r *rig
}

func (f steppedOutput) Write(content output.Content, before []state.File) (written output.Written, err error) {
	err = f.r.runStep("write", func() (err error) {
		written, err = f.Dir.Write(content, before)
		return err
	})
	return written, err
}

// directServer implements agent.Server by calling the roster, through the rig's step function.
type directServer struct {
	r   *rig
	key api.KeyID
}

func (directServer) Close() {}

func (directServer) Reached() string { return "" }

// viaJSON copies a message as the network would.
func viaJSON[T any](message T) (copied T) {
	must.Do(json.Unmarshal(must.Get(json.Marshal(message)), &copied))
	return copied
}

func (w directServer) Join(ctx context.Context, request api.JoinRequest) (response *api.JoinResponse, err error) {
	err = w.r.runStep("join", func() (err error) {
		response, err = w.r.Join(ctx, w.key, viaJSON(request))
		return err
	})
	return viaJSON(response), err
}

func (w directServer) Sync(ctx context.Context, request api.SyncRequest) (response *api.SyncResponse, err error) {
	if w.r.savedSummary().Nonce != request.Nonce {
		w.r.t.Error("a sync request was sent before it was saved")
	}
	err = w.r.runStep("sync", func() (err error) {
		response, err = w.r.Sync(ctx, w.key, viaJSON(request))
		return err
	})
	response = viaJSON(response)
	if err == nil && w.r.tamper != nil {
		w.r.tamper(response)
	}
	return response, err
}

func (w directServer) Offer(ctx context.Context, request api.OfferRequest) error {
	return w.r.runStep("offer", func() error { return w.r.Offer(ctx, w.key, request) })
}

func (w directServer) NewKey(ctx context.Context, request api.NewKeyRequest) (response *api.NewKeyResponse, err error) {
	err = w.r.runStep("new key", func() (err error) {
		response, err = w.r.KeyRotations.NewKey(ctx, w.key, viaJSON(request))
		return err
	})
	return viaJSON(response), err
}

func (w directServer) Bundle(ctx context.Context, proof api.SyncProof) (*api.Bundle, error) {
	if w.r.beforeBundle != nil {
		if err := w.r.beforeBundle(ctx); err != nil {
			return nil, err
		}
	}
	return w.r.Bundle(ctx, authz.Caller{Key: w.key, Proof: proof})
}

// Link always fails, so the agent relies on its timers. test/e2e tests real links.
func (directServer) Link(context.Context, api.Server, api.SyncProof) (*agent.ServerLink, error) {
	return nil, errUnreachable
}

func (w directServer) AskPins(context.Context) (response *api.PinsResponse, err error) {
	err = w.r.runStep("pins", func() error {
		root := w.r.Root()
		if root == nil {
			return api.Errorf(api.CodeNotFound, "the server has no such route")
		}
		response = &api.PinsResponse{Pins: root.Pins(), Lineage: pki.EncodeCerts(root.Lineage()...)}
		return nil
	})
	return response, err
}

func (directServer) SetPins(api.Pins) {}

func (directServer) Learn([]api.Server) {}

func (directServer) Avoid([]string) func() { return func() {} }

func (w directServer) Turn(ctx context.Context, request api.TurnRequest) error {
	if w.r.oldServer {
		request = api.TurnRequest{Done: request.Done}
	}
	return w.r.runStep("turn", func() error { return w.r.Turn(ctx, w.key, request) })
}

func (w directServer) ReportHealth(ctx context.Context, health api.Health) error {
	return w.r.runStep("health", func() error { return w.r.ReportHealth(ctx, w.key, viaJSON(health)) })
}
