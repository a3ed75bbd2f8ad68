package install

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// retryRefusalsVariable is the only variable that a generated unit sets.
const retryRefusalsVariable = "MUSTER_RETRY_REFUSALS"

// This file and sandbox.go are the only source of muster's units. The package's units in deploy/package are generated
// from them, by `go test ./internal/cli/install -update`. Any edit to the text, even to a comment, makes the next
// `install` restart the service.

// installKey is the key under which a unit records the flags that only `install` takes. Systemd ignores keys that start
// with "X-".
const installKey = "X-Muster-Install"

// restartSettings has the lines that say when each service is restarted.
var restartSettings = map[Service]string{
	ServerService: "Restart=always\nRestartSec=2\n",
	RelayService:  "Restart=always\nRestartSec=2\n",
	AgentService: `TimeoutStartSec=infinity
Restart=always
RestartSec=10
# With this variable, the agent exits with status 3 only if its membership has ended, for example by a revocation.
Environment=` + retryRefusalsVariable + `=true
RestartPreventExitStatus=3
`,
}

// unit describes the unit of one of muster's services.
type unit struct {
	service Service
	// comment is the first line of the file.
	comment string
	// command is the program and its arguments.
	command []string
	access  Access
	// unitLines and serviceLines are more lines for the sections [Unit] and [Service].
	unitLines, serviceLines []string
}

const unitTemplate = `# %s
[Unit]
Description=muster %s
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0
%s
[Service]
Type=notify
ExecStart=%s
%s%s
%s
[Install]
WantedBy=multi-user.target
`

func (u unit) text() string {
	return fmt.Sprintf(unitTemplate,
		u.comment,
		u.service,
		joinLines(u.unitLines),
		quoteArgs(u.command...),
		u.restartLines(),
		joinLines(u.serviceLines),
		joinLines(sandbox(u.service, u.access)),
	)
}

func (u unit) restartLines() string {
	if !u.access.LoadsPKCS11 {
		return restartSettings[u.service]
	}
	return restartSettings[u.service] +
		"# Status 2 means a wrong setting. Repeated starts with a wrong PIN would lock the token.\n" +
		"RestartPreventExitStatus=2\n"
}

// packageUnit returns the unit that the .deb and the .rpm have for the server or the agent.
func packageUnit(service Service) unit {
	u := unit{
		service:      service,
		comment:      "Generated from internal/cli/install. To change it on a machine, use `systemctl edit`.",
		command:      []string{packageProgram, string(service), "--config=" + service.packageConfig()},
		serviceLines: []string{"StateDirectory=muster/" + string(service), "StateDirectoryMode=0700"},
	}

	if service == ServerService {
		u.serviceLines = append(u.serviceLines,
			"# For the egress socket. The API server's pod mounts the directory, so it must outlast a restart.",
			"RuntimeDirectory=muster", "RuntimeDirectoryMode=0700", "RuntimeDirectoryPreserve=yes")
		return u
	}

	u.command = append(u.command, "--setup-kubelet")
	u.unitLines = []string{"Before=kubelet.service k3s-agent.service"}
	u.serviceLines = append(u.serviceLines,
		"# For --setup-kubelet, and for a grant with output: k3s.",
		"ExecStartPre=-+mkdir -p -m 0755 "+quoteArgs(kubeletDropInDir, k3sDir),
		"ReadWritePaths=-"+kubeletDropInDir+" -"+kubeletDir+" -"+k3sDir)
	return u
}

func joinLines(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return strings.Join(lines, "\n") + "\n"
}

var (
	// plainArg matches an argument that needs no quotes.
	plainArg = regexp.MustCompile(`^[\w@+=:,./-]+$`)
	// expansionEscaper stops systemd from expanding specifiers such as %h, and variables such as $HOME.
	expansionEscaper = strings.NewReplacer("%", "%%", "$", "$$")
)

// quoteArgs returns a command line for a setting such as ExecStart. Systemd passes each argument on unchanged.
func quoteArgs(args ...string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		if plainArg.MatchString(arg) {
			quoted[i] = arg
		} else {
			quoted[i] = expansionEscaper.Replace(strconv.Quote(arg))
		}
	}
	return strings.Join(quoted, " ")
}

// escapePath returns a path for a setting that takes the rest of its line as one path, such as EnvironmentFile.
func escapePath(path string) string { return strings.ReplaceAll(path, "%", "%%") }

// quotePath returns a path for a setting that takes a list of paths, such as ReadWritePaths.
func quotePath(path string) string { return escapePath(strconv.Quote(path)) }
