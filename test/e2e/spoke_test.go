package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client/hubconfig"
	kubeconfigs "github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// pair is a hub cluster, its muster server and a spoke cluster. Each agent has its own namespace in the spoke.
type pair struct {
	*testing.T
	hub, spoke *lab.Cluster
	muster     *lab.Muster
}

func (p pair) agent(namespace string, flags ...string) lab.Command {
	return lab.Cmd("muster", "cluster", "agent", "--kubeconfig", p.spoke.Kubeconfig, "--namespace", namespace).
		With(flags...)
}

func (p pair) join(namespace, grant string, flags ...string) lab.Command {
	return p.agent(namespace, "--once", "--ticket-file", p.muster.TicketFile(p, grant)).With(flags...)
}

func (p pair) secret(namespace, name string) (secret core.Secret) {
	output := p.spoke.Kubectl("-n", namespace, "get", "secret", name, "-o", "json").Run(p)
	must.Do(json.Unmarshal([]byte(output), &secret))
	return secret
}

func (p pair) published(namespace, key string) string {
	return string(p.secret(namespace, api.HubSecret).Data[key])
}

// asSpoke returns kubectl with the credentials that are published now.
func (p pair) asSpoke(namespace string) lab.Command {
	return p.hub.KubectlAs(tempFile(p, p.published(namespace, "kubeconfig")))
}

func (p pair) awaitConditions(name, want string) {
	p.Helper()
	p.hub.Kubectl("get", "membercluster", name,
		"-o", "jsonpath={.status.conditions[*].reason} {.status.kubernetesVersion}").Await(p, want)
}

