package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/clock"
)

const (
	// A staying agent renews between these shares of a certificate's life, so
	// that machines that joined together drift apart. The upper one leaves
	// time to finish by 60%.
	renewFrom, renewBy = 0.50, 0.58

	minPause = 100 * time.Millisecond

	// skewWarning is how wrong the clock may be before the agent says so.
	skewWarning = time.Minute
	// glanceEvery is how often a resting agent looks at the clock. Timers stand
	// still in a suspend, and take no notice of a clock that is set.
	glanceEvery = 5 * time.Second
)

// setClock learns the server's time, by which everything is scheduled.
func (a *agent) setClock(server time.Time) {
	a.state.Skew = server.Sub(a.Now())
	if a.state.Skew.Abs() > skewWarning {
		a.warnOnce("this machine's clock differs from the server's; muster goes by the server's, but the kubelet needs a right one: set up NTP",
			"skew", (-a.state.Skew).Round(time.Second))
	}
}

func (a *agent) serverNow() time.Time { return a.Now().Add(a.state.Skew) }

// due returns the plan's profiles whose certificate is missing, damaged, old,
// or ordered by a profile that has changed since, if only in its keypair.
func (a *agent) due() []api.Profile {
	var due []api.Profile
	for _, profile := range a.state.Plan.Profiles {
		held, ok := a.state.Holding(profile.Name)
		if !ok || !sameProfile(held.Profile, profile) || a.intact(held) == "" || a.untimely(held.Certificate) {
			due = append(due, profile)
		}
	}
	return due
}

// untimely reports whether a certificate is old, or comes from a time when the
// server's clock was ahead. The latter takes both clocks' word: a server whose
// clock is behind would replace a good certificate with one that has expired.
func (a *agent) untimely(cert api.Certificate) bool {
	return !a.serverNow().Before(a.renewAt(cert)) || min(cert.IssuedAt.Sub(a.serverNow()), cert.IssuedAt.Sub(a.Now())) > skewWarning
}

// usable reports whether the machine can work with what the output holds: the
// kubelet's credential or, on a member that has no kubelet, all of them. It
// reads the files themselves, which after a crash are ahead of the state, and
// takes either clock's word, since this one may have been set since the last sync.
func (a *agent) usable() bool {
	needed := a.state.Plan.Profiles
	if kubelet, ok := a.state.Plan.Profile(api.ProfileKubelet); ok {
		needed = []api.Profile{kubelet}
	}
	for _, profile := range needed {
		credential := []byte(a.Output.Credential(profile.Name))
		pair, err := tls.X509KeyPair(credential, credential)
		if err != nil || a.Now().After(pair.Leaf.NotAfter) && a.serverNow().After(pair.Leaf.NotAfter) {
			return false
		}
	}
	return true
}

func sameProfile(a, b api.Profile) bool {
	x, xErr := json.Marshal(a)
	y, yErr := json.Marshal(b)
	return xErr == nil && yErr == nil && bytes.Equal(x, y)
}

func (a *agent) renewAt(cert api.Certificate) time.Time {
	if a.Once {
		return shareOfLife(cert, renewFrom)
	}
	return RenewAt(cert)
}

// RenewAt is when a staying agent renews a certificate, by the server's clock.
// It follows from the time of issue, so that it survives a restart, and
// certificates that were issued together are renewed together.
func RenewAt(cert api.Certificate) time.Time {
	spread := float64(crc32.ChecksumIEEE([]byte(cert.IssuedAt.UTC().Format(time.RFC3339Nano)))) / math.MaxUint32
	return shareOfLife(cert, renewFrom+spread*(renewBy-renewFrom))
}

func shareOfLife(cert api.Certificate, share float64) time.Time {
	return cert.IssuedAt.Add(time.Duration(share * float64(cert.NotAfter.Sub(cert.IssuedAt))))
}

func (a *agent) untilNextSync() time.Duration {
	pause := backoff.Jitter(max(a.syncWithin, api.SyncEvery))
	if limit := time.Duration(a.state.Plan.MaxOffline); limit > 0 {
		pause = min(pause, limit/4)
	}
	for _, held := range a.state.Held {
		pause = min(pause, a.renewAt(held.Certificate).Sub(a.serverNow()))
	}
	return max(pause, minPause)
}

// rest waits out a pause, or until a nudge. A long one ends once the machine has
// news, which bounds how long a lost file or a new address goes unnoticed.
func (a *agent) rest(ctx context.Context, pause time.Duration) error {
	for secrets := a.Output.Secrets().Digest(); ; pause -= api.SyncEvery {
		if a.sleep(ctx, min(pause, api.SyncEvery)) {
			return ctx.Err()
		}
		if pause <= api.SyncEvery || a.Links.Status() == nil || len(a.due()) > 0 || !slices.Equal(a.reported, a.Addresses()) {
			return nil
		} else if a.write(a.state, nil, nil) != nil || len(a.state.Unannounced) > 0 || a.state.RestartDue || a.lacksBundle() || a.Output.Secrets().Digest() != secrets {
			return nil
		}
	}
}

// sleep reports whether it was cut short: by ctx, by a nudge, or by a jump of
// the clock. Only the server can say whether that much time has passed.
func (a *agent) sleep(ctx context.Context, d time.Duration) (woken bool) {
	jump := clock.Watch(a.Now)
	for over, glances := time.After(d), time.Tick(glanceEvery); ; {
		select {
		case <-over:
			return jump() != 0
		case <-glances:
			if jump() != 0 {
				return true
			}
		case <-a.nudges:
			return true
		case <-ctx.Done():
			return true
		}
	}
}

// pauseAfter returns how long to wait after a pass that has failed.
func (a *agent) pauseAfter(err error, retry *backoff.Backoff) time.Duration {
	var asked time.Duration
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		asked = time.Duration(refusal.RetryAfter)
		retry.AtLeast(asked)
	}
	pause := retry.Next()
	if _, hook := errors.AsType[*hookError](err); hook {
		pause = min(pause, a.untilNextSync())
	}
	// The pause must not take the member past maxOffline, after an outage or while it is locked.
	limit := time.Duration(a.state.Plan.MaxOffline)
	if limit > 0 && asked == 0 && a.state.Member.State != api.StatePending {
		pause = min(pause, max(limit/4, minPause))
	}
	return pause
}
