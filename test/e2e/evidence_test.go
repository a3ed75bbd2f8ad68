package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/cloud"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// applyExample applies a grant from examples/, with each old text replaced by the new.
func applyExample(t *testing.T, m *lab.Muster, name string, oldNew ...string) (ticketFile string) {
	t.Helper()
	example := lab.ReadFile(t, "../../examples/"+name+".yaml")
	m.Admin("apply", "-f", "-").Input(strings.NewReplacer(oldNew...).Replace(example)).Run(t)
	return m.TicketFile(t, name)
}

func onceWith(t *testing.T, ticketFile string, flags ...string) lab.Command {
	return lab.Agent(t.TempDir(), "--once", "--ticket-file", ticketFile).With(flags...)
}

func TestKubeletJoinsByItsTPMAndACopyOfItsDiskIsUseless(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, append(lab.Nodes, lab.TPMs...)...)
	t.Parallel()
	c, node, maker := lab.SharedCluster(t), lab.StartNode(t, "metal"), lab.NewTPMMaker(t)
	m, own, other := c.StartMuster(t, c.CAFlags()...), maker.Start(t), maker.Start(t)
	hash := lab.Cmd("muster", "tpm", "identify", "--tpm", own.Socket).Run(t)
	ticket := applyExample(t, m, "tpm", strings.Repeat("0", 64), hash)
	must.Contain(t, lab.Cmd("muster", "inspect", ticket).Run(t), "may be public")

	fails(t, node.Agent("--ticket-file", ticket), 2, "pass --tpm")
	fails(t, onceWith(t, ticket, "--tpm", other.Socket), 3, "not genuine", "muster tpm identify")
	agent := node.Agent("--ticket-file", ticket, "--tpm", own.Socket).Start(t)
	agent.AwaitLog(t, "msg=ready")
	node.StartRuntime(t)
	node.Kubelet().Start(t)
	c.AwaitReady(t, "metal")
	must.Contain(t, m.Admin("describe", "member", "metal").Run(t), "ekHash", hash)
	agent.Stop(t, syscall.SIGTERM)

	copied := filepath.Join(t.TempDir(), "copy")
	lab.Cmd("cp", "-a", node.StateDir(), copied).Run(t)
	copiedState := lab.ReadFile(t, copied+"/state.json")
	must.Equal(t, "the state holds a private key", strings.Contains(copiedState, "PRIVATE KEY"), false)
	fails(t, lab.Agent(copied, "--once", "--tpm", other.Socket), 1, "does not hold the member key")
	node.Agent("--once").Run(t) // The agent remembers which TPM to use.
	must.Equal(t, "state", m.Members(t)[0].State, api.StateActive)
}

func TestCloudMachinesJoinByTheExamplesAndAPodDoesNotTakeTheirPlace(t *testing.T) {
	t.Parallel()
	i, aws, m := startIssuer(t), cloud.StartAWS(t), lab.StartMuster(t)
	m.Stop(t, syscall.SIGTERM)
	server := m.Command()
	server.Env = append(aws.Identity(cloud.Account, "assumed-role/muster/server").Env(), "AWS_ENDPOINT_URL="+aws.URL)
	server.Start(t).AwaitLog(t, "msg=serving")
	standIn := fmt.Sprintf("%s\n      caBundle: %q", i.URL, i.CABundle)

	ticket := applyExample(t, m, "aws")
	metadata := cloud.EC2Metadata(t, aws.Launch(cloud.Instance{
		ID: "i-0123456789abcdef0", Account: cloud.Account, Role: "nodes", IP: "10.0.0.5", State: "running",
	}))
	onEC2 := func(flags ...string) (agent lab.Command) {
		agent = onceWith(t, ticket, flags...)
		agent.Env = append(cloud.Credentials{}.Env(),
			"AWS_EC2_METADATA_DISABLED=false", "AWS_EC2_METADATA_SERVICE_ENDPOINT="+metadata)
		return agent
	}
	node := onEC2()
	must.Contain(t, node.Run(t), "member ip-10-0-0-5.eu-west-1.compute.internal")
	onEC2().Start(t).AwaitLog(t, "would replace member ip-10-0-0-5")
	node.Run(t)

	ticket = applyExample(t, m, "gcp", "https://accounts.google.com", standIn)
	for _, name := range []string{"gce-1", "gce-2"} {
		sourceURL := cloud.GCEMetadata(t, i, name, "id-"+name)
		output := onceWith(t, ticket, "--jwt-source", "gcp", "--jwt-source-url", sourceURL).Run(t)
		must.Contain(t, output, "member "+name)
	}

	ticket = applyExample(t, m, "azure", "https://sts.windows.net/TENANT/", standIn)
	for _, name := range []string{"vm-1", "vm-2"} {
		metadata := cloud.AzureMetadata(t, i, cloud.AzureResourceManager, name)
		source := []string{"--jwt-source", "azure", "--jwt-source-url", metadata}
		must.Contain(t, onceWith(t, ticket, source...).Run(t), "member "+name)
		fails(t, onceWith(t, ticket, source...), 3, "already used by another key")
	}
	// The agent waits for a provider that returns errors.
	failing := cloud.AzureMetadata(t, i, "other", "vm-3")
	onceWith(t, ticket, "--jwt-source", "azure", "--jwt-source-url", failing).Start(t).AwaitLog(t, "invalid_resource")
}

