package install

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/muster-k8s/muster/internal/agent/kubelet"
	"github.com/muster-k8s/muster/internal/lib/command"
)

const journalTimeout = 10 * time.Second

// KubeletService looks at the kubelet's systemd service. It changes nothing.
type KubeletService struct {
	Root Root
}

// UsesAgent reports whether systemd runs, and starts the kubelet with the agent's files.
func (s KubeletService) UsesAgent() bool { return s.Root.RunsSystemd() && s.Root.exists(kubeletDropIn) }

// Check returns an error unless the service is running.
func (s KubeletService) Check(ctx context.Context) error {
	if !s.Root.RunsSystemd() {
		return errors.New("systemd is not running")
	}
	if s.Root.isActive(ctx, kubeletService) {
		return nil
	}

	if s.Root.property(ctx, kubeletService, "ActiveState") == "inactive" {
		return kubelet.ErrStopped
	}
	return errors.New("the service kubelet is not running")
}

// Version returns the version of the installed kubelet, or nil if that cannot be found out.
func (s KubeletService) Version(ctx context.Context) *version.Version {
	return findNode(s.Root, NodeOptions{}).kubeletVersion(ctx)
}

// fatalLine matches the lines that a kubelet logs just before it exits, in its text format.
var fatalLine = regexp.MustCompile(
	`"(?:command failed|Failed to start ContainerManager|Failed to listen and serve)" err=(".*")` +
		`|^(?:Error|panic): (.*)`)

// LastError returns the message with which the kubelet last exited since the given time. It returns "" if the journal
// has no such message.
func (s KubeletService) LastError(ctx context.Context, since time.Time) string {
	program := s.Root.findProgram("journalctl")
	if program == "" {
		return ""
	}
	journalctl := command.Command{
		program, "--unit=" + kubeletService, fmt.Sprintf("--since=@%d", since.Unix()), "--lines=100", "--output=cat",
	}
	printed, _ := journalctl.Run(ctx, journalTimeout) // Without the journal, the caller has only the symptom.
	return lastFatalMessage(string(printed))
}

func lastFatalMessage(log string) string {
	for _, line := range slices.Backward(strings.Split(log, "\n")) {
		match := fatalLine.FindStringSubmatch(line)
		if match == nil {
			continue
		}

		message := match[2]
		if quoted, err := strconv.QuotedPrefix(match[1]); err == nil {
			message, _ = strconv.Unquote(quoted)
		}
		// After an invalid setting, the kubelet prints its whole configuration.
		message, _, _ = strings.Cut(message, ", path: &TypeMeta")
		return message
	}
	return ""
}