func (p pair) awaitRefusal(kubectl lab.Command) {
	p.Helper()
	lab.Await(p, "a refusal", func() error {
		if result := kubectl.With("get", "configmaps").Try(); !strings.Contains(result.Stderr, "Forbidden") {
			return fmt.Errorf("it says %s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}

func (p pair) spokeConfig() *rest.Config {
	return must.Get(clientcmd.BuildConfigFromFlags("", p.spoke.Kubeconfig))
}

func TestSpokes(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	hub, spoke := lab.SharedCluster(t), lab.SharedCluster(t)
	// This server signs through the CSR API, and has only the rights that its installation gives it.
	signing := lab.NewMuster(t)
	signing.InstallFlags = []string{"--hub-role", "view"}
	signing.Install(t, hub)
	holding := lab.StartMuster(t, append(hub.CAFlags(), "--kubeconfig", hub.Kubeconfig)...)
	for _, m := range []*lab.Muster{signing, holding} {
		m.Apply(t, "auto", lab.Token, "role: cluster", "approval: auto")
	}
	run := func(name string, m *lab.Muster, test func(pair)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(pair{t, hub, spoke, m})
		})
	}
	run("LifeOfOneWhoseHubSignsThroughTheCSRAPI", signing, lifeOfASpoke)
	run("InformerRunsOnThroughFiveRenewals", holding, informerRunsOn)
	run("IdentitySurvivesAKillAtEveryWrite", holding, identitySurvivesKills)
	run("ReplicasNeverLookLikeCopies", holding, replicasAreNoCopies)
	run("NamesLastAndNamespacesAreNotTakenOver", holding, namesAndNamespaces)
	run("BadSecretsAndRightsAreNamedAndNothingIsOverwritten", holding, func(p pair) { badInput(p, signing) })
	run("KeyIsRotatedInItsSecrets", holding, rotationOfASpokesKey)
	run("BothWaysThroughNAT", holding, bothWaysThroughNAT)
}

func lifeOfASpoke(p pair) {
	p.muster.Admin("apply", "-f", "../../examples/cluster.yaml").Run(p)
	p.spoke.Kubectl("apply", "-f", "../../deploy/cluster-agent.yaml").Run(p)
	token := p.spoke.Kubectl("-n", "muster", "create", "token", "muster-agent").Run(p)
	account := kubeconfigs.Config{
		Server: p.spoke.URL, CAs: lab.ReadFile(p, p.spoke.CACert), Token: token, Namespace: "muster",
	}
	own := tempFile(p, string(must.Get(account.Encode())))
	agent := lab.Cmd("muster", "cluster", "agent", "--kubeconfig", own, "--name", "paris",
		"--ticket-file", p.muster.TicketFile(p, "spokes")).Start(p)
	agent.AwaitLog(p, "muster approve paris")
	p.awaitConditions("paris", "Pending NotAccepted")
	fails(p, p.hub.Kubectl("get", "namespace", "paris"), 1, "NotFound")

	p.muster.Admin("approve", "paris").Run(p)
	p.awaitConditions("paris", "Active LeaseRenewed "+lab.Cmd("kubeadm", "version", "-o", "short").Run(p))
	kubectl := p.asSpoke("muster")
	must.Contain(p, kubectl.With("auth", "whoami").Run(p),
		"muster:cluster:paris:"+p.published("muster", "agent-name"), "muster:cluster:paris ")
	kubectl.With("get", "configmaps").Run(p)
	p.awaitRefusal(kubectl.With("-n", "default"))
	fails(p, kubectl.With("get", "secrets"), 1, "Forbidden")

	p.hub.Kubectl("-n", "paris", "delete",
		"membercluster/paris", "rolebinding/muster-cluster", "lease/muster-agent").Run(p)
	p.awaitConditions("paris", "Active LeaseRenewed")
	p.muster.Admin("secret", "put", "--member", "paris", "key").Input("value").Run(p)
	p.spoke.Kubectl("-n", "muster", "get", "secret", "hub-secrets", "-o", "jsonpath={.data.key}").Await(p, "dmFsdWU=")
	p.spoke.Kubectl("-n", "muster", "delete", "secrets", "--all").Run(p)
	p.spoke.Kubectl("-n", "muster", "get", "secrets", "muster-agent", "hub-secrets", api.HubSecret).
		Await(p, api.HubSecret)
	otherRole := lab.Grant("other", lab.Token, "role: cluster", "cluster: {clusterRole: edit}")
	fails(p, p.muster.Admin("apply", "--dry-run", "-f", "-").Input(otherRole), 0, "--hub-role")

	// Another role and another subject, as Open Cluster Management has it.
	p.muster.Apply(p, "spokes", lab.Token, "role: cluster", "cluster: {clusterRole: view}",
		`certificates: [{name: ocm, commonName: "system:open-cluster-management:{name}:{agent}"}]`)
	p.awaitRefusal(kubectl)
	lab.Await(p, "the new subject", func() error { return p.asSpoke("muster").With("get", "pods").Try().Err })
	kubectl = p.asSpoke("muster")
	kubectl.With("auth", "can-i", "patch", "leases/muster-agent").Await(p, "yes")

	p.hub.Kubectl("-n", "paris", "create", "configmap", "kept").Run(p)
	p.muster.Admin("revoke", "paris").Run(p)
	p.awaitRefusal(kubectl)
	must.Equal(p, "the agent's exit status", agent.Wait(p), 3)
	p.awaitConditions("paris", "Revoked NotAccepted")
	p.muster.Admin("forget", "paris").Run(p)
	p.hub.Kubectl("wait", "--for=delete", "membercluster/paris").Run(p)
	p.hub.Kubectl("-n", "paris", "get", "configmap", "kept").Run(p)
	left := p.hub.Kubectl("-n", "paris", "get", "rolebindings,csr", "-o", "name").Run(p)
	must.Equal(p, "what is left behind", left, "")
}

func informerRunsOn(p pair) {
	p.muster.Apply(p, "brief", lab.Token, "role: cluster", "approval: auto", "ttl: 5s")
	binary := filepath.Join(p.TempDir(), "controller")
	lab.Cmd("go", "build", "-o", binary, "../../client/hubconfig/example").Run(p)
	controller := lab.Cmd(binary, "--kubeconfig", p.spoke.Kubeconfig, "--namespace", "informer").Start(p)
	ticket := p.muster.TicketFile(p, "brief")
	p.agent("informer", "--name", "informer", "--ticket-file", ticket).Start(p).AwaitLog(p, "msg=ready")

	ctx, cancel := context.WithTimeout(p.Context(), lab.Timeout)
	defer cancel()
	config, cluster, err := hubconfig.Follow(ctx, p.spokeConfig(), "informer")
	must.Do(err)
	configMaps := must.Get(corev1.NewForConfig(config)).ConfigMaps(cluster)
	for renewal := range 6 {
		name := fmt.Sprint("after-", renewal)
		p.hub.Kubectl("-n", cluster, "create", "configmap", name).Run(p)
		controller.AwaitLog(p, name)
		// Only a renewal ends this watch in time.
		for range must.Get(configMaps.Watch(ctx, meta.ListOptions{ResourceVersion: "0"})).ResultChan() {
			continue
		}
		must.Do(ctx.Err())
	}

	unprivileged := p.spokeConfig()
	unprivileged.Impersonate.UserName = "nobody"
	_, _, err = hubconfig.Follow(ctx, unprivileged, "informer")
	must.Fail(p.T, err, "", "forbidden")
}

func identitySurvivesKills(p pair) {
	var agent atomic.Pointer[lab.Process]
	var writesLeft atomic.Int64
	var kept atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(p.spoke.URL)))
	forward.Transport = must.Get(rest.TransportFor(p.spokeConfig()))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet || !strings.Contains(r.URL.Path, "/secrets") || writesLeft.Add(-1) != 0 {
			forward.ServeHTTP(w, r)
			return
		}
		if kept.Load() {
			forward.ServeHTTP(httptest.NewRecorder(), r)
		}
		lab.Await(p, "the agent's process", func() error {
			if agent.Load() == nil {
				return errors.New("it is starting")
			}
			return nil
		})
		agent.Load().Stop(p, syscall.SIGKILL)
	}))
	defer proxy.Close()
	through := tempFile(p, string(must.Get(kubeconfigs.Config{Server: proxy.URL}.Encode())))

	for step := int64(2); ; step++ {
		name := fmt.Sprint("killed-", step)
		p.spoke.Kubectl("create", "namespace", name).Run(p)
		command := p.join(name, "auto", "--name", name, "--kubeconfig", through)
		agent.Store(nil)
		kept.Store(step%2 == 1)
		writesLeft.Store(step / 2)
		agent.Store(command.Start(p))
		if agent.Load().Wait(p) == 0 {
			must.Equal(p, "writes of a join", step/2-1, 4)
			return
		}
		command.Run(p) // its ticket has one use
		member := p.muster.AwaitMember(p, name, "there", func(api.Member) bool { return true })
		must.Equal(p, "state and certificates", fmt.Sprint(member.State, len(member.Certificates)), "active1")
		must.Contain(p, p.asSpoke(name).With("auth", "whoami").Run(p), name+":"+member.Agent)
	}
}

