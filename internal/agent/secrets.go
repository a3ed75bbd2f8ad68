package agent

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/oidc"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// takeSecrets returns the secrets that a sync brought, or nil to keep those that are held.
func (a *agent) takeSecrets(d api.Delivery) (api.Secrets, error) {
	a.delayed, a.login = nil, d.Vault
	if d.Delayed != "" {
		a.delayed = errors.New(d.Delayed)
	}
	if d.Unchanged || d.Delayed != "" || d.Vault != nil {
		return nil, nil
	}
	if len(d.Values) > 2*api.MaxSecrets {
		return nil, fmt.Errorf("the server's answer is refused: it has %d secrets", len(d.Values))
	}
	all := api.Secrets{}
	for key, value := range d.Values {
		if all[key] = value; names.CheckSecretKey(key) != nil || len(value) > api.MaxSecretBytes {
			return nil, fmt.Errorf("the server's answer is refused: secret %.70q has no valid key, or is over %s", key, display.Size(api.MaxSecretBytes))
		}
	}
	return all, nil
}

// readVault gets the secrets that the server told the agent to read itself.
func (a *agent) readVault(ctx context.Context) error {
	if a.login == nil {
		return nil
	}
	a.holdLinks(ctx)
	var all api.Secrets
	jwt, err := oidc.Fetch(ctx, a.Sources, a.login.Audience, a.state.KeyID)
	if err == nil {
		all, err = vault.Fetch(ctx, *a.login, jwt, func() (net.Conn, error) { return a.Links.Dial(ctx, api.ServiceVault) })
	}
	if a.delayed = err; err != nil {
		return ctx.Err()
	}
	next := *a.state
	if err := a.write(&next, nil, all); err != nil {
		return err
	}
	return a.commit(&next)
}

// missingSecrets says why the secrets are not current, or is nil. It is never final.
func (a *agent) missingSecrets() error {
	if a.delayed == nil {
		return nil
	}
	return &hookError{"the secrets are delayed", a.delayed}
}

// missingToken says why k3s could not start yet, or is nil.
func (a *agent) missingToken() error {
	if a.lacks == nil {
		return nil
	}
	return errors.New(errors.Join(a.lacks, a.tokenDelayed, a.delayed).Error()) // without a code: none of these is final
}
