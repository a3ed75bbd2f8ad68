package spoke

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// TestWithAnAPIServer runs the tests that need a real API server. They share one, because it is slow to start. Each
// test has a namespace of its own, which does not exist at first.
func TestWithAnAPIServer(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	cluster := lab.NewCluster(t)
	cluster.StartAPIServer(t)

	namespaces := 0
	for name, test := range map[string]func(*testing.T, *rig){
		"WriteFailsIfAnotherProcessChangedTheData":  writeFailsIfAnotherProcessChangedTheData,
		"NewLabelIsNoConflict":                      newLabelIsNoConflict,
		"WriteWhoseAnswerWasLostIsNoConflict":       writeWhoseAnswerWasLostIsNoConflict,
		"SecretThatIsTooLargeStopsNothingElse":      secretThatIsTooLargeStopsNothingElse,
		"DeletedSecretIsRestored":                   deletedSecretIsRestored,
		"JoinPublishesCredentialsAndIsRepeatable":   joinPublishesCredentialsAndIsRepeatable,
		"SecretsOfOthersAreRefusedAndLeftUnchanged": secretsOfOthersAreRefusedAndLeftUnchanged,
		"PendingRequestIsClaimedBeforeItIsSent":     pendingRequestIsClaimedBeforeItIsSent,
		"StandbyReplicaWaitsAndThenTakesOver":       standbyReplicaWaitsAndThenTakesOver,
		"MissingPermissionsAreNamedTogether":        missingPermissionsAreNamedTogether,
		"HeartbeatRenewsTheLeaseByTheServersClock":  heartbeatRenewsTheLeaseByTheServersClock,
	} {
		namespaces++
		namespace := fmt.Sprint("test-", namespaces)
		t.Run(name, func(t *testing.T) { test(t, newRig(t, cluster, namespace)) })
	}
}

// rig is a namespace of a real API server, and a real roster that the agent calls directly.
type rig struct {
	t         *testing.T
	cluster   *lab.Cluster
	namespace string
	spoke     *Spoke
	roster    *rostertest.Fixture
	token     string
	// beforeSync, if set, is called before each sync. Its error replaces the sync.
	beforeSync func() error
}

var (
	discardLog = slog.New(slog.DiscardHandler)
	testPin    = api.Pin{1}
)

func newRig(t *testing.T, cluster *lab.Cluster, namespace string) *rig {
	r := &rig{t: t, cluster: cluster, namespace: namespace, roster: rostertest.New(t)}
	r.spoke = r.openSpoke()
	r.roster.SetGrant("g", lab.Token, "role: cluster", "approval: auto")
	r.token = r.roster.Token("g", 1)
	return r
}

func (r *rig) openSpoke() *Spoke {
	return must.Get(Open(r.cluster.Kubeconfig, r.namespace, discardLog))
}

// config returns the configuration of an agent that runs once.
func (r *rig) config() Config {
	connect := func(_ []string, _ api.Pin, key crypto.Signer) (agent.Server, error) {
		return directServer{rig: r, key: must.Get(pki.KeyID(key.Public()))}, nil
	}
	return Config{
		Agent: agent.Config{
			Keys: agent.SoftwareKeys{},
			Join: agent.JoinConfig{
				Ticket:  &api.Ticket{Addresses: []string{"127.0.0.1:7443"}, Pin: testPin, Grant: "g"},
				Sources: evidence.Sources{Token: r.token},
			},
			Network: agent.NetworkConfig{Connect: connect, Links: new(link.Set)},
			Machine: agent.MachineConfig{Addresses: func() []netip.Addr { return nil }, Now: time.Now},
			Events:  agent.Events{Ready: func() {}, Waiting: func(string) {}},
			Once:    true,
			Timeout: lab.Timeout,
			Log:     discardLog,
		},
		Complete: func(*agent.Config, *state.State) error { return nil },
	}
}

func (r *rig) runOnce() (agent.Result, error) { return r.spoke.Run(r.t.Context(), r.config()) }

// read returns a new view of a Secret, as another process would have it.
func (r *rig) read(name string) *secret { return must.Get(readSecret(r.t.Context(), r.spoke, name)) }

func (r *rig) write(s *secret, value string) error {
	_, err := s.write(r.t.Context(), secretData{"key": []byte(value)}, testPin.String())
	return err
}

