package install

import (
	"net"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/test/must"
)

// serverConfig describes a server without a cluster. The end-to-end tests install servers that have one.
func (m machine) serverConfig() server.Config {
	return server.Config{DataDir: m.Path("/data"), Listen: "127.0.0.1:0", Log: quietLog}
}

func (m machine) installServer(config server.Config, flags ...string) (Changes, error) {
	s := Server{Config: config, Flags: Flags{Service: append([]string{"--data-dir=" + config.DataDir}, flags...)}}
	return m.transact(func(t *Transaction) error { return t.InstallServer(m.t.Context(), s) })
}

func TestServerIsInstalledAsAServiceThatCanWriteOnlyItsOwnDirectories(t *testing.T) {
	m := newMachine(t)
	config := m.serverConfig()
	config.DataDir = m.Path("/100% data")
	config.EgressSocket = m.Path("/run/egress sockets/sock")

	changes := must.Get(m.installServer(config, "--listen=127.0.0.1:0"))

	m.expectChanges(changes, serverUnitPath, serverLinkPath)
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
	m.expectCalls("start muster-server.service")

	m.expectChanges(must.Get(m.installServer(m.serverConfig(), "--log-level=debug")), serverUnitPath)
	m.expectCalls("restart muster-server.service")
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

	m.expectCalls("restart muster-server.service")
}

func TestServerThatDoesNotStartLeavesNothingBehind(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	m.failCalls("restart muster-server.service")
	before := m.snapshot()

	_, err := m.installServer(m.serverConfig())

	must.Fail(t, err, "", "journalctl -u muster-server.service", "rolled back")
	must.Equal(t, "files", m.snapshot(), before)
	m.expectCalls("restart muster-server.service", "stop muster-server.service")
}

func TestFailedReinstallRestoresTheUnitAndReportsAFailedRollback(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	must.Get(m.installServer(m.serverConfig()))
	m.failCalls("restart muster-server.service")
	m.forgetCalls()
	unit := m.read(serverUnitPath)

	_, err := m.installServer(m.serverConfig(), "--log-level=debug")

	must.Fail(t, err, "", "these steps of the rollback failed")
	must.Equal(t, "unit", m.read(serverUnitPath), unit)
	m.expectMode(serverUnitPath, 0o644)
	must.Equal(t, "the store exists", m.has("/data/muster.db"), true)
	m.expectCalls("restart muster-server.service", "restart muster-server.service")
}

func TestPortInUseIsFoundBeforeAnyChangeUnlessTheServerHoldsIt(t *testing.T) {
	m := newMachine(t)
	m.startSystemd()
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	flag := "--metrics-listen=" + listener.Addr().String()

	_, err := m.installServer(m.serverConfig(), flag)
	must.Fail(t, err, "", "already in use", "nothing was changed")

	m.write(serverUnitPath, "ExecStart=muster server "+flag)
	must.Get(m.installServer(m.serverConfig(), flag))
}
