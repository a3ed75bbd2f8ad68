package crls

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	longestInterval  = 5 * time.Minute
	shortestInterval = 2 * time.Second
	// longestRetry is the longest pause while the URL fails, or its list has expired.
	longestRetry = time.Minute
	// concurrentFetches limits the memory for downloads.
	concurrentFetches = 16
)

// refresher fetches each URL when it is due. Each fetch has its own goroutine, so a slow URL delays no other.
type refresher struct {
	*Part
	client   *http.Client
	wake     chan struct{}
	slots    chan struct{}
	fetching sync.WaitGroup

	mu        sync.Mutex
	schedules map[sourceID]*schedule
}

type sourceID struct{ grant, url string }

// schedule says when one URL of one grant is fetched next.
type schedule struct {
	due       time.Time
	isRunning bool
	// appliedAt is the [records.GrantCRLs.AppliedAt] that the latest fetch has answered.
	appliedAt time.Time
}

func newRefresher(p *Part, wake chan struct{}) *refresher {
	return &refresher{Part: p, client: newClient(), wake: wake, slots: make(chan struct{}, concurrentFetches)}
}

func (r *refresher) run(ctx context.Context) {
	defer r.fetching.Wait()
	periodic.Job{
		Pause:     r.untilNextFetch,
		Wake:      r.wake,
		MinPause:  pauseAfterChange,
		Do:        r.startDueFetches,
		OnFailure: func(err error) { r.Log.Warn("cannot find out which CRLs to fetch", "error", err) },
	}.Run(ctx)
}

func (r *refresher) untilNextFetch(_ time.Duration, err error) time.Duration {
	if err != nil {
		return retryStoreAfter
	}
	r.mu.Lock()
	defer r.mu.Unlock()

	pause := longestInterval
	for _, s := range r.schedules {
		if !s.isRunning {
			pause = min(pause, time.Until(s.due))
		}
	}
	return pause
}

func (r *refresher) startDueFetches(ctx context.Context) error {
	reading, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	grants, grantsErr := r.Keeper.Grants(reading)
	appliedAt := map[string]time.Time{}
	err := r.Keeper.Ledger.View(reading, func(tx *ledger.Tx) error {
		for _, g := range grants {
			appliedAt[g.ID] = records.CRLsOf(tx, g.ID).AppliedAt
		}
		return nil
	})
	if err != nil {
		return errors.Join(grantsErr, err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	schedules := map[sourceID]*schedule{}
	for _, g := range grants {
		for _, source := range g.Sources {
			id := sourceID{grant: g.ID, url: source.URL.ID()}
			s := r.schedules[id]
			if s == nil {
				s = &schedule{}
			}
			schedules[id] = s

			isDue := !time.Now().Before(s.due) || !s.appliedAt.Equal(appliedAt[g.ID])
			if isDue && !s.isRunning {
				s.isRunning, s.appliedAt = true, appliedAt[g.ID]
				r.fetching.Go(func() { r.reschedule(s, r.refresh(ctx, g, source)) })
			}
		}
	}
	r.schedules = schedules
	return grantsErr
}

func (r *refresher) reschedule(s *schedule, pause time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.isRunning, s.due = false, time.Now().Add(pause)
	periodic.Wake(r.wake)
}

// refresh fetches one URL and stores the result. It returns the pause before the next fetch.
func (r *refresher) refresh(ctx context.Context, g devicecrl.Grant, before crl.Source) time.Duration {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return longestInterval
	}

	download := devicecrl.Download{URL: before.URL}
	download.Content, download.Err = fetch(ctx, r.client, before.URL.Address)
	if ctx.Err() != nil {
		return longestInterval // The server has stopped leading, which is not a failure of the URL.
	}

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	log := r.Log.With("grant", g.Name, "url", before.URL.String())
	after, err := r.Keeper.Record(ctx, g, download)
	switch {
	case err != nil:
		log.Warn("cannot store a fetched CRL", "error", err)
		return 5 * retryStoreAfter
	case after.Failure != "" && after.Failure != before.Failure:
		log.Warn("cannot fetch a CRL", "error", after.Failure)
	case after.Failure == "" && before.Failure != "":
		log.Info("a CRL can be fetched again")
	}
	return pauseAfterFetch(after, r.Now())
}

// pauseAfterFetch gets shorter as a list approaches its expiry, so that the next list arrives in time. After a failure
// or the expiry it grows again.
func pauseAfterFetch(source crl.Source, now time.Time) time.Duration {
	pause := longestInterval
	if source.Failure != "" {
		pause = min(now.Sub(source.FailingSince)/2, longestRetry)
	}

	alone := crl.Set{Settings: &crl.Settings{}, Sources: []crl.Source{source}}
	for _, list := range alone.Current() {
		if list.HasExpired(now) {
			pause = min(pause, now.Sub(list.NextUpdate)/2, longestRetry)
		} else if !list.NextUpdate.IsZero() {
			pause = min(pause, list.NextUpdate.Sub(now)/10)
		}
	}
	return max(pause, shortestInterval)
}
