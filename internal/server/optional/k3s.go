package optional

import (
	"context"
	"log/slog"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/integration/k3s/bootstrap"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/jobs"
	"github.com/muster-k8s/muster/internal/server/part"
)

// K3s is the part that gives k3s nodes their bootstrap tokens. Every server has it, because a member can also get its
// token as a secret, which needs no connection to the cluster.
type K3s struct {
	part.Base
	// Tokens mints tokens in the cluster. It is nil on a server without --kubeconfig.
	Tokens     *bootstrap.Tokens
	Secrets    *secretaccess.Service
	Reconciler *jobs.Reconciler
	Log        *slog.Logger
}

// Lead removes the tokens and node passwords of members that are gone.
func (k *K3s) Lead(ctx context.Context, running *sync.WaitGroup) {
	if k.Tokens != nil {
		running.Go(func() { k.Reconciler.Run(ctx, "k3s", k.Tokens.Reconcile) })
	}
}

// CompleteSync adds a bootstrap token for a k3s node.
//
// A failure does not fail the sync: the answer says that the token is delayed. The exception is an agent that must show
// evidence again. That agent is refused, unless the refusal would make it lose certificates that were just issued.
func (k *K3s) CompleteSync(ctx context.Context, caller authz.Caller, response *api.SyncResponse) error {
	if response.Plan.Node.Output != api.OutputK3s {
		return nil
	}

	token, err := k.tokenFor(ctx, caller, response)
	if api.CodeOf(err) == api.CodeReattest && len(response.Certificates) == 0 {
		return err
	}
	if err != nil {
		response.Bootstrap.Delayed = httpapi.Explain(k.Log, "bootstrap token", response.Member.Name, err).Error()
	}
	response.Bootstrap.Token = token
	return nil
}

// tokenFor returns "" if the member needs no minted token.
func (k *K3s) tokenFor(ctx context.Context, caller authz.Caller, response *api.SyncResponse) (string, error) {
	secrets := response.Secrets.Values
	if response.Secrets.Unchanged || response.Secrets.Vault != nil {
		// The answer does not carry the secrets. If they cannot be read now, the member gets a minted token.
		secrets, _ = k.Secrets.SecretsOf(ctx, response.Member.Name)
	}
	_, hasOwnToken := secrets[k3s.TokenKey]

	switch {
	case k.Tokens != nil:
		return k.Tokens.For(ctx, caller, hasOwnToken)
	case hasOwnToken:
		return "", nil
	}
	return "", api.Errorf(api.CodeUnavailable,
		"the server has no --kubeconfig to mint a token with, and the member has no secret named %s", k3s.TokenKey)
}
