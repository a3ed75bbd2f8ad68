package install

import (
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/test/must"
)

// serverConfig describes a server without a cluster. The end-to-end tests install servers that have one.
func (m machine) serverConfig() server.Config {
	return server.Config{DataDir: m.Path("/data"), Listen: "127.0.0.1:0", Log: quietLog}
}

func (m machine) installServer(config server.Config, flags ...string) (Changes, error) {
	return m.InstallServer(m.t.Context(), config, kube.Rights{}, flags)
}

func TestServerIsInstalledAsAServiceThatCanWriteOnlyItsOwnDirectories(t *testing.T) {
	m := newMachine(t)
	config := m.serverConfig()
	config.DataDir = m.Path("/100% data")
	config.EgressSocket = m.Path("/run/egress sockets/sock")

	changes := must.Get(m.installServer(config, "--listen=127.0.0.1:0"))

	m.expectChanges(changes, serverUnitPath)
	must.Contain(t, m.read(serverUnitPath),
		`ExecStart=MUSTER server "--data-dir=ROOT/100%% data" --listen=127.0.0.1:0`+"\n",
		"\nProtectSystem=strict\n",
		`ReadWritePaths="ROOT/100%% data"`+"\n",
		`ExecStartPre=+mkdir -p "ROOT/run/egress sockets"`+"\n",
		`ReadWritePaths="-ROOT/run/egress sockets"`+"\n")
	m.expectMode("/100% data/admin.yaml", 0o600)
	must.Equal(t, "unit is enabled", m.has("/etc/systemd/system/multi-user.target.wants/muster-server.service"), true)
}

func TestReinstallRestartsTheServerOnlyAfterAChange(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	must.Get(m.installServer(m.serverConfig()))
	m.forgetCalls()

	m.expectChanges(must.Get(m.installServer(m.serverConfig())))
	m.expectCalls("daemon-reload", "start muster-server.service")

	m.expectChanges(must.Get(m.installServer(m.serverConfig(), "--log-level=debug")), serverUnitPath)
	m.expectCalls("daemon-reload", "restart muster-server.service")
}

func TestServerWithABadFlagIsNotInstalled(t *testing.T) {
	m := newMachine(t)
	config := m.serverConfig()
	config.Listen = "no-port"
	before := m.snapshot()

	_, err := m.installServer(config)

	must.Fail(t, err, api.CodeInvalid, "--listen")
	must.Equal(t, "files", m.snapshot(), before)
}

func TestNewProxyRestartsTheServer(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	t.Setenv("HTTPS_PROXY", "http://old.example:3128")
	must.Get(m.installServer(m.serverConfig()))
	m.forgetCalls()

	t.Setenv("HTTPS_PROXY", "http://new.example:3128")
	m.expectChanges(must.Get(m.installServer(m.serverConfig())), "/data/proxy.env")

	m.expectCalls("daemon-reload", "restart muster-server.service")
}