func (r *rig) storedValue(name, key string) string { return string(r.read(name).data()[key]) }

func (r *rig) kubectl(args ...string) string {
	return r.cluster.Kubectl("-n", r.namespace).With(args...).Run(r.t)
}

// directServer implements the part of agent.Server that a cluster's agent uses. It never opens a link.
type directServer struct {
	agent.Server
	rig *rig
	key api.KeyID
}

func (s directServer) Join(ctx context.Context, request api.JoinRequest) (*api.JoinResponse, error) {
	return s.rig.roster.Join(ctx, s.key, request)
}

func (s directServer) Sync(ctx context.Context, request api.SyncRequest) (*api.SyncResponse, error) {
	if s.rig.beforeSync != nil {
		if err := s.rig.beforeSync(); err != nil {
			return nil, err
		}
	}

	response, err := s.rig.roster.Sync(ctx, s.key, request)
	if err != nil {
		return nil, err
	}
	response.Plan.Node.APIServer = s.rig.cluster.URL // This keeps the heartbeat on loopback.
	return response, nil
}

func (directServer) AskPins(context.Context) (*api.PinsResponse, error) {
	return &api.PinsResponse{Pins: api.OnlyPin(testPin)}, nil
}

func (directServer) SetPins(api.Pins) {}

func (directServer) Link(context.Context, api.Server, api.SyncProof) (*agent.ServerLink, error) {
	return nil, errors.New("this test has no links")
}

func (s directServer) ReportHealth(ctx context.Context, health api.Health) error {
	return s.rig.roster.ReportHealth(ctx, s.key, health)
}

func (directServer) Learn([]api.Server) {}

func (directServer) Avoid([]string) func() { return func() {} }

func (directServer) Reached() string { return "" }

func (directServer) Close() {}

func writeFailsIfAnotherProcessChangedTheData(t *testing.T, r *rig) {
	first, second := r.read("s"), r.read("s")
	must.Do(r.write(first, "created"))
	must.Equal(t, "a second creation", r.write(second, "lost"), errSecretChanged)

	must.Do(r.write(r.read("s"), "updated"))
	must.Equal(t, "a check of outdated data", first.check(t.Context()), errSecretChanged)
	must.Equal(t, "an update of outdated data", r.write(first, "lost"), errSecretChanged)
	must.Equal(t, "stored value", r.storedValue("s", "key"), "updated")
}

func newLabelIsNoConflict(t *testing.T, r *rig) {
	s := r.read("s")
	must.Do(r.write(s, "old"))
	r.kubectl("label", "secret", "s", "backup=daily")

	must.Do(r.write(s, "new"))
	must.Equal(t, "stored value", r.storedValue("s", "key"), "new")
	must.Equal(t, "label", r.read("s").known.Labels["backup"], "daily")
}

func writeWhoseAnswerWasLostIsNoConflict(t *testing.T, r *rig) {
	s := r.read("s")
	must.Do(r.write(s, "old"))

	// The write fails for its caller, but its data reaches the API server.
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.write(canceled, secretData{"key": []byte("unconfirmed")}, testPin.String())
	must.Fail(t, err, api.CodeUnavailable)
	must.Do(r.write(r.read("s"), "unconfirmed"))

	must.Do(r.write(s, "new"))
	must.Equal(t, "stored value", r.storedValue("s", "key"), "new")
}

func deletedSecretIsRestored(t *testing.T, r *rig) {
	s := r.read("s")
	must.Do(r.write(s, "the only copy"))
	r.kubectl("delete", "secret", "s")

	must.Do(s.check(t.Context()))
	must.Equal(t, "stored value", r.storedValue("s", "key"), "the only copy")
	must.Equal(t, "pin", r.read("s").pin(), testPin.String())
}

