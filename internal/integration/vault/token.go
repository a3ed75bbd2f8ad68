package vault

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	maxTokenBytes = 16 << 10

	// The server checks its token, and reloads the token's file, at an interval between these two limits.
	minTokenCheckInterval = 250 * time.Millisecond
	maxTokenCheckInterval = 10 * time.Second
	// tokenRetryInterval is the time until the next check after Vault has failed to look the token up.
	tokenRetryInterval = time.Second
)

// tokenInfo is what Vault says about the server's own token. The times are in seconds.
type tokenInfo struct {
	RemainingTTL int  `json:"ttl"`
	CreationTTL  int  `json:"creation_ttl"`
	Renewable    bool `json:"renewable"`
}

// Token returns the token that the server last read from its token file.
func (v *Vault) Token() string { return v.client.Token() }

// MaintainToken renews the server's token, and reloads the token from its file, until ctx ends.
func (v *Vault) MaintainToken(ctx context.Context, log *slog.Logger) {
	// A token that expires soon, or a failed check, needs the next check before the job's interval has passed. The
	// timer then wakes the job early.
	wake := make(chan struct{}, 1)
	timer := time.AfterFunc(maxTokenCheckInterval, func() {
		select {
		case wake <- struct{}{}:
		default: // A check is already due.
		}
	})
	defer timer.Stop()

	periodic.Job{
		Interval: maxTokenCheckInterval,
		Wake:     wake,
		Do: func(ctx context.Context) error {
			timer.Stop()
			untilNextCheck, err := v.refreshToken(ctx)
			if untilNextCheck < maxTokenCheckInterval {
				timer.Reset(untilNextCheck)
			}
			return err
		},
		OnFailure: func(err error) { log.Warn("cannot keep the Vault token alive", "error", err) },
	}.Run(ctx)
}

// refreshToken reloads the token's file, and renews the token once a third of its lifetime has passed. If the file
// cannot be used, refreshToken reports that, but still renews the token that it already has.
func (v *Vault) refreshToken(ctx context.Context) (untilNextCheck time.Duration, err error) {
	fileErr := v.loadToken()

	token, err := vaultclient.Read[tokenInfo](ctx, v.client, "auth/token/lookup-self")
	if err != nil {
		return tokenRetryInterval, cmp.Or(fileErr, err)
	}
	neverExpires := token.RemainingTTL == 0 && token.CreationTTL == 0
	if neverExpires {
		return maxTokenCheckInterval, fileErr
	}

	if token.Renewable && 3*token.RemainingTTL <= 2*token.CreationTTL {
		err = vaultclient.Write(ctx, v.client, "auth/token/renew-self", struct{}{})
	}

	remaining := time.Duration(token.RemainingTTL) * time.Second
	return min(max(remaining/4, minTokenCheckInterval), maxTokenCheckInterval), cmp.Or(fileErr, err)
}

func (v *Vault) loadToken() error {
	content, err := textfile.ReadFile(v.config.TokenFile, maxTokenBytes)
	if err != nil {
		return fmt.Errorf("--vault-token-file: %w", err)
	}

	token := textfile.Word(content)
	if token == "" || token != display.Printable(token) || strings.Contains(token, " ") {
		return fmt.Errorf("--vault-token-file: %s must hold one token and nothing else", v.config.TokenFile)
	}
	v.client.SetToken(token)
	return nil
}
