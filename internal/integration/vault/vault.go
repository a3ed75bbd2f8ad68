package vault

import (
	"cmp"
	"context"
	"crypto/sha256"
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
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	maxTokenBytes = 16 << 10
	// tokenCheck is the longest that the token's file goes unread.
	tokenCheck = 10 * time.Second
)

// Config is a server's flags for Vault.
type Config struct {
	URL, Namespace, TokenFile, CAFile string
	// Mount is that of KV version 2; "" is "secret".
	Mount string
}

// Vault is a server's connection to one.
type Vault struct {
	client
	config   Config
	caBundle string
	// address is the HOST:PORT of the URL.
	address string
	// prefix starts every name that this store's servers make, and no other's.
	prefix string
}

var mountName = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

// Load checks the flags. It contacts nobody.
func Load(config Config) (v *Vault, err error) {
	config.Mount = cmp.Or(strings.Trim(config.Mount, "/"), "secret")
	v = &Vault{config: config}
	u, err := url.Parse(config.URL)
	switch {
	case err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("--vault-addr must be a URL, such as https://vault.example.com:8200")
	case config.TokenFile == "":
		return nil, errors.New("--vault-addr needs --vault-token-file")
	case !mountName.MatchString(config.Mount):
		return nil, errors.New("--vault-mount may have only letters, digits, hyphens, underscores, and inner dots and slashes")
	case config.Namespace != "" && !mountName.MatchString(strings.Trim(config.Namespace, "/")):
		return nil, errors.New("--vault-namespace may have only letters, digits, hyphens, underscores, and inner dots and slashes")
	}
	v.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme))
	if config.CAFile != "" {
		certs, err := pki.ReadCerts(config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--vault-ca: %w", err)
		}
		v.caBundle = pki.EncodeCerts(certs...)
	}
	if v.client, err = newClient(config.URL, config.Namespace, v.caBundle, nil); err != nil {
		return nil, err
	}
	return v, v.loadToken()
}

// Own gives the Vault its prefix. It must come before any use.
func (v *Vault) Own(pin api.Pin) { v.prefix = fmt.Sprintf("muster-%x", pin[:6]) }

// Prefix returns that.
func (v *Vault) Prefix() string { return v.prefix }

// Address returns the HOST:PORT at which the server reaches Vault.
func (v *Vault) Address() string { return v.address }

// Every name is made of the prefix and IDs. Nothing that a user wrote is in one.

func (v *Vault) folder(kind secret.Kind) string { return v.prefix + "/" + string(kind) + "s/" }

func (v *Vault) dataPath(o secret.Owner) string {
	return v.config.Mount + "/data/" + v.folder(o.Kind) + o.ID
}

func (v *Vault) metadataPath(kind secret.Kind) string {
	return v.config.Mount + "/metadata/" + v.folder(kind)
}

// Path returns an owner's, as `vault kv` takes it.
func (v *Vault) Path(o secret.Owner) string { return v.config.Mount + "/" + v.folder(o.Kind) + o.ID }

// loginName is that of a member's policy, and of its role.
func (v *Vault) loginName(member secret.Owner) string { return v.prefix + "-" + member.ID }

func (v *Vault) authMount(issuer string) string {
	sum := sha256.Sum256([]byte(issuer))
	return fmt.Sprintf("%s-%x", v.prefix, sum[:8])
}

func (v *Vault) loadToken() error {
	content, err := textfile.ReadFile(v.config.TokenFile, maxTokenBytes)
	token := textfile.Word(content)
	if err == nil && (token == "" || token != display.Printable(token) || strings.Contains(token, " ")) {
		err = fmt.Errorf("%s must hold one token and nothing else", v.config.TokenFile)
	}
	if err != nil {
		return fmt.Errorf("--vault-token-file: %w", err)
	}
	v.SetToken(token)
	return nil
}

// token is what Vault says of the server's own.
type token struct {
	TTL       int  `json:"ttl"`
	FullTTL   int  `json:"creation_ttl"`
	Renewable bool `json:"renewable"`
}

// mount is what Vault tells a token of a mount that it may use.
type mount struct {
	Options struct {
		Version string `json:"version"`
	} `json:"options"`
}

// Check returns why the server cannot use Vault now, or nil.
func (v *Vault) Check(ctx context.Context) error {
	m, err := read[mount](ctx, v.client, "sys/internal/ui/mounts/"+v.config.Mount+"/")
	if hasStatus(err, http.StatusForbidden) {
		return &Error{Status: http.StatusForbidden, Path: v.config.Mount, Reason: "permission denied: the token in --vault-token-file has ended or lacks the policy, or --vault-mount names no mount"}
	}
	// Version 1 would take the same writes, and keep them where no revocation looks.
	if err == nil && m.Options.Version != "2" {
		return &Error{Path: v.config.Mount, Reason: "it is not a mount of KV version 2; name one with --vault-mount"}
	}
	return err
}

// KeepToken renews the server's token, and takes up a new one from its file, until ctx ends.
func (v *Vault) KeepToken(ctx context.Context, log *slog.Logger) {
	for said := ""; ; {
		pause, err := v.renew(ctx)
		if err == nil {
			said = ""
		} else if ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			log.Warn("cannot keep the Vault token alive", "error", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// renew does so once a third of the token's life is gone, and says when to look again.
func (v *Vault) renew(ctx context.Context) (pause time.Duration, err error) {
	fileErr := v.loadToken()
	t, err := read[token](ctx, v.client, "auth/token/lookup-self")
	if err != nil {
		return time.Second, cmp.Or(fileErr, err)
	}
	if t.TTL == 0 && t.FullTTL == 0 {
		return tokenCheck, fileErr // it does not expire
	}
	if t.Renewable && 3*t.TTL <= 2*t.FullTTL {
		_, err = write(ctx, v.client, "auth/token/renew-self", struct{}{})
	}
	return min(max(time.Duration(t.TTL)*time.Second/4, 250*time.Millisecond), tokenCheck), cmp.Or(fileErr, err)
}