func joinPublishesCredentialsAndIsRepeatable(t *testing.T, r *rig) {
	result := must.Get(r.runOnce())
	name := result.Member.Name
	must.Equal(t, "name", name, r.spoke.nameFromUID())
	must.Equal(t, "changes", fmt.Sprint(result.Files), "["+api.HubSecret+"]")
	must.Equal(t, "published name", r.storedValue(api.HubSecret, api.HubClusterKey), name)

	hub := must.Get(kubeconfig.Parse(r.read(api.HubSecret).data()[api.HubKubeconfigKey]))
	cert := must.Get(pki.ParseCerts(string(hub.CertData)))[0]
	key := must.Get(pki.ParseKey(string(hub.KeyData)))
	agentName := r.storedValue(api.HubSecret, api.HubAgentKey)
	must.Equal(t, "subject", cert.Subject.CommonName, api.ClusterPrefix+name+":"+agentName)
	must.Equal(t, "the key matches", pki.SameKey(cert.PublicKey, key.Public()), true)

	// The token has only one use, so the second run must work from the saved state.
	again := must.Get(r.runOnce())
	must.Equal(t, "member", again.Member.ID, result.Member.ID)
	must.Equal(t, "changed", again.Changed, false)
}

func secretsOfOthersAreRefusedAndLeftUnchanged(t *testing.T, r *rig) {
	mustRefuse := func(config Config, says string) {
		t.Helper()
		before := r.kubectl("get", "secrets", "-o", "json")
		_, err := r.spoke.Run(t.Context(), config)
		must.Fail(t, err, api.CodeInvalid, says)
		must.Equal(t, "the Secrets", r.kubectl("get", "secrets", "-o", "json"), before)
	}

	r.kubectl("create", "namespace", r.namespace)
	for name, says := range map[string]string{StateSecret: "is not muster's", api.HubSecret: "not written by muster"} {
		r.kubectl("create", "secret", "generic", name, "--from-literal", "password=x")
		mustRefuse(r.config(), says)
		r.kubectl("delete", "secret", name)
	}

	must.Get(r.runOnce())
	otherHub := r.config()
	otherHub.Agent.Join.Ticket.Pin = api.Pin{2}
	mustRefuse(otherHub, "another hub than the ticket's")

	r.kubectl("patch", "secret", StateSecret, "-p", `{"stringData": {"`+uidKey+`": "another"}}`)
	mustRefuse(r.config(), "made in another cluster")
}

func pendingRequestIsClaimedBeforeItIsSent(t *testing.T, r *rig) {
	ctx, interrupt := context.WithCancel(t.Context())
	r.beforeSync = func() error {
		interrupt()
		return ctx.Err()
	}
	_, err := r.spoke.Run(ctx, r.config())
	must.Equal(t, "the first run's error", err, context.Canceled)
	firstRunsView := r.read(StateSecret)

	var errAtFirstSync error
	r.beforeSync = func() error {
		r.beforeSync = nil
		errAtFirstSync = firstRunsView.check(t.Context())
		return nil
	}
	must.Get(r.runOnce())
	must.Equal(t, "what the first run would find", errAtFirstSync, errSecretChanged)
}

// replica is an agent that runs as a service.
type replica struct {
	// ready and standingBy are closed when the replica first reaches that point.
	ready, standingBy <-chan struct{}
	stop              func()
}

func (r *rig) startReplica() replica {
	ready, standingBy := make(chan struct{}), make(chan struct{})
	markReady := sync.OnceFunc(func() { close(ready) })
	markStandingBy := sync.OnceFunc(func() { close(standingBy) })

	config := r.config()
	config.Agent.Once = false
	config.Agent.Events.Ready = markReady
	config.Agent.Events.Waiting = func(reason string) {
		if reason != "" {
			markStandingBy()
		}
	}

	ctx, cancel := context.WithCancel(r.t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if _, err := r.openSpoke().Run(ctx, config); !errors.Is(err, context.Canceled) {
			r.t.Errorf("the replica ended with: %v", err)
		}
	}()
	stop := func() {
		cancel()
		<-ended
	}
	r.t.Cleanup(stop)
	return replica{ready: ready, standingBy: standingBy, stop: stop}
}

func await(t *testing.T, what string, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(lab.Timeout):
		t.Fatalf("gave up waiting for %s", what)
	}
}

func standbyReplicaWaitsAndThenTakesOver(t *testing.T, r *rig) {
	leader := r.startReplica()
	await(t, "the first replica to be ready", leader.ready)

	standby := r.startReplica()
	await(t, "the second replica to stand by", standby.standingBy)
	select {
	case <-standby.ready:
		t.Fatal("the second replica runs while the first replica leads")
	default:
	}

	leader.stop()
	await(t, "the second replica to take over", standby.ready)
}