func replicasAreNoCopies(p pair) {
	p.muster.Apply(p, "replicas", lab.Token, "role: cluster", "approval: auto", "ttl: 5s")
	command := p.agent("replicas", "--name", "replicas", "--ticket-file", p.muster.TicketFile(p, "replicas"))
	first := command.Start(p)
	first.AwaitLog(p, "msg=ready")
	second := command.Start(p)
	second.AwaitLog(p, "standing by")

	first.Signal(p, syscall.SIGSTOP)
	second.AwaitLog(p, "got a certificate")
	first.Signal(p, syscall.SIGCONT)
	first.AwaitLog(p, "standing by")
	must.Equal(p, "exit status", second.Stop(p, syscall.SIGTERM), 0)
	var once []*lab.Process
	for range 3 {
		once = append(once, command.With("--once").Start(p))
	}
	for _, process := range once {
		must.Equal(p, "exit status with --once", process.Wait(p), 0)
	}
	p.muster.AwaitMember(p, "replicas", "linked", linked)
	p.spoke.Kubectl("-n", "replicas", "delete", "secret", api.HubSecret).Run(p)
	p.spoke.Kubectl("-n", "replicas", "get", "secret", api.HubSecret).Await(p, api.HubSecret)
	member := p.muster.AwaitMember(p, "replicas", "linked", linked)
	must.Equal(p, "state and waiting keys", fmt.Sprint(member.State, len(member.Candidates)), "active0")
}

