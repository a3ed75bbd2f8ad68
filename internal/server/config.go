package server

import (
	"cmp"
	"log/slog"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/addresses"
	"github.com/muster-k8s/muster/internal/server/autobackup"
	"github.com/muster-k8s/muster/internal/server/binaries"
	"github.com/muster-k8s/muster/internal/server/cluster"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// DefaultMaxRestarts is the default of [Config.MaxRestarts].
const DefaultMaxRestarts = 3

// Config is a server's flags.
type Config struct {
	DataDir   string
	TokenFile string
	// SealKey is the URI of the key that unwraps the data key in place of the token, or "".
	SealKey string
	// Datastore, if given, holds the store in place of the data directory.
	Datastore      datastore.Config
	AuditRetention ledger.Retention
	// AuditDir, if set, gets a copy of the audit log.
	AuditDir string
	Backups  autobackup.Schedule
	// Flags, unless nil, go into each backup, for the server that is restored from it.
	Flags map[string][]string

	Listen    string
	Advertise []string
	Relays    []string
	// ProxyProtocolFrom has the networks of the load balancers whose PROXY protocol header is trusted.
	ProxyProtocolFrom []netip.Prefix
	// NoHolePunching keeps links that come through a relay on that relay.
	NoHolePunching bool
	// WebhookListen is where API servers ask about members. If it is empty, there is no webhook.
	WebhookListen string
	// MetricsListen is where metrics and health are served. If it is empty, they are not served.
	MetricsListen string
	// EgressSocket is an absolute path. If it is empty, there is no egress socket.
	EgressSocket string
	// BinaryDir, if set, holds builds of muster that machines may download, besides the server's own.
	BinaryDir string

	// These fields are described in [cluster.Flags].
	Kubeconfig      string
	KubeCACert      string
	KubeCAKey       string
	KubeServer      string
	KubeServerCA    string
	KubeClientCA    string
	ControlPlaneDir string

	Vault vault.Config
	// VaultKeysOnly keeps secrets in the store, although there is a Vault.
	VaultKeysOnly bool
	// PKCS11PINFile holds the PIN for keys in PKCS #11 tokens.
	PKCS11PINFile string

	// Services are what grants may let members reach, besides the API server and Vault.
	Services []api.Service
	// MaxRestarts is how many kubelets may restart at a time. Zero stands for [DefaultMaxRestarts].
	MaxRestarts int

	Log *slog.Logger
	// Now is the clock. If it is nil, the system's clock is used.
	Now func() time.Time
	// WrapStore, if set, lets a test intercept the calls to the store.
	WrapStore func(store.Store) store.Store
	// limits, unless zero, let a test replace the default limits.
	limits httpapi.Limits
}

func (c Config) withDefaults() Config {
	if c.Now == nil {
		c.Now = time.Now
	}
	c.MaxRestarts = cmp.Or(c.MaxRestarts, DefaultMaxRestarts)
	c.limits = cmp.Or(c.limits, httpapi.DefaultLimits())
	return c
}

func (c Config) dataDir(sealKey seal.Outside) datadir.Config {
	return datadir.Config{
		Path:      c.DataDir,
		TokenFile: c.TokenFile,
		SealKey:   sealKey,
		Datastore: c.Datastore,
		Flags:     c.Flags,
		Log:       c.Log,
		Now:       c.Now,
		WrapStore: c.WrapStore,
	}
}

// inputs are the flags after they have been checked, and the files that they name after they have been read.
type inputs struct {
	cluster *cluster.Setup
	// vault is the Vault that keeps the secrets. It is nil without --vault-addr. With --vault-keys-only, keysOnlyVault
	// is set in its place.
	vault, keysOnlyVault *vault.Vault
	// outsideKeys opens the keys that URIs name. It starts child processes once it is used, and must then be closed.
	outsideKeys *outsidekey.Opener
	// sealKey is nil without --seal-key.
	sealKey   seal.Outside
	addresses addresses.Set
	binaries  *binaries.Catalog
}

// loadInputs changes nothing, and takes no port.
func loadInputs(config Config) (in inputs, err error) {
	if in.vault, in.outsideKeys, err = config.loadVaultAndKeys(); err != nil {
		return in, err
	}
	if config.VaultKeysOnly {
		in.vault, in.keysOnlyVault = nil, in.vault
	}

	flags := cluster.Flags{
		Kubeconfig:      config.Kubeconfig,
		CACert:          config.KubeCACert,
		CAKey:           config.KubeCAKey,
		Server:          config.KubeServer,
		ServerCA:        config.KubeServerCA,
		ClientCA:        config.KubeClientCA,
		ControlPlaneDir: config.ControlPlaneDir,
	}
	if in.cluster, err = cluster.Load(flags, config.Now(), config.Log); err != nil {
		return in, err
	}
	if err := config.checkRecoveryFlags(); err != nil {
		return in, err
	}
	if config.MaxRestarts < 0 {
		return in, api.Errorf(api.CodeInvalid, "--max-restarts must be 1 or more")
	}

	if in.binaries, err = binaries.NewCatalog(config.BinaryDir); err != nil {
		return in, err
	}

	if in.sealKey, err = config.loadSealKey(in.outsideKeys); err != nil {
		return in, err
	}

	in.addresses, err = resolveAddresses(config)
	return in, err
}
