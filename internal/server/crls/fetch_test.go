package crls

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/test/must"
)

func TestFetchIsLimitedAndItsErrorsHaveNoSecret(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a redirect to another port was followed")
	}))
	defer elsewhere.Close()

	routes := http.NewServeMux()
	routes.HandleFunc("/list", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("content")) })
	routes.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, maxResponseBytes+1))
	})
	routes.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/%hunter2")
		w.WriteHeader(http.StatusFound)
	})
	routes.Handle("/moved", http.RedirectHandler("/list", http.StatusFound))
	routes.Handle("/loop", http.RedirectHandler("/loop?hunter2", http.StatusFound))
	routes.Handle("/away", http.RedirectHandler(elsewhere.URL+"/hunter2", http.StatusFound))
	server := httptest.NewServer(routes)
	defer server.Close()

	must.Equal(t, "the content", string(must.Get(fetch(t.Context(), newClient(), server.URL+"/moved"))), "content")
	for path, says := range map[string]string{
		"/missing": "status 404",
		"/large":   "larger than",
		"/broken":  "malformed",
		"/loop":    "too many redirects",
		"/away":    "another host or port",
	} {
		_, err := fetch(t.Context(), newClient(), server.URL+path+"?token=hunter2")
		must.Fail(t, err, "", says)
		must.Equal(t, "the error for "+path+" has the secret", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestFetchesAreMoreFrequentNearAnExpiryAndAfterAFailure(t *testing.T) {
	now := time.Now()
	expiringIn := func(left time.Duration) crl.Source {
		return crl.Source{Lists: []crl.Fetched{{List: &crl.List{NextUpdate: now.Add(left)}}}}
	}
	must.Equal(t, "with a day left", pauseAfterFetch(expiringIn(24*time.Hour), now), longestInterval)
	must.Equal(t, "with ten minutes left", pauseAfterFetch(expiringIn(10*time.Minute), now), time.Minute)
	must.Equal(t, "long after the expiry", pauseAfterFetch(expiringIn(-time.Hour), now), longestRetry)

	failing := crl.Source{Failure: "no route", FailingSince: now}
	must.Equal(t, "after the first failure", pauseAfterFetch(failing, now), shortestInterval)
	must.Equal(t, "after an hour of failures", pauseAfterFetch(failing, now.Add(time.Hour)), longestRetry)
}
