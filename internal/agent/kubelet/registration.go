package kubelet

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeletconfig"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const maxFlagFileBytes = 1 << 20

// flagFiles are the patterns of the files that may give flags to the kubelet. A later file overrides an earlier one.
var flagFiles = []string{
	"/usr/lib/systemd/system/kubelet.service",
	"/etc/systemd/system/kubelet.service",
	"/usr/lib/systemd/system/kubelet.service.d/*.conf",
	"/etc/systemd/system/kubelet.service.d/*.conf",
	"/var/lib/kubelet/kubeadm-flags.env",
	"/etc/default/kubelet",
	"/etc/sysconfig/kubelet",
}

// registrationFlag matches a flag that affects a new Node. No valid value of these flags has a space or a quote, so the
// pattern finds them in a unit and in an environment file alike.
var registrationFlag = regexp.MustCompile(
	`--(cloud-provider|node-labels|provider-id|register-with-taints)(?:=| +)\\?["']?([^\s"'\\]*)`)

var commentLine = regexp.MustCompile(`^\s*[#;]`)

// Registration returns what the machine's own configuration, patch and flags tell the kubelet to put on a new Node.
func (l *Local) Registration() api.Registration {
	var registration api.Registration
	if base := readConfig(l.Base); base != nil {
		registration.Taints = []api.Taint{} // The cluster's configuration does not apply to this machine.
		addConfig(&registration, base)
	}
	if patch, err := kubeletconfig.ReadPatch(l.Patch); err == nil {
		addConfig(&registration, patch)
	}

	var flagTaints []api.Taint
	for _, match := range registrationFlag.FindAllStringSubmatch(l.flagText(), -1) {
		switch name, value := match[1], match[2]; name {
		case "cloud-provider":
			registration.ExternalCloudProvider = value == "external"
		case "provider-id":
			// Only systemd knows the result of a variable or a specifier. A wrong ID could never be corrected.
			if !strings.ContainsAny(value, "$%") {
				registration.ProviderID = value
			}
		case "node-labels":
			addLabels(&registration, value)
		case "register-with-taints":
			flagTaints = parseTaints(value)
		}
	}
	if flagTaints != nil {
		registration.Taints = flagTaints
	}
	return registration
}

func addConfig(registration *api.Registration, config *kubeletconfig.Config) {
	if taints := config.Taints(); taints != nil {
		registration.Taints = taints
	}
	if config.Has("providerID") {
		registration.ProviderID = config.Text("providerID")
	}
}

func addLabels(registration *api.Registration, list string) {
	if registration.Labels == nil {
		registration.Labels = map[string]string{}
	}
	for label := range strings.SplitSeq(list, ",") {
		if key, value, _ := strings.Cut(label, "="); key != "" {
			registration.Labels[key] = value
		}
	}
}

func parseTaints(list string) []api.Taint {
	taints := []api.Taint{}
	for text := range strings.SplitSeq(list, ",") {
		var taint api.Taint
		if text != "" && taint.UnmarshalText([]byte(text)) == nil {
			taints = append(taints, taint)
		}
	}
	return taints
}

// flagText returns the lines of all flag files, without the comments.
func (l *Local) flagText() string {
	var all strings.Builder
	for _, pattern := range flagFiles {
		dir, name := filepath.Split(filepath.Join("/", l.Root, pattern))
		for _, path := range filesMatching(dir, name) {
			text, _ := textfile.ReadFile(path, maxFlagFileBytes) // Systemd skips a file that it cannot read, too.
			for line := range strings.Lines(text + "\n") {
				if !commentLine.MatchString(line) {
					all.WriteString(line)
				}
			}
		}
	}
	return all.String()
}

// filesMatching is like [filepath.Glob], but treats the directory as plain text.
func filesMatching(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern) // The patterns are constant and valid.
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}
