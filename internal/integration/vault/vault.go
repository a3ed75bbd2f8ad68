package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
)

const (
	defaultMount = "secret"
	dialTimeout  = 5 * time.Second
)

// Config holds the server's flags for Vault.
type Config struct {
	// URL is the value of --vault-addr.
	URL string
	// Namespace is the value of --vault-namespace.
	Namespace string
	// TokenFile is the value of --vault-token-file.
	TokenFile string
	// CAFile is the value of --vault-ca.
	CAFile string
	// Mount is the value of --vault-mount, which names a mount of KV version 2. The default is "secret".
	Mount string
}

// Vault is a server's connection to Vault or OpenBao.
type Vault struct {
	client   *vaultclient.Client
	config   Config
	caBundle string
	// address is the HOST:PORT of the URL.
	address string
	// prefix starts every name that the servers of this store create in Vault. Other stores have other prefixes.
	prefix   string
	problems knownProblems
}

// Load checks the flags and reads the files that they name. It does not contact Vault. The log receives a warning
// for each [Problem].
func Load(config Config, log *slog.Logger) (*Vault, error) {
	config.Mount = cmp.Or(strings.Trim(config.Mount, "/"), defaultMount)
	address, err := addressOf(config.URL)
	if err != nil {
		return nil, err
	}
	if err := config.check(); err != nil {
		return nil, err
	}

	v := &Vault{config: config, address: address}
	v.problems = knownProblems{log: log, byOwnerID: map[string]Problem{}}
	if config.CAFile != "" {
		certs, err := pki.ReadCerts(config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--vault-ca: %w", err)
		}
		v.caBundle = pki.EncodeCerts(certs...)
	}

	v.client, err = vaultclient.New(vaultclient.Config{
		URL:       config.URL,
		Namespace: config.Namespace,
		CABundle:  v.caBundle,
		Dial:      func(ctx context.Context, _, address string) (net.Conn, error) { return v.Dial(ctx, address) },
	})
	if err != nil {
		return nil, err
	}
	return v, v.loadToken()
}

// addressOf returns the HOST:PORT of Vault's URL.
func addressOf(vaultURL string) (string, error) {
	u, err := url.Parse(vaultURL)
	isHTTP := err == nil && (u.Scheme == "https" || u.Scheme == "http")
	if !isHTTP || u.Hostname() == "" || u.User != nil {
		return "", errors.New("--vault-addr must be a URL, such as https://vault.example.com:8200")
	}

	defaultPort := "443"
	if u.Scheme == "http" {
		defaultPort = "80"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)), nil
}

// validPath matches the name of a mount or of a namespace, and validPathRule says the same in words.
var validPath = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

const validPathRule = "may have only letters, digits, hyphens, underscores, and inner dots and slashes"

func (c Config) check() error {
	switch {
	case c.TokenFile == "":
		return errors.New("--vault-addr needs --vault-token-file")
	case !validPath.MatchString(c.Mount):
		return errors.New("--vault-mount " + validPathRule)
	case c.Namespace != "" && !validPath.MatchString(strings.Trim(c.Namespace, "/")):
		return errors.New("--vault-namespace " + validPathRule)
	}
	return nil
}

// SetPrefixFromPin derives the prefix of the server's names in Vault from its pin. Call SetPrefixFromPin before any
// method that uses Vault.
func (v *Vault) SetPrefixFromPin(pin api.Pin) { v.prefix = fmt.Sprintf("muster-%x", pin[:6]) }

// Prefix returns the start of every name that the server creates in Vault.
func (v *Vault) Prefix() string { return v.prefix }

// Client returns the client that presents the server's token, for calls to the transit engine.
func (v *Vault) Client() *vaultclient.Client { return v.client }

// Address returns the HOST:PORT at which the server reaches Vault.
func (v *Vault) Address() string { return v.address }

// Dial connects to an address of Vault, for the server itself or for a member that logs in. It honours HTTPS_PROXY if
// Vault has TLS. Without TLS, a proxy could read the secrets.
func (v *Vault) Dial(ctx context.Context, address string) (proxyenv.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	if strings.HasPrefix(strings.ToLower(v.config.URL), "https:") {
		return proxyenv.Dial(ctx, address)
	}
	return proxyenv.DialDirect(ctx, address)
}

// mountInfo is what Vault tells a token about a mount that the token may use.
type mountInfo struct {
	Options struct {
		Version string `json:"version"`
	} `json:"options"`
}

// Check returns the reason why the server cannot use Vault now, or nil if it can.
func (v *Vault) Check(ctx context.Context) error {
	mount, err := vaultclient.Read[mountInfo](ctx, v.client, "sys/internal/ui/mounts/"+v.config.Mount+"/")
	if vaultclient.HasStatus(err, http.StatusForbidden) {
		return &vaultclient.Error{
			Status: http.StatusForbidden,
			Path:   v.config.Mount,
			Reason: "permission denied: the token in --vault-token-file is no longer valid or lacks the policy, " +
				"or --vault-mount names no mount",
		}
	}
	if err != nil {
		return err
	}

	// A mount of version 1 would accept the same writes, but would keep them at paths that a revocation does not
	// delete.
	if mount.Options.Version != "2" {
		return &vaultclient.Error{
			Path:   v.config.Mount,
			Reason: "it is not a mount of KV version 2; name one with --vault-mount",
		}
	}
	return nil
}
