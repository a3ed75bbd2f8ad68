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
	jwtCommand, jwtSource, jwtSourceURL string
	tpm                                 string
	// kubeconfig is a cluster agent's.
	kubeconfig string
}

func (f *evidenceFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.JWTFile, "jwt-file", "", "`file` that holds a JWT, for an oidc grant")
	flags.StringVar(&f.jwtCommand, "jwt-command", "", "`command` that prints a JWT; {audience} in it is replaced")
	flags.StringVar(&f.jwtSource, "jwt-source", "", "`platform` to ask for a JWT: gcp, azure or kubernetes")
	flags.StringVar(&f.jwtSourceURL, "jwt-source-url", "", "`URL` to use in place of that platform's metadata service or API server")
	flags.StringVar(&f.tpm, "tpm", "", "device or socket `file` of the TPM to make the member key in, such as "+string(tpm.Default)+"; a tpm grant needs it")
	flags.StringVar(&f.X509Cert, "x509-cert", "", "`file` with the device's certificate and its intermediates, for an x509 grant")
	flags.StringVar(&f.X509Key, "x509-key", "", "`file` with that certificate's key")
	flags.StringVar(&f.KubeletKubeconfig, "kubelet-kubeconfig", "", "the kubelet's own kubeconfig `file`, for a kubelet grant (default: "+install.KubeletKubeconfig+")")
}

// serves reports whether the flags give all that a kind of evidence needs.
func (f *evidenceFlags) serves(kind api.EvidenceKind) bool {
	source, needsOne := map[api.EvidenceKind]string{
		api.EvidenceOIDC: f.JWTFile + f.jwtCommand + f.jwtSource, api.EvidenceTPM: f.tpm, api.EvidenceX509: f.X509Cert,
	}[kind]
	return !needsOne || source != ""
}

// keys returns the TPM that the flag names, or else the one that made the saved key, if any.
func (f *evidenceFlags) keys(saved *state.State) agent.Keys {
	if f.tpm != "" {
		path, _ := filepath.Abs(f.tpm) // it fails only without a working directory
		return tpm.Device(path)
	}
	if saved != nil && tpm.DeviceOf(saved.Key) != "" {
		return tpm.DeviceOf(saved.Key)
	}
	return agent.SoftwareKeys{}
}

func (f *evidenceFlags) sources(root install.Root, ticket *api.Ticket) (sources evidence.Sources, err error) {
	sources = f.Sources
	sources.KubeletKubeconfig = cmp.Or(f.KubeletKubeconfig, root.Path(install.KubeletKubeconfig))
	if ticket != nil {
		sources.Token = ticket.Token
	}
	switch {
	case (f.X509Cert == "") != (f.X509Key == ""):
		return sources, usage("--x509-cert and --x509-key go together").WithHint("both may name the same file")
	case len(slices.DeleteFunc([]string{f.JWTFile, f.jwtCommand, f.jwtSource}, func(s string) bool { return s == "" })) > 1:
		return sources, usage("give only one of --jwt-file, --jwt-command and --jwt-source")
	case strings.HasPrefix(f.JWTFile, "eyJ") && strings.Count(f.JWTFile, ".") == 2:
		return sources, usage("--jwt-file was given a JWT, not the name of a file").WithHint("save the JWT in a file that only root can read")
	case f.jwtCommand != "":
		if sources.JWTCommand, err = command.Parse(f.jwtCommand); err != nil {
			return sources, usage("--jwt-command: %v", err)
		}
	case f.jwtSource != "":
		if sources.JWTPlatform, err = platform.New(f.jwtSource, platform.Options{URL: f.jwtSourceURL, Kubeconfig: f.kubeconfig, Root: string(root)}); err != nil {
			return sources, usage("--jwt-source: %v", err)
		}
	}
	return sources, nil
}
