package oidc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster-k8s/muster/api"
)

const (
	// freshFor is how long keys are used without asking the issuer, and so
	// how long one that it withdrew is still accepted.
	freshFor = 5 * time.Minute
	// usableFor is how long keys are used while the issuer does not answer.
	usableFor = time.Hour
	// patience is how long a JWT that older keys accept waits for newer ones.
	patience = 2 * time.Second
	// fetchGap is the least time between fetches, so that forged JWTs cannot
	// make the server flood the issuer.
	fetchGap     = time.Second
	fetchTimeout = 10 * time.Second
	// maxWaiting is how many JWTs may wait for keys within a minute of the last
	// fetch. Each counts against its grant's share of joins, and a forger could otherwise use up that share.
	maxWaiting = 32
)

var errCrowded = errors.New("too many JWTs wait for new keys of the grant's issuer")

// keyCache follows an issuer's keys as it rotates them.
type keyCache struct {
	fetch   func(context.Context) (keySet, error)
	waiting atomic.Int64

	// fetching lets one fetch run at a time, and guards lastStart.
	fetching  chan struct{}
	lastStart time.Time

	mu        sync.Mutex
	keys      keySet
	fetchedAt time.Time
	triedAt   time.Time // when the last fetch ended, well or not
	next      *round    // a fetch that has not started yet
}

// round is one fetch, shared by all who asked before it started.
type round struct {
	done chan struct{}
	keys keySet
	err  error
}

func newKeyCache(fetch func(context.Context) (keySet, error)) *keyCache {
	return &keyCache{fetch: fetch, fetching: make(chan struct{}, 1)}
}

// verify calls a JWT forged only on the word of a fetch that started after
// the JWT came, so one signed just after a rotation is never refused.
func (c *keyCache) verify(ctx context.Context, jws *jose.JSONWebSignature) ([]byte, error) {
	keys, age := c.cached()
	payload, cachedErr := keys.verify(ctx, jws)
	if cachedErr == nil {
		if age < freshFor {
			return payload, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}

	fresh, err := c.refresh(ctx)
	switch {
	case err == nil:
		return fresh.verify(ctx, jws)
	case cachedErr != nil && errors.Is(err, errCrowded):
		return nil, api.Errorf(api.CodeUnavailable, "%v", err).WithRetryAfter(fetchGap)
	case cachedErr == nil || keys.has(jws.Signatures[0].Header.KeyID):
		return payload, cachedErr
	}
	return nil, api.Errorf(api.CodeUnavailable, "the server cannot get the keys of the grant's issuer: %v", err).
		WithHint("check the issuer, and the grant's issuer and caBundle; for an issuer out of the server's reach, put its keys in the grant's jwks")
}

func (c *keyCache) cached() (keys keySet, age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if age = time.Since(c.fetchedAt); age < usableFor {
		keys = c.keys
	}
	return keys, age
}

func (c *keyCache) refresh(ctx context.Context) (keySet, error) {
	waiting := c.waiting.Add(1)
	defer c.waiting.Add(-1)
	c.mu.Lock()
	if waiting > maxWaiting && time.Since(c.triedAt) < time.Minute {
		c.mu.Unlock()
		return nil, errCrowded
	} else if c.next == nil {
		c.next = &round{done: make(chan struct{})}
		go c.run(context.WithoutCancel(ctx), c.next)
	}
	r := c.next
	c.mu.Unlock()

	select {
	case <-r.done:
		return r.keys, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *keyCache) run(ctx context.Context, r *round) {
	c.fetching <- struct{}{}
	defer func() { <-c.fetching }()
	time.Sleep(time.Until(c.lastStart.Add(fetchGap)))
	c.lastStart = time.Now()
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	r.keys, r.err = c.fetch(ctx)
	c.mu.Lock()
	if c.triedAt = time.Now(); r.err == nil {
		c.keys, c.fetchedAt = r.keys, c.triedAt
	}
	c.mu.Unlock()
	close(r.done)
}