func writeKubeconfig(t *testing.T, config kubeconfig.Config) string {
	return lab.WriteFile(t, filepath.Join(t.TempDir(), "kubeconfig"), string(must.Get(config.Encode())))
}

func missingPermissionsAreNamedTogether(t *testing.T, r *rig) {
	r.kubectl("create", "namespace", r.namespace)
	r.kubectl("create", "serviceaccount", "powerless")
	path := writeKubeconfig(t, kubeconfig.Config{
		Server: r.cluster.URL,
		CAs:    lab.ReadFile(t, r.cluster.CACert),
		Token:  r.kubectl("create", "token", "powerless"),
	})

	config := r.config()
	config.Agent.Once = false
	_, err := must.Get(Open(path, r.namespace, discardLog)).Run(t.Context(), config)
	must.Fail(t, err, api.CodeInvalid,
		"get secrets/"+StateSecret, "update secrets/"+api.HubSecret, "update leases/"+electionLease)
}

// In this test, the API server is also the hub, and the namespace is also the cluster's namespace on the hub.
func heartbeatRenewsTheLeaseByTheServersClock(t *testing.T, r *rig) {
	admin := must.Get(clientcmd.BuildConfigFromFlags("", r.cluster.Kubeconfig))
	hub := kubeconfig.Config{
		Server: admin.Host, CAs: string(admin.CAData), Cert: string(admin.CertData), Key: string(admin.KeyData),
	}
	credentials := r.read(api.HubSecret)
	must.Get(credentials.write(t.Context(), secretData{
		api.HubKubeconfigKey: must.Get(hub.Encode()),
		api.HubClusterKey:    []byte(r.namespace),
		api.HubAgentKey:      []byte("a1"),
	}, testPin.String()))

	leases := r.spoke.client.Leases(r.namespace)
	must.Get(leases.Create(t.Context(),
		&coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: api.ClusterLease}}, meta.CreateOptions{}))

	serverTime := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	beat := newHeartbeat(credentials, func() time.Time { return serverTime }, discardLog)
	go beat.run(t.Context())
	beat.credentialsPublished()

	var spec coordination.LeaseSpec
	lab.Await(t, "a renewal", func() error {
		spec = must.Get(leases.Get(t.Context(), api.ClusterLease, meta.GetOptions{})).Spec
		if spec.RenewTime == nil {
			return errors.New("the Lease has not been renewed")
		}
		return nil
	})
	must.Equal(t, "holder", *spec.HolderIdentity, "a1")
	must.Equal(t, "time of the renewal", spec.RenewTime.UTC(), serverTime)
}

func secretThatIsTooLargeStopsNothingElse(t *testing.T, r *rig) {
	put := func(key string, size int) {
		request := api.SecretRequest{Grant: "g", Key: key, Value: []byte(strings.Repeat("x", size))}
		must.Get(r.roster.PutSecret(t.Context(), rostertest.Admin, request))
	}

	// Together, these four are exactly as large as a Secret may be.
	for _, key := range []string{"b", "c", "d", "e"} {
		put(key, api.MaxSecretBytes)
	}
	must.Equal(t, "the problem with a full Secret", must.Get(r.runOnce()).SecretsDelayed, "")

	put("a", api.MaxSecretBytes)
	put("e", 1)
	put("small", 1)
	r.roster.SetGrant("g", lab.Token, "role: cluster", "approval: auto", "ttl: 2d")
	before := r.storedValue(api.HubSecret, api.HubCertKey)
	result := must.Get(r.runOnce())
	must.Contain(t, result.SecretsDelayed, memberSecrets+"/a", "1 MiB")
	must.Equal(t, "renewed", r.storedValue(api.HubSecret, api.HubCertKey) != before, true)
	must.Equal(t, "keys", fmt.Sprint(api.Secrets(r.read(memberSecrets).data()).Keys()), "[b c d e small]")
	must.Contain(t, fmt.Sprint(r.roster.Get(result.Member.Name).Problems), memberSecrets+"/a")

	put("b", 1)
	must.Equal(t, "the problem once there is room", must.Get(r.runOnce()).SecretsDelayed, "")
	must.Equal(t, "size", len(r.storedValue(memberSecrets, "a")), api.MaxSecretBytes)
}
