package install

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

var update = flag.Bool("update", false, "rewrite the units in deploy/package")

func TestPackageHasTheUnitsThatThisCodeGenerates(t *testing.T) {
	for _, service := range []Service{ServerService, AgentService} {
		path := "../../../deploy/package/" + service.unitName()
		want := packageUnit(service).text()
		if *update {
			must.Do(os.WriteFile(path, []byte(want), 0o600))
		}
		must.Equal(t, path+" (run the test with -update)", string(must.Get(os.ReadFile(path))), want)
	}
}

func TestEveryUnitHasAnExposureUnderFour(t *testing.T) {
	lab.Need(t, "systemd-analyze")
	widest := Access{Read: []string{"/home/a/file", "/tmp/file"}, Write: []string{"/run/a"}, home: "/srv/muster"}
	withCommand := widest
	withCommand.RunsCommands = true
	withCommand.TPM = "/dev/tpm0"

	units := map[string]unit{
		"packaged server":      packageUnit(ServerService),
		"packaged agent":       packageUnit(AgentService),
		"relay":                {service: RelayService},
		"relay in /tmp":        {service: RelayService, access: Access{Read: []string{"/tmp/muster"}}},
		"widest server":        {service: ServerService, access: widest},
		"widest agent":         {service: AgentService, access: widest},
		"agent with a command": {service: AgentService, access: withCommand},
	}
	for name, u := range units {
		u.command = []string{"/bin/true"}
		path := filepath.Join(t.TempDir(), u.service.unitName())
		must.Do(os.WriteFile(path, []byte(u.text()), 0o644)) //nolint:gosec // Systemd warns about a private unit.

		report, err := exec.Command("systemd-analyze", "security", "--offline=true", "--threshold=39", path).Output()
		lines := strings.Split(strings.TrimSpace(string(report)), "\n")
		t.Logf("%s: %s", name, lines[len(lines)-1])
		must.Equal(t, "error for the "+name, err, nil)

		problems, err := exec.Command("systemd-analyze", "verify", path).CombinedOutput()
		must.Equal(t, "problems in the "+name, string(problems), "")
		must.Do(err)
	}
}

func TestSandboxIsWidenedOnlyAsFarAsTheFlagsNeed(t *testing.T) {
	tests := []struct {
		name       string
		service    Service
		access     Access
		has, lacks string
	}{
		{"default server", ServerService, Access{home: "/var/lib/muster/server"}, "ProtectHome=yes", "CAP_DAC"},
		{"another user's file", ServerService, Access{Read: []string{"/etc/vault/token"}}, "CAP_DAC", "read-only"},
		{"file in a home", ServerService, Access{Read: []string{"/home/a/ca"}}, "ProtectHome=read-only", "Home=yes"},
		{"file in /tmp", AgentService, Access{Read: []string{"/tmp/jwt"}}, "ProtectSystem=strict", "PrivateTmp"},
		{"file next to /tmp", AgentService, Access{Read: []string{"/tmpl/jwt"}}, "PrivateTmp=yes", "CAP_KILL"},
		{"TPM", AgentService, Access{TPM: "/dev/tpm1"}, `DeviceAllow="/dev/tpm1" rw`, "PrivateDevices"},
		{"command", AgentService, Access{RunsCommands: true}, "CAP_CHOWN", "ProtectSystem"},
		{"public relay", RelayService, Access{Read: []string{"/bin/true"}}, "DynamicUser=yes", "CAP_DAC"},
		{"relay in a home", RelayService, Access{Read: []string{"/root/muster"}}, "read-only", "DynamicUser"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			text := joinLines(sandbox(test.service, test.access))
			must.Contain(t, text, test.has)
			must.Equal(t, "has "+test.lacks, strings.Contains(text, test.lacks), false)
		})
	}
}
