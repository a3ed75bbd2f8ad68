package kube

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

const (
	// renewEvery is much shorter than a token's lifetime, so that a token outlasts an outage of most of that lifetime.
	renewEvery = time.Hour
	// minRenewalPause limits the renewals if the API server keeps rejecting new tokens.
	minRenewalPause = 2 * time.Second
	// maxRecoveryPause is long, because each attempt to recover may add an entry to the audit log.
	maxRecoveryPause = 5 * time.Minute
)

// ErrTokenRejected is wrapped by the error of [Renewer.Renew] if the server has no working token, and cannot get one.
var ErrTokenRejected = errors.New(
	"the API server rejects the server's token, which has expired or whose ServiceAccount was deleted")

// AccountSigner returns a short-lived client certificate for [AccountUser], and its key.
type AccountSigner func(context.Context) ([]*x509.Certificate, crypto.Signer, error)

// Renewer keeps the token of the server's ServiceAccount valid. It uses each token to ask for the next one, and saves
// that token in the kubeconfig.
//
// A token expires during a long outage. The renewer then asks for a new token with other credentials, which it uses for
// that one request and does not keep: a certificate that the server signs for its own account, or else the kubeconfig
// of the administrator who installed the server. It never creates the ServiceAccount, so it cannot undo a revocation.
type Renewer struct {
	connection *Connection
	sign       AccountSigner
	log        *slog.Logger

	// renewing allows one renewal at a time, and guards pause.
	renewing sync.Mutex
	// pause is the time until the next renewal is due.
	pause time.Duration
	// problem is the error of the latest renewal.
	problem atomic.Pointer[error]
}

// NewRenewer returns nil unless the kubeconfig is marked for renewal. sign is nil if the server has no CA key.
func (c *Connection) NewRenewer(sign AccountSigner, log *slog.Logger) *Renewer {
	if c.token == nil {
		return nil
	}
	return &Renewer{connection: c, sign: sign, log: log}
}

// Run renews the token at once, and then whenever it is due or is rejected. It returns when ctx ends.
func (r *Renewer) Run(ctx context.Context) {
	var retry backoff.Backoff
	recovery := backoff.Backoff{Max: maxRecoveryPause}

	for ctx.Err() == nil {
		_, err := r.Renew(ctx)
		if err == nil {
			retry, recovery = backoff.Backoff{}, backoff.Backoff{Max: maxRecoveryPause}
			r.waitUntilDue(ctx)
			continue
		}

		pause := retry.Next()
		if errors.Is(err, ErrTokenRejected) {
			pause = recovery.Next()
		}
		if ctx.Err() == nil {
			r.log.Warn("cannot renew the server's token for the cluster", "error", err)
		}
		sleep(ctx, pause, nil)
	}
}

func (r *Renewer) waitUntilDue(ctx context.Context) {
	r.renewing.Lock()
	pause := r.pause
	r.renewing.Unlock()

	sleep(ctx, minRenewalPause, nil)
	sleep(ctx, pause, r.connection.token.rejected)
}

// sleep returns after the pause, when ctx ends, or when it receives from interrupt, which may be nil.
func sleep(ctx context.Context, pause time.Duration, interrupt <-chan struct{}) {
	select {
	case <-time.After(pause):
	case <-interrupt:
	case <-ctx.Done():
	}
}

// Problem returns the error of the latest renewal, or nil.
func (r *Renewer) Problem() error {
	if problem := r.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// Renew replaces the token now, and returns when the new token expires. If only the saving of the token fails, the
// server uses the new token anyway.
func (r *Renewer) Renew(ctx context.Context) (expires time.Time, err error) {
	r.renewing.Lock()
	defer r.renewing.Unlock()
	defer func() { r.problem.Store(&err) }()

	c := r.connection
	token, err := requestToken(ctx, c.client)
	if apierrors.IsUnauthorized(err) {
		token, err = r.recoverToken(ctx)
	}
	if err != nil {
		return time.Time{}, err
	}

	c.token.value.Store(&token.value)
	select {
	case <-c.token.rejected: // That was about the previous token.
	default:
	}
	r.pause = min(renewEvery, token.lifetime/4)

	if err := kubeconfig.ReplaceToken(c.path, token.value); err != nil {
		return token.expires, fmt.Errorf("cannot save the new token in %s: %w", c.path, err)
	}
	return token.expires, nil
}

// recoverToken tries the credentials with the fewest rights first.
func (r *Renewer) recoverToken(ctx context.Context) (issuedToken, error) {
	ways := []struct {
		name   string
		client func(context.Context) (*kubeclient.Client, error)
	}{
		{"a certificate from the cluster's CA", r.clientWithCertificate},
		{"the administrator's kubeconfig", r.clientOfAdministrator},
	}

	failure := ErrTokenRejected
	for _, way := range ways {
		var token issuedToken
		client, err := way.client(ctx)
		if err == nil {
			token, err = requestToken(ctx, client)
		}
		if err == nil {
			r.log.Info("the server's token for the cluster was rejected, so it got a new token", "with", way.name)
			return token, nil
		}
		failure = fmt.Errorf("%w; %s does not help: %w", failure, way.name, err)
	}
	return issuedToken{}, failure
}

func (r *Renewer) clientWithCertificate(ctx context.Context) (*kubeclient.Client, error) {
	if r.sign == nil {
		return nil, errors.New("the server does not have the CA's key")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	chain, key, err := r.sign(ctx)
	if err != nil {
		return nil, err
	}
	trial := Trial{config: r.connection.config}
	return trial.clientFor(chain, key, r.connection.caPEM)
}

// clientOfAdministrator takes only the credentials from the administrator's kubeconfig. That file may have changed
// since the installation, so it can neither choose where they are sent nor have the server run a program.
func (r *Renewer) clientOfAdministrator(context.Context) (*kubeclient.Client, error) {
	c := r.connection
	if c.recoveryPath == "" {
		return nil, errors.New("the server does not know its path")
	}
	loaded, err := kubeconfig.Load(c.recoveryPath)
	if err != nil {
		return nil, err
	}

	admin := loaded.Config
	switch {
	case admin.Host != c.URL():
		return nil, fmt.Errorf("%s is now for %s, and the server uses %s", c.recoveryPath, admin.Host, c.URL())
	case admin.ExecProvider != nil || admin.AuthProvider != nil:
		return nil, fmt.Errorf("%s gets its credentials from a plugin, which the server does not run", c.recoveryPath)
	}

	config := rest.AnonymousClientConfig(c.config)
	config.BearerToken = admin.BearerToken
	config.CertData, config.CertFile = admin.CertData, admin.CertFile
	config.KeyData, config.KeyFile = admin.KeyData, admin.KeyFile
	return kubeclient.New(config)
}

// RecoveryCredentials names what the server would try first if its token expired. It returns "" if there is nothing.
func (r *Renewer) RecoveryCredentials(ctx context.Context) string {
	if r.sign != nil {
		return "the cluster's CA"
	}
	if _, err := r.clientOfAdministrator(ctx); err != nil {
		return ""
	}
	return r.connection.recoveryPath
}
