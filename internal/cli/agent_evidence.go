package cli

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/platform"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/command"
)

// evidenceFlags say where an agent finds its evidence.
type evidenceFlags struct {
	evidence.Sources
	jwtCommand   string
	jwtSource    string
	jwtSourceURL string
	tpm          string
	// kubeconfig is the --kubeconfig of a cluster's agent, which --jwt-source kubernetes also uses.
	kubeconfig string
}

func (f *evidenceFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.JWTFile, "jwt-file", "", "for an oidc grant, read the JWT from this `file`")
	flags.StringVar(&f.jwtCommand, "jwt-command", "",
		"for an oidc grant, run this `command` to get the JWT; muster replaces {audience} in the command")
	flags.StringVar(&f.jwtSource, "jwt-source", "",
		"for an oidc grant, get the JWT from this `platform`: gcp, azure or kubernetes")
	flags.StringVar(&f.jwtSourceURL, "jwt-source-url", "",
		"with --jwt-source, use this `URL` instead of the platform's metadata service or API server")
	flags.StringVar(&f.tpm, "tpm", "",
		"create the member key in the TPM at this device or socket `file`, such as "+string(tpm.Default)+"; "+
			"required for a tpm grant")
	flags.StringVar(&f.TPMEKCert, "tpm-ek-cert", "", tpmEKCertUsage)
	flags.StringVar(&f.TPMEventLog, "tpm-event-log", "", tpmEventLogUsage)
	flags.StringVar(&f.X509Cert, "x509-cert", "",
		"for an x509 grant, read the machine's certificate and its intermediates from this `file`")
	flags.StringVar(&f.X509Key, "x509-key", "", "read the private key of --x509-cert from this `file`")
	flags.StringVar(&f.KubeletKubeconfig, "kubelet-kubeconfig", "",
		"for a kubelet grant, read the kubelet's existing credentials from this kubeconfig `file` (default: "+
			""+install.KubeletKubeconfig+")")
}

// canProvide reports whether the flags include those that a kind of evidence needs.
func (f *evidenceFlags) canProvide(kind api.EvidenceKind) bool {
	switch kind {
	case api.EvidenceOIDC:
		return f.jwtFlagCount() > 0
	case api.EvidenceTPM:
		return f.tpm != ""
	case api.EvidenceX509:
		return f.X509Cert != ""
	default:
		return true
	}
}

// jwtFlagCount returns how many of the flags that name a source of JWTs are set.
func (f *evidenceFlags) jwtFlagCount() int {
	values := []string{f.JWTFile, f.jwtCommand, f.jwtSource}
	return len(slices.DeleteFunc(values, func(value string) bool { return value == "" }))
}

// keys says where the member key is kept: in the TPM that --tpm names, or else in the TPM that made the saved key, or
// else in the state. The saved state may be nil.
func (f *evidenceFlags) keys(saved *state.State) agent.Keys {
	if f.tpm != "" {
		path, _ := filepath.Abs(f.tpm) // This fails only if there is no working directory.
		return tpm.Device(path)
	}
	if saved != nil && tpm.DeviceOf(saved.Key) != "" {
		return tpm.DeviceOf(saved.Key)
	}
	return agent.SoftwareKeys{}
}

// sources checks the flags, and returns the sources of evidence that they name. The ticket may be nil.
func (f *evidenceFlags) sources(root install.Root, ticket *api.Ticket) (evidence.Sources, error) {
	if err := f.check(); err != nil {
		return evidence.Sources{}, err
	}

	sources := f.Sources
	sources.Root = string(root)
	sources.KubeletKubeconfig = cmp.Or(f.KubeletKubeconfig, root.Path(install.KubeletKubeconfig))
	if ticket != nil {
		sources.Token = ticket.Token
	}

	var err error
	if f.jwtCommand != "" {
		sources.JWTCommand, err = command.Parse(f.jwtCommand)
		if err != nil {
			return evidence.Sources{}, usageError("--jwt-command: %v", err)
		}
	}
	if f.jwtSource != "" {
		options := platform.Options{URL: f.jwtSourceURL, Kubeconfig: f.kubeconfig, Root: string(root)}
		sources.JWTPlatform, err = platform.New(f.jwtSource, options)
		if err != nil {
			return evidence.Sources{}, usageError("--jwt-source: %v", err)
		}
	}
	return sources, nil
}

// check finds flags that contradict each other, and a JWT that was passed in place of a file name.
func (f *evidenceFlags) check() error {
	if (f.X509Cert == "") != (f.X509Key == "") {
		return usageError("--x509-cert and --x509-key go together").WithHint("both may name the same file")
	}
	if f.jwtFlagCount() > 1 {
		return usageError("give only one of --jwt-file, --jwt-command and --jwt-source")
	}

	looksLikeJWT := strings.HasPrefix(f.JWTFile, "eyJ") && strings.Count(f.JWTFile, ".") == 2
	if looksLikeJWT {
		return usageError("--jwt-file was given a JWT, not the name of a file").
			WithHint("save the JWT in a file that only root can read")
	}
	return nil
}
