package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Access describes what a service's flags make it use, beyond what the service always needs. All paths are absolute.
type Access struct {
	// Read lists the files and directories that the service reads, including its own program.
	Read []string
	// Write lists the directories that the service writes to. The unit creates them.
	Write []string
	// TPM is the device or the socket of the TPM that has the member key.
	TPM string
	// RunsCommands is set if a flag names a command, such as --on-change.
	RunsCommands bool
	// LoadsPKCS11 is set if the server may load a PKCS #11 module, which can use any device and has files of its own.
	LoadsPKCS11 bool

	// home is the service's own directory, which exists before the service starts.
	home string
}

const defaultTPM = "/dev/tpmrm0"

// alwaysProtected are the settings that no flag relaxes.
var alwaysProtected = []string{
	"NoNewPrivileges=yes",
	"LockPersonality=yes",
	"ProtectClock=yes",
	"ProtectControlGroups=yes",
	"ProtectHostname=yes",
	"ProtectKernelLogs=yes",
	"ProtectKernelModules=yes",
	"ProtectKernelTunables=yes",
	"RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK",
	"RestrictNamespaces=yes",
	"RestrictRealtime=yes",
	"RestrictSUIDSGID=yes",
	"SystemCallArchitectures=native",
	"SystemCallFilter=@system-service",
	"SystemCallErrorNumber=EPERM",
}

// sandbox returns the lines of a unit that restrict the service to what it needs.
func sandbox(service Service, access Access) []string {
	lines := []string{"CapabilityBoundingSet=" + strings.Join(capabilities(service, access), " ")}
	if service == RelayService && access.suitsAnyUser() {
		lines = append(lines, "DynamicUser=yes", "AmbientCapabilities=CAP_NET_BIND_SERVICE")
	}

	switch {
	case service == AgentService:
		lines = append(lines, "DevicePolicy=closed", "DeviceAllow="+defaultTPM+" rw")
		if access.TPM != defaultTPM && isWithin(access.TPM, "/dev") {
			lines = append(lines, "DeviceAllow="+quotePath(access.TPM)+" rw")
		}
	case access.LoadsPKCS11:
		lines = append(lines, "ProtectProc=invisible")
	default:
		// The agent cannot have these settings, because systemctl and the user's commands inherit them.
		lines = append(lines, "PrivateDevices=yes", "ProtectProc=invisible", "MemoryDenyWriteExecute=yes")
	}

	return slices.Concat(lines, fileSystemSettings(service, access), alwaysProtected)
}

func capabilities(service Service, access Access) []string {
	all := []string{"CAP_NET_BIND_SERVICE"}
	if service == AgentService {
		all = append(all, "CAP_NET_ADMIN") // For the API server's address, with `services: [apiserver]`.
	}

	// Without this capability, root cannot use a file that belongs to another user. A TPM belongs to user tss.
	if service == AgentService || access.LoadsPKCS11 || slices.ContainsFunc(access.paths(), mayBelongToAnotherUser) {
		all = append(all, "CAP_DAC_OVERRIDE")
	}

	// A command typically copies a certificate to another program, sets the file's owner, and signals the program.
	if access.RunsCommands {
		all = append(all, "CAP_CHOWN", "CAP_FOWNER", "CAP_KILL", "CAP_SETGID", "CAP_SETUID")
	}
	return all
}

func fileSystemSettings(service Service, access Access) []string {
	var lines []string
	if access.home != "" {
		lines = append(lines, "ReadWritePaths="+quotePath(access.home))
	}

	// A directory under /run is gone after a boot. "+" runs mkdir outside the sandbox, and "-" tells systemd that the
	// directory may not exist yet.
	for _, dir := range access.Write {
		lines = append(lines, "ExecStartPre=+mkdir -p "+quoteArgs(dir), "ReadWritePaths="+quotePath("-"+dir))
	}

	// There is no way to know which files a command writes.
	if access.RunsCommands {
		return lines
	}

	// A module may write to /var or /opt. SoftHSM, for example, opens the files of its tokens for writing.
	protection := "ProtectSystem=strict"
	if access.LoadsPKCS11 {
		protection = "ProtectSystem=full"
	}
	lines = append(lines, protection, "UMask=0077")
	if service == AgentService || access.usesHomes() {
		// The agent's evidence may come from a file that no flag names, such as /root/.aws/credentials.
		lines = append(lines, "ProtectHome=read-only")
	} else {
		lines = append(lines, "ProtectHome=yes")
	}
	if !access.usesTemp() {
		lines = append(lines, "PrivateTmp=yes")
	}
	return lines
}

// paths returns every path that the service uses, and the target of each that goes through a symbolic link.
func (a Access) paths() []string {
	var all []string
	for _, path := range slices.Concat(a.Read, a.Write, []string{a.TPM, a.home}) {
		if path == "" {
			continue
		}
		all = append(all, path)
		if target, err := filepath.EvalSymlinks(path); err == nil {
			all = append(all, target)
		}
	}
	return all
}

func (a Access) usesHomes() bool { return a.usesAny("/home", "/root", "/run/user") }

func (a Access) usesTemp() bool { return a.usesAny("/tmp", "/var/tmp") }

func (a Access) usesAny(dirs ...string) bool {
	for _, path := range a.paths() {
		if slices.ContainsFunc(dirs, func(dir string) bool { return isWithin(path, dir) }) {
			return true
		}
	}
	return false
}

// mayBelongToAnotherUser is false for muster's default directories, and for a program that every user can run.
func mayBelongToAnotherUser(path string) bool {
	return !isWithin(path, "/var/lib/muster") && !isPublicProgram(path)
}

// suitsAnyUser reports whether the service can run as a temporary user, who has no access to /tmp or to private files.
func (a Access) suitsAnyUser() bool {
	return !a.usesTemp() && !a.usesHomes() && !slices.ContainsFunc(a.paths(), mayBelongToAnotherUser)
}

// isPublicProgram reports whether every user can reach, read and run a file.
func isPublicProgram(path string) bool {
	const othersReadAndRun = 0o005
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return false
	}

	for ; path != "/"; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil || info.Mode()&othersReadAndRun != othersReadAndRun {
			return false
		}
	}
	return true
}
