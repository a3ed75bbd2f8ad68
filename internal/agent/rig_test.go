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

var errAway = errors.New("the network is down")

// rig is an agent with real files, wired straight to a real roster, so that
// both can run on synctest's clock.
type rig struct {
	*rostertest.Fixture
	t      *testing.T
	dir    string
	token  string
	config agent.Config

	mu  sync.Mutex
	log bytes.Buffer
	// step is called before and after each thing that the agent does to the
	// world. Its error takes the place of the deed, or of the deed's result.
	step func(what string) error
	// tamper may change an answer to a sync.
	tamper func(*api.SyncResponse)
	ready  int
}

func inRig(t *testing.T, test func(*testing.T, *rig), spec ...string) {
	synctest.Test(t, func(t *testing.T) {
		f := rostertest.New(t)
		f.SetGrant("g", append(spec, lab.Token)...)
		test(t, newRig(t, f))
	})
}

func newRig(t *testing.T, f *rostertest.Fixture) *rig {
	r := &rig{Fixture: f, t: t, dir: t.TempDir(), token: f.Token("g", 1)}
	r.config = agent.Config{
		Home: home{state.Dir(r.dir), r}, Keys: agent.SoftwareKeys{}, Output: files{output.Dir(r.dir), r},
		Ticket:  &api.Ticket{Addresses: []string{"muster.example:7443"}, Pin: api.Pin{1}, Grant: "g"},
		Sources: evidence.Sources{Token: r.token}, Links: new(link.Holder), Hostname: "Node-1",
		Ready:   func() { r.locked(func() { r.ready++ }) },
		Waiting: func(string) {},
		Connect: func(_ []string, _ api.Pin, key crypto.Signer) (agent.Server, error) {
			return wire{r, must.Get(pki.KeyID(key.Public()))}, nil
		},
		Addresses: func() []netip.Addr { return nil }, Now: time.Now, Log: slog.New(slog.NewTextHandler(r, nil)),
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

// away cuts the agent off from the server, or with false ends that.
func (r *rig) away(away bool) {
	r.onStep(func(what string) error {
		if away && what != "before save" && what != "after save" && what != "before write" && what != "after write" {
			return errAway
		}
		return nil
	})
}

func (r *rig) do(what string, deed func() error) error {
	var step func(string) error
	if r.locked(func() { step = r.step }); step == nil {
		return deed()
	}
	if err := step("before " + what); err != nil {
		return err
	}
	if err := deed(); err != nil {
		return err
	}
	return step("after " + what)
}

// forgetTicket leaves the agent with neither ticket nor evidence.
func (r *rig) forgetTicket() {
	r.config.Ticket, r.config.Sources = nil, evidence.Sources{}
}

func (r *rig) once() (agent.Result, error) {
	config := r.config
	config.Once, config.Timeout = true, 10*time.Minute
	return agent.Run(r.t.Context(), config)
}

// stay starts an agent that stays. stop ends it, and returns why it ended.
func (r *rig) stay() (stop func() error) {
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

// cert returns a profile's certificate, once it is seen to match its key and
// to be in the server's record.
func (r *rig) cert(profile string) *x509.Certificate {
	r.t.Helper()
	path := r.path("pki/" + profile + ".pem")
	leaf := must.Get(tls.LoadX509KeyPair(path, path)).Leaf
	recorded := r.Get(must.Get(state.Dir(r.dir).Load()).Member.Name).Certificates
	if !slices.ContainsFunc(recorded, func(c api.Certificate) bool { return c.Fingerprint == pki.Fingerprint(leaf) }) {
		r.t.Fatalf("the server has no record of the %s certificate", profile)
	}
	return leaf
}

type home struct {
	state.Dir
	r *rig
}

func (h home) Save(s *state.State) error {
	return h.r.do("save", func() error { return h.Dir.Save(s) })
}

type files struct {
	output.Dir
	r *rig
}

func (f files) Write(content output.Content, before []state.File) (written output.Written, err error) {
	err = f.r.do("write", func() (err error) {
		written, err = f.Dir.Write(content, before)
		return err
	})
	return written, err
}

type wire struct {
	r   *rig
	key api.KeyID
}

func (wire) Close() {}

func (wire) Reached() string { return "" }

// viaJSON copies a message as the network would.
func viaJSON[T any](message T) (copied T) {
	must.Do(json.Unmarshal(must.Get(json.Marshal(message)), &copied))
	return copied
}

func (w wire) Join(ctx context.Context, request api.JoinRequest) (response *api.JoinResponse, err error) {
	err = w.r.do("join", func() (err error) {
		response, err = w.r.Join(ctx, w.key, viaJSON(request))
		return err
	})
	return viaJSON(response), err
}

func (w wire) Sync(ctx context.Context, request api.SyncRequest) (response *api.SyncResponse, err error) {
	if must.Get(state.Dir(w.r.dir).Load()).Nonce != request.Nonce {
		w.r.t.Error("a sync request was sent before it was saved")
	}
	err = w.r.do("sync", func() (err error) {
		response, err = w.r.Sync(ctx, w.key, viaJSON(request))
		return err
	})
	if response = viaJSON(response); err == nil && w.r.tamper != nil {
		w.r.tamper(response)
	}
	return response, err
}

func (w wire) Offer(ctx context.Context, request api.OfferRequest) error {
	return w.r.do("offer", func() error { return w.r.Offer(ctx, w.key, request) })
}

func (w wire) Bundle(ctx context.Context, proof api.SyncProof) (*api.Bundle, error) {
	return w.r.Bundle(ctx, authz.Caller{Key: w.key, Proof: proof})
}

// Link never comes up: test/e2e has the real one. So the agent gets by on its timers.
func (wire) Link(context.Context, api.Server, api.SyncProof) (*link.Link, error) { return nil, errAway }

func (wire) Learn([]api.Server) {}

func (w wire) Turn(ctx context.Context, request api.TurnRequest) error {
	return w.r.do("turn", func() error { return w.r.Turn(ctx, w.key, request) })
}