func TestPodJoinsWithATokenFromTheTokenRequestAPI(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, m, root := lab.SharedCluster(t), lab.StartMuster(t), t.TempDir()
	c.Kubectl("create", "serviceaccount", "nodes").Run(t)
	c.Kubectl("run", "guest-1", "--image", "none", "--overrides", `{"spec": {"serviceAccountName": "nodes"}}`).Run(t)
	mounted := root + "/var/run/secrets/kubernetes.io/serviceaccount/"
	token := c.Kubectl("create", "token", "nodes",
		"--bound-object-kind", "Pod", "--bound-object-name", "guest-1").Run(t)
	lab.WriteFile(t, mounted+"token", token)
	lab.WriteFile(t, mounted+"ca.crt", lab.ReadFile(t, c.CACert))

	jwks := c.Kubectl("get", "--raw", "/openid/v1/jwks").Run(t)
	ticket := applyExample(t, m, "kubernetes", "# jwks: ", "jwks: '"+jwks+"' #")
	command := onceWith(t, ticket, "--jwt-source", "kubernetes", "--root", root)
	host, port, _ := net.SplitHostPort(strings.TrimPrefix(c.URL, "https://"))
	command.Env = []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	agent := command.Start(t)
	agent.AwaitLog(t, "needs a Role that may create serviceaccounts/token")
	c.Kubectl("create", "role", "own-token",
		"--verb", "create", "--resource", "serviceaccounts/token", "--resource-name", "nodes").Run(t)
	c.Kubectl("create", "rolebinding", "own-token", "--role", "own-token", "--serviceaccount", "default:nodes").Run(t)
	must.Equal(t, "exit status", agent.Wait(t), 0)
	member := m.Members(t)[0]
	pod := c.Kubectl("get", "pod", "guest-1", "-o", "jsonpath={.metadata.name} {.metadata.uid}").Run(t)
	must.Equal(t, "member", member.Name+" "+member.Subject, pod)
}

func TestStolenJWTFailsTheCallback(t *testing.T) {
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	i, m := startIssuer(t), lab.StartMuster(t)
	node, attacker := lab.StartNode(t, "node"), lab.StartNode(t, "thief")
	m.Apply(t, "g", lab.OIDC(i), "when: 'true'", "callback: {address: claims.ip}")
	flags := []string{"--once", "--ticket-file", m.TicketFile(t, "g"), "--jwt-file"}
	jwt := tempFile(t, i.JWT(issuer.Claims{"sub": "node", "ip": node.IP}))
	fails(t, attacker.Agent(flags...).With(jwt), 3, "the callback to "+node.IP+":3987", "nothing listens")

	// This agent listens for the callback while it waits for its evidence.
	waiting := node.Agent("--once", "--ticket-file", m.TicketFile(t, "g"), "--jwt-command", "sleep 100").Start(t)
	lab.Await(t, "the node to listen", func() error {
		conn, err := net.Dial("tcp", node.IP+":3987")
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	fails(t, attacker.Agent(flags...).With(jwt), 3, "another machine answered")
	waiting.Stop(t, syscall.SIGTERM)
	node.Agent(flags...).With(jwt).Run(t)
}

func TestDeviceJoinsWithItsCertificateAsWindowsSavesIt(t *testing.T) {
	t.Parallel()
	m, factory := lab.StartMuster(t), lab.NewFactory(t)
	m.Apply(t, "g", fmt.Sprintf("evidence: {x509: {roots: %q}}", factory.Root), "memberName: claims.commonName")
	ticket := m.TicketFile(t, "g")
	device := tempFile(t, "\ufeff"+strings.ReplaceAll(lab.ReadFile(t, factory.Device(t, "box")), "\n", "\r\n"))
	fails(t, onceWith(t, ticket), 2, "--x509-cert FILE")
	fails(t, onceWith(t, ticket, "--x509-cert", device, "--x509-key", factory.Device(t, "other")), 2, "does not belong")
	must.Contain(t, onceWith(t, ticket, "--x509-cert", device, "--x509-key", device).Run(t), "member box")
}
