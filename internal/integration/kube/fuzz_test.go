package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	authorization "k8s.io/api/authorization/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzWebhook(f *testing.F) {
	for _, user := range []string{"revoked", "other"} {
		f.Add(must.Get(json.Marshal(authorization.SubjectAccessReview{Spec: authorization.SubjectAccessReviewSpec{
			User:               user,
			Groups:             []string{api.GroupMembers},
			Extra:              map[string]authorization.ExtraValue{credentialKey: {fingerprintPrefix + "00"}},
			ResourceAttributes: &authorization.ResourceAttributes{Verb: "create", Resource: "pods"},
		}})))
	}
	f.Add([]byte(`{"status": {"allowed": true}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		revoked := false
		w := Webhook{Judge: func(_ context.Context, user, _ string) (string, bool, error) {
			revoked = user == "revoked"
			if revoked {
				return "it is revoked", true, nil
			}
			return "", false, nil
		}}
		response := httptest.NewRecorder()
		w.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)))
		if response.Code == http.StatusBadRequest {
			return
		}
		var answer reviewResponse
		must.Do(json.Unmarshal(response.Body.Bytes(), &answer))
		if answer.Status.Allowed || revoked && !answer.Status.Denied {
			t.Fatalf("got %s", response.Body)
		}
	})
}
