package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubectl has this one auth-provider.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	// maxBytes leaves room for several hundred clusters with their certificates.
	maxBytes = 4 << 20
	// maxReferencedBytes limits each certificate, key and token file that a kubeconfig names.
	maxReferencedBytes = 1 << 20
)

// Loaded is the current context of a user's kubeconfig.
type Loaded struct {
	Config *rest.Config
	// ProxyURL is the cluster's proxy-url, which Config holds only as a function.
	ProxyURL string
	// Renewal is nil unless the muster server may replace the user's token.
	Renewal *Renewal
}

// Load reads only the given file. It does not fall back to $KUBECONFIG or to a pod's service account.
func Load(path string) (Loaded, error) {
	loader := Loader{&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}}
	file, err := loader.Load()
	if err != nil {
		return Loaded{}, err
	}

	context := file.Contexts[file.CurrentContext]
	if context == nil || file.Clusters[context.Cluster] == nil {
		return Loaded{}, fmt.Errorf("it has no current context with a cluster: choose one of its contexts %.200q "+
			"with `kubectl config use-context`", slices.Sorted(maps.Keys(file.Contexts)))
	}

	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", nil, loader).ClientConfig()
	renewal := renewalOf(file.AuthInfos[context.AuthInfo])
	return Loaded{Config: config, ProxyURL: file.Clusters[context.Cluster].ProxyURL, Renewal: renewal}, err
}

// Loader finds and merges kubeconfigs by client-go's rules. Unlike client-go, it limits the size of every file, and
// accepts the same encodings as muster does in other files.
type Loader struct {
	*clientcmd.ClientConfigLoadingRules
}

// Load implements [clientcmd.ClientConfigLoader]. If several files define the same name, the first file wins.
func (l Loader) Load() (*clientcmdapi.Config, error) {
	merged := clientcmdapi.NewConfig()
	for _, path := range slices.Backward(l.GetLoadingPrecedence()) {
		file, err := ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) && l.ExplicitPath == "" {
			continue
		}
		if err != nil {
			return nil, err
		}

		merged.CurrentContext = cmp.Or(file.CurrentContext, merged.CurrentContext)
		maps.Copy(merged.Contexts, file.Contexts)
		maps.Copy(merged.Clusters, file.Clusters)
		maps.Copy(merged.AuthInfos, file.AuthInfos)
	}

	if err := checkProxyURL(merged); err != nil {
		return nil, err
	}
	for _, path := range filesInUse(merged) {
		if err := checkSize(path); err != nil {
			return nil, err
		}
	}
	return merged, nil
}

// ReadFile parses one kubeconfig, and resolves its relative paths. It does not open the files at those paths.
func ReadFile(path string) (*clientcmdapi.Config, error) {
	content, err := textfile.ReadFile(path, maxBytes)
	if err != nil {
		return nil, err
	}
	file, err := clientcmd.Load([]byte(manifest.AsYAML(content)))
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w", path, err)
	}

	for _, cluster := range file.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range file.AuthInfos {
		user.LocationOfOrigin = path
	}
	return file, clientcmd.ResolveLocalPaths(file)
}

// checkProxyURL refuses a malformed proxy-url in the current context. client-go would misread the URL, or quote it
// together with its password.
func checkProxyURL(file *clientcmdapi.Config) error {
	context := cmp.Or(file.Contexts[file.CurrentContext], new(clientcmdapi.Context))
	cluster := file.Clusters[context.Cluster]
	if cluster == nil || cluster.ProxyURL == "" {
		return nil
	}

	if _, err := proxyenv.Parse(cluster.ProxyURL); err != nil {
		return fmt.Errorf("cannot use the kubeconfig's proxy-url: %w", err)
	}
	if !proxyURLPattern.MatchString(cluster.ProxyURL) {
		return errors.New("the kubeconfig's proxy-url must be an http, https or socks5 URL without spaces")
	}
	return nil
}

// proxyURLPattern matches a URL with a scheme that client-go supports.
var proxyURLPattern = regexp.MustCompile(`^(?i:https?|socks5)://\S+$`)

// filesInUse returns the files that client-go reads for the current context.
func filesInUse(file *clientcmdapi.Config) []string {
	context := cmp.Or(file.Contexts[file.CurrentContext], new(clientcmdapi.Context))
	cluster := cmp.Or(file.Clusters[context.Cluster], new(clientcmdapi.Cluster))
	user := cmp.Or(file.AuthInfos[context.AuthInfo], new(clientcmdapi.AuthInfo))

	paths := []string{cluster.CertificateAuthority, user.ClientCertificate, user.ClientKey, user.TokenFile}
	if user.AuthProvider != nil {
		paths = append(paths, user.AuthProvider.Config["idp-certificate-authority"])
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// checkSize refuses a file that client-go could not read to its end. client-go reads such a file several times, so a
// pipe would not work either. A file that is missing or unreadable is left for client-go to report.
func checkSize(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // See above.
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("the kubeconfig names %s, which must be a regular file: the limit is %s",
			path, display.Size(maxReferencedBytes))
	}

	file, err := os.Open(path)
	if err != nil {
		return nil //nolint:nilerr // See above.
	}
	defer file.Close()
	if size, _ := io.CopyN(io.Discard, file, maxReferencedBytes+1); size > maxReferencedBytes {
		return fmt.Errorf("the kubeconfig names %s, which is %w: the limit is %s",
			path, textfile.ErrTooLarge, display.Size(maxReferencedBytes))
	}
	return nil
}
