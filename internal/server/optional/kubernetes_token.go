package optional

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"net/url"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
)

const reinstallFix = "on the server's machine, run `muster server install --kubeconfig FILE` " +
	"with an administrator's kubeconfig"

// newRenewer returns nil if the server's kubeconfig has credentials that the server does not renew.
func (k *Kubernetes) newRenewer() *kube.Renewer {
	if k.ClusterSigns {
		return k.Setup.Kube.NewRenewer(nil, k.Log)
	}
	sign := func(ctx context.Context) ([]*x509.Certificate, crypto.Signer, error) {
		return k.Rotator.SignForServer(ctx, kube.AccountUser)
	}
	return k.Setup.Kube.NewRenewer(sign, k.Log)
}

// addTokenStatus warns if the latest renewal of the server's token has failed.
func (k *Kubernetes) addTokenStatus(status *api.Status) {
	if k.renewer == nil {
		return
	}
	if err := k.renewer.Problem(); err != nil && !isConnectionError(err) {
		status.Warnings = append(status.Warnings, err.Error()+"; see `muster doctor`")
	}
}

// isConnectionError reports whether a renewal has failed only because the API server is unreachable. Other checks and
// warnings report that.
func isConnectionError(err error) bool {
	_, isFromTransport := errors.AsType[*url.Error](err)
	return isFromTransport && !errors.Is(err, kube.ErrTokenRejected)
}

// examineToken renews the server's token, to show that this works. It returns false if the server has no working token.
func (k *Kubernetes) examineToken(ctx context.Context, found *findings.List) bool {
	const check = "token"
	if k.Setup.Kube.Credential() == api.CredentialPermanentToken {
		found.Warn(check, "the server's ServiceAccount token never expires, so any copy stays valid", reinstallFix)
	}
	if k.renewer == nil {
		return true
	}

	expires, err := k.renewer.Renew(ctx)
	switch {
	case err == nil:
		recovery := "after that, the server would need `muster server install`"
		if credentials := k.renewer.RecoveryCredentials(ctx); credentials != "" {
			recovery = "after that, the server would ask for a token with " + credentials
		}
		found.Pass(check, "renewed, and valid until %s; %s", display.Timestamp(expires), recovery)
	case !expires.IsZero():
		found.Fail(check, err, "let the server write that file, or it starts with an old token next time")
	case !isConnectionError(err):
		found.Fail(check, err, reinstallFix)
	}
	return !errors.Is(err, kube.ErrTokenRejected)
}