func namesAndNamespaces(p pair) {
	uid := p.spoke.Kubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}").Run(p)
	derived := "cluster-" + strings.ReplaceAll(uid, "-", "")[:12]
	identity := func() string { return p.published("names", "cluster-name") + ":" + p.published("names", "agent-name") }
	p.join("names", "auto").Run(p)
	first := identity()
	must.Contain(p, first, derived+":")

	p.hub.Kubectl("create", "namespace", "theirs").Run(p)
	fails(p, p.join("names", "auto", "--name", "theirs"), 3, "not made for this cluster", "muster invite theirs")
	fails(p, p.join("names", "auto", "--name", "kube-public"), 3, "reserved")
	p.agent("names", "--once").Run(p)
	must.Equal(p, "after a refused change of name", identity(), first)

	invitation := func(flags ...string) lab.Command {
		ticket := p.muster.Admin("invite", "theirs", "--grant", "auto").With(flags...).Run(p)
		return p.agent("names", "--once", "--ticket-file", tempFile(p, ticket))
	}
	invitation().With("--name", "theirs").Run(p)
	second, old := identity(), p.asSpoke("names")
	old.With("-n", "theirs", "get", "configmaps").Run(p)
	p.agent("names", "--once", "--name", derived).Run(p)
	must.Equal(p, "under the old name", identity(), first)
	p.agent("names", "--once", "--name", "theirs").Run(p)

	// Deleting the state loses the key. The agent recovers the names from the certificate.
	p.spoke.Kubectl("-n", "names", "delete", "secret", "muster-agent").Run(p)
	p.spoke.Kubectl("-n", "names", "patch", "secret", api.HubSecret,
		"-p", `{"data": {"cluster-name": null, "agent-name": null}}`).Run(p)
	fails(p, p.join("names", "auto"), 3, "name theirs is taken")
	invitation("--replace").Run(p)
	must.Equal(p, "after the state was lost", identity(), second)

	// An agent that is replaced loses its rights. Once the member is forgotten, the namespace belongs to no cluster.
	invitation("--replace").With("--namespace", "heir").Run(p)
	p.asSpoke("heir").With("get", "configmaps").Run(p)
	p.awaitRefusal(old)
	p.muster.Admin("forget", "theirs").Run(p)
	fails(p, p.join("stranger", "auto", "--name", "theirs"), 3, "not made for this cluster")
	p.join("heir", "auto").Run(p)

	// Recovering the names must not give a revoked certificate its rights back.
	leaked := p.asSpoke("heir")
	p.muster.Admin("revoke", "theirs").Run(p)
	p.muster.Admin("forget", "theirs").Run(p)
	p.spoke.Kubectl("-n", "heir", "delete", "secret", "muster-agent").Run(p)
	invitation().With("--namespace", "heir").Run(p)
	p.asSpoke("heir").With("get", "configmaps").Run(p)
	fails(p, leaked.With("get", "configmaps"), 1, "Forbidden")

	// A namespace that is created while a cluster waits for approval does not belong to that cluster either.
	p.muster.Apply(p, "manual", lab.Token, "role: cluster")
	for _, name := range []string{"typo", "meant"} {
		attempt := p.join("heir", "manual", "--name", name).Start(p)
		attempt.AwaitLog(p, "pending approval")
		attempt.Stop(p, syscall.SIGKILL)
	}
	p.agent("heir", "--once", "--name", "theirs").Run(p)
	waiting := p.join("late", "manual", "--name", "late").Start(p)
	waiting.AwaitLog(p, "pending approval")
	p.hub.Kubectl("create", "namespace", "late").Run(p)
	p.muster.Admin("approve", "late").Run(p)
	must.Equal(p, "exit status", waiting.Wait(p), 3)
	must.Equal(p, "bindings", p.hub.Kubectl("-n", "late", "get", "rolebindings", "-o", "name").Run(p), "")
}

