package server

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/integration/k3s/bootstrap"
	"github.com/muster-k8s/muster/internal/integration/vault"
)

// The part of members' secrets that takes Vault or the cluster.

// loadVault returns nil for a server that has none.
func loadVault(config Config) (*vault.Vault, error) {
	if config.Vault == (vault.Config{}) {
		return nil, nil
	}
	v, err := vault.Load(config.Vault)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return v, nil
}

func (s *Server) newKeeper() *secret.Keeper {
	keeper := &secret.Keeper{Ledger: s.ledger, DataKey: s.dataKey}
	if s.vault != nil {
		s.vault.Own(s.pin)
		keeper.Remote = s.vault
	}
	return keeper
}

// vaultPass returns what brings Vault in step.
func (s *Server) vaultPass() func(context.Context) error {
	reconciler := &vault.Reconciler{Vault: s.vault, Holdings: s.roster.Holdings, Log: s.log}
	return func(ctx context.Context) error {
		if err := s.vault.Check(ctx); err != nil {
			return err
		}
		return errors.Join(s.roster.Secrets.MoveAll(ctx), reconciler.Reconcile(ctx))
	}
}

// watchVault has the agents fetch their delayed secrets each time that Vault is back.
func (s *Server) watchVault(ctx context.Context) {
	for away, ticks := false, time.Tick(leastRest); ; {
		bounded, cancel := context.WithTimeout(ctx, requestTimeout)
		err := s.vault.Check(bounded)
		if cancel(); away && err == nil {
			s.links.nudgeEveryone()
		}
		away = err != nil
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) tokens() bootstrap.Tokens {
	return bootstrap.Tokens{Ledger: s.ledger, Roster: s.roster, Cluster: s.cluster.kube}
}

// complete adds a login and a bootstrap token to a sync's answer. What fails is
// only delayed, but an agent that must show evidence is told so, unless that
// would make it discard certificates.
func (s *Server) complete(ctx context.Context, caller roster.Caller, response *api.SyncResponse) error {
	if response.Plan.Node.Output == api.OutputK3s {
		token, err := s.bootstrapToken(ctx, caller, response)
		if api.CodeOf(err) == api.CodeReattest && len(response.Certificates) == 0 {
			return err
		} else if err != nil {
			response.Bootstrap.Delayed = s.explain("bootstrap token", response.Member.Name, err).Error()
		}
		response.Bootstrap.Token = token
	}
	if response.Secrets.Vault != nil {
		var err error
		if response.Secrets.Vault, err = s.login(ctx, response.Member.Name); err != nil {
			response.Secrets.Delayed = s.explain("Vault login", response.Member.Name, err).Error()
		}
	}
	return nil
}

func (s *Server) bootstrapToken(ctx context.Context, caller roster.Caller, response *api.SyncResponse) (string, error) {
	secrets := response.Secrets.Values
	if response.Secrets.Unchanged || response.Secrets.Vault != nil {
		secrets, _ = s.roster.SecretsOf(ctx, response.Member.Name) // while they are delayed, a minted token serves
	}
	_, hasOwn := secrets[k3s.TokenKey]
	switch {
	case s.cluster.kube != nil:
		return s.tokens().For(ctx, caller, hasOwn)
	case hasOwn:
		return "", nil
	}
	return "", api.Errorf(api.CodeUnavailable, "the server has no --kubeconfig to mint one with, and the member has no secret named %s", k3s.TokenKey)
}

func (s *Server) login(ctx context.Context, name string) (*api.VaultLogin, error) {
	ctx, cancel := context.WithTimeout(ctx, roster.VaultPatience)
	defer cancel()
	login, err := s.roster.LoginOf(ctx, name)
	if err != nil {
		return nil, err
	} else if login == nil || s.vault == nil {
		return nil, api.Errorf(api.CodeUnavailable, "the server has no --vault-addr, or the grant no longer has vaultLogin")
	}
	return s.vault.Prepare(ctx, *login)
}

func (s *Server) addVault(ctx context.Context, m *api.Member) error {
	if s.vault == nil || m.State == api.StateRevoked {
		return nil
	}
	m.Vault = &api.VaultStatus{Path: s.vault.Path(secret.Owner{Kind: secret.Member, ID: m.ID})}
	login, err := s.roster.LoginOf(ctx, m.Name)
	if login != nil {
		ctx, cancel := context.WithTimeout(ctx, roster.VaultPatience)
		defer cancel()
		m.Vault.Login = new(s.vault.Inspect(ctx, *login))
	}
	return err
}

func (s *Server) addVaultStatus(ctx context.Context, status *api.Status) {
	if s.vault == nil {
		return
	}
	status.Vault, status.VaultPrefix = s.config.Vault.URL, s.vault.Prefix()
	ctx, cancel := context.WithTimeout(ctx, roster.VaultPatience)
	defer cancel()
	if err := s.vault.Check(ctx); err != nil {
		status.Warnings = append(status.Warnings, "secrets are delayed: "+err.Error())
	}
	if strings.HasPrefix(status.Vault, "http://") {
		status.Warnings = append(status.Warnings, "--vault-addr is not https, so secrets pass between the server and Vault in the clear")
	}
}
