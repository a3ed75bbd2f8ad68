package upgrade

import (
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// refused checks that an action is refused for a newer format, and that no file is changed or added.
func (o *old) refused(action func() error) {
	o.Helper()
	before := filesIn(o.T, o.dir)
	err := action()
	must.Fail(o, err, api.CodeInvalid, "format 9")
	refusal, _ := errors.AsType[*api.Error](err)
	must.Contain(o, refusal.Message+refusal.Hint, "newer muster")
	must.Equal(o, "the files are as they were", maps.Equal(filesIn(o.T, o.dir), before), true)
}

func failure[T any](_ T, err error) error { return err }

// A later format may change the type of a known field. The error must still name the format, and not report damage.
func TestLaterStoreIsRefusedUntouched(t *testing.T) {
	o := load(t, "format-1")
	db := must.Get(bolt.Open(o.path("server/muster.db")))
	header := store.Write{Key: "meta/header", Value: []byte(`{"format": 9, "dataKey": "elsewhere"}`)}
	must.Get(db.Commit(t.Context(), store.Txn{Writes: []store.Write{header}}))
	must.Do(db.Close())
	config := o.serverConfig("server")
	o.refused(func() error { return failure(server.Open(t.Context(), config)) })
	o.refused(func() error { return failure(server.Init(t.Context(), config)) })
	o.refused(func() error { return failure(server.RotateToken(t.Context(), config, o.path("controlplane/token"))) })
}

func TestLaterBackupIsRefusedAndNothingWritten(t *testing.T) {
	for _, change := range []*strings.Replacer{
		strings.NewReplacer(`"format":1`, `"format":9`, `"storeFormat":1`, `"createdAt":111`),
		strings.NewReplacer(`"storeFormat":1`, `"storeFormat":9`),
	} {
		o := load(t, "format-1")
		whole := lab.ReadFile(t, o.path("backup"))
		body := change.Replace(whole[:len(whole)-sha256.Size])
		sum := sha256.Sum256([]byte(body))
		lab.WriteFile(t, o.path("backup"), body+string(sum[:]))
		o.refused(func() error {
			return failure(server.Restore(t.Context(), o.serverConfig("restored"), o.path("backup")))
		})
	}
}

func TestLaterAgentStateIsRefusedUntouchedEvenWithATicket(t *testing.T) {
	o := load(t, "format-1")
	o.serve("server")
	lab.WriteFile(t, o.path("agent/state.json"), `{"format": 9, "key": {"in": "a vault"}}`)
	config, newcomer := o.member(), o.newMachine()
	config.Join.Ticket, config.Join.Sources = newcomer.Join.Ticket, newcomer.Join.Sources
	before := filesIn(t, o.path("agent"))
	must.Fail(t, failure(agent.Run(t.Context(), config)), api.CodeInvalid, "format 9")
	must.Equal(t, "the files are as they were", maps.Equal(filesIn(t, o.path("agent")), before), true)
}

func TestLaterControlPlaneRecordIsRefusedUntouched(t *testing.T) {
	o := load(t, "format-1")
	etcd := o.etcdWith(`{"format": 9, "files": {}}`)
	revision := func() int64 { return must.Get(etcd.Get(t.Context(), "/")).Header.Revision }
	before := revision()
	o.refused(func() error { return o.syncControlPlane(etcd) })
	must.Equal(t, "etcd's revision", revision(), before)
}

// withLaterFields adds an unknown field to every object in a message, except to objects whose keys are data.
func withLaterFields(message any) any {
	switch message := message.(type) {
	case map[string]any:
		for key, value := range message {
			if key != "values" && key != "labels" && key != "files" {
				withLaterFields(value)
			}
		}
		message["later"] = map[string]any{"list": []any{1, "two", nil}}
	case []any:
		for _, item := range message {
			withLaterFields(item)
		}
	}
	return message
}

// connectAsLater stands between an agent and the server, and makes each look like a later version to the other.
func (o *old) connectAsLater(addresses []string, pin api.Pin, key crypto.Signer) (agent.Server, error) {
	upstream := must.Get(transport.NewClient(addresses, pin, key))
	between := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request, answer any
		must.Do(json.NewDecoder(r.Body).Decode(&request))
		answer, err := transport.Call[any](r.Context(), upstream, r.Method, r.URL.Path, withLaterFields(request))
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			w.WriteHeader(refusal.Code.HTTPStatus())
			answer = refusal
		} else if err != nil {
			o.Error(err)
		}
		var plain any
		must.Do(json.Unmarshal(must.Get(json.Marshal(answer)), &plain))
		_ = json.NewEncoder(w).Encode(withLaterFields(plain)) // the agent reports an answer that it did not get
	}))
	root := must.Get(pki.NewCA("between", o.now()))
	profile := api.Profile{Usages: []api.Usage{api.UsageServer}, TTL: api.Duration(time.Hour)}
	cert := must.Get(root.Sign(profile, key.Public(), o.now()))
	serving := tls.Certificate{Certificate: [][]byte{cert.Raw, root.Cert().Raw}, PrivateKey: key}
	between.TLS = &tls.Config{Certificates: []tls.Certificate{serving}, MinVersion: tls.VersionTLS13}
	between.StartTLS()
	o.Cleanup(between.Close)
	o.Cleanup(upstream.Close)
	proxyPin := api.PinOf(root.Cert().RawSubjectPublicKeyInfo)
	server, err := agent.Connect([]string{between.Listener.Addr().String()}, proxyPin, key)
	return fixedPin{server}, err
}

// fixedPin is a client that keeps the pin with which it was made.
type fixedPin struct{ agent.Server }

func (fixedPin) SetPins(api.Pins) {}

func TestAgentAndServerIgnoreEachOthersLaterFields(t *testing.T) {
	o := load(t, "format-1")
	admin, config := o.serve("server"), o.newMachine()
	config.Network.Connect = o.connectAsLater
	must.Get(agent.Run(t.Context(), config))
	must.Equal(t, "its certificates", len(must.Get(admin.Member(t.Context(), "newcomer")).Certificates), 3)
	must.Equal(t, "its secret", o.line("newcomer/secrets/shared"), "for every worker")

	saved := must.Get(config.Store.Load())
	remote := must.Get(o.connectAsLater([]string{o.address}, saved.Pin, must.Get(pki.ParseKey(saved.Key))))
	defer remote.Close()
	must.Do(remote.Turn(t.Context(), api.TurnRequest{}))
	must.Do(remote.Offer(t.Context(), api.OfferRequest{Key: api.KeyIDOf(nil)}))
	must.Get(admin.Revoke(t.Context(), api.RemovalRequest{Name: "newcomer"}))
	must.Fail(t, failure(agent.Run(t.Context(), config)), api.CodeRevoked)
}