func badInput(p pair, otherHub *lab.Muster) {
	p.join("good", "auto", "--name", "good").Run(p)
	state := p.secret("good", "muster-agent").Data["state.json"]
	all := func(namespace string) string {
		return p.spoke.Kubectl("-n", namespace, "get", "secrets", "-o", "json").Run(p)
	}
	refused := func(namespace string, command lab.Command, says string) {
		p.Helper()
		before := all(namespace)
		fails(p, command, 2, says)
		must.Equal(p, "the Secrets are unchanged", all(namespace) == before, true)
	}
	for i, c := range []struct{ secret, key, value, says string }{
		{"muster-agent", "password", "x", "is not muster's"},
		{"muster-agent", "state.json", string(state[:len(state)/2]), "is damaged"},
		{"muster-agent", "state.json", strings.Replace(string(state), `"keyID": "`, `"keyID": "0`, 1), "is damaged"},
		{"muster-agent", "state.json", strings.Replace(string(state), `"format": 1`, `"format": 2`, 1), "has format 2"},
		{api.HubSecret, "kubeconfig", "another's", "was not written by muster"},
	} {
		namespace := fmt.Sprint("bad-", i)
		p.spoke.Kubectl("create", "namespace", namespace).Run(p)
		p.spoke.Kubectl("-n", namespace, "create", "secret", "generic", c.secret,
			"--from-file", c.key+"="+tempFile(p, c.value)).Run(p)
		refused(namespace, p.join(namespace, "auto", "--name", namespace), c.says)
	}
	elsewhere := p.agent("good", "--once", "--ticket-file", otherHub.TicketFile(p, "auto"))
	refused("good", elsewhere, "another hub")
	refused("good", elsewhere.With("--name", "renamed"), "another hub")
	p.spoke.Kubectl("-n", "good", "patch", "secret", "muster-agent",
		"-p", `{"stringData": {"cluster-uid": "another"}}`).Run(p)
	refused("good", p.agent("good", "--once"), "made in another cluster")

	token := p.spoke.Kubectl("create", "token", "default").Run(p)
	account := kubeconfigs.Config{Server: p.spoke.URL, CAs: lab.ReadFile(p, p.spoke.CACert), Token: token}
	unprivileged := tempFile(p, string(must.Get(account.Encode())))
	fails(p, p.join("none", "auto", "--kubeconfig", unprivileged), 2,
		"forbidden to get secrets/muster-agent", "deploy/cluster-agent.yaml")
	unreachable := p.join("away", "auto", "--name", "away", "--server", "127.0.0.1:"+lab.FreePort(p), "--timeout", "5s")
	fails(p, unreachable, 4, "cannot reach the muster server")
	fails(p, p.join("rival", "auto", "--name", "good"), 3, "is taken")
	machine, _ := joinCommand(p, p.muster, "auto", "machine")
	fails(p, machine, 3, "admits no machine")
	p.muster.Apply(p, "nodes", lab.Token)
	fails(p, p.join("node", "nodes", "--name", "node"), 3, "admits no cluster")
}

func bothWaysThroughNAT(p pair) {
	lab.Need(p, lab.Nodes...)
	p.muster.Apply(p, "nat", lab.Token, "role: cluster", "approval: auto", "services: [apiserver]")
	machine := lab.StartBehindNAT(p, "spoke", nil)
	machine.Allow(p, p.spoke)
	on := func(command lab.Command) lab.Command { return machine.Cmd(command.Args...) }
	fails(p, on(p.hub.Kubectl("get", "--raw", "/version", "--request-timeout", "1s")), 1)
	agent := p.agent("nat", "--name", "nat", "--expose", "apiserver", "--ticket-file", p.muster.TicketFile(p, "nat"))
	on(agent).Start(p).AwaitLog(p, "msg=ready")
	p.awaitConditions("nat", "Active LeaseRenewed")
	on(p.asSpoke("nat")).With("get", "configmaps").Run(p)

	local := "127.0.0.1:" + lab.FreePort(p)
	p.muster.Admin("forward", "nat/apiserver", "--listen", local).Start(p).AwaitLog(p, "Forwarding")
	p.spoke.Kubectl("--server", "https://"+local, "--tls-server-name", "kubernetes",
		"-n", "nat", "get", "secret", api.HubSecret).Run(p)
}
