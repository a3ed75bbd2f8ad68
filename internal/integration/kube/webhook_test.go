package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	authorization "k8s.io/api/authorization/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

type reviewSpec = authorization.SubjectAccessReviewSpec

func ask(judge Judge, spec reviewSpec) *httptest.ResponseRecorder {
	body := must.Get(json.Marshal(authorization.SubjectAccessReview{Spec: spec}))
	response := httptest.NewRecorder()
	webhook := &Webhook{Judge: judge}
	webhook.ServeHTTP(response, httptest.NewRequest(http.MethodPost, WebhookPath, bytes.NewReader(body)))
	return response
}

func TestWebhookDeniesRevokedCertificatesAndTheCSRsOfMembers(t *testing.T) {
	judge := func(_ context.Context, user, fingerprint string) (string, bool, error) {
		if fingerprint == "revoked" {
			return "it is revoked", true, nil
		}
		return "", user == "member", nil
	}
	credential := func(id string) map[string]authorization.ExtraValue {
		return map[string]authorization.ExtraValue{credentialKey: {id}}
	}
	onCSRs := func(verb string) *authorization.ResourceAttributes {
		return &authorization.ResourceAttributes{Verb: verb, Group: "certificates.k8s.io", Resource: csrResource}
	}
	inGroup := []string{api.GroupMembers}

	for name, c := range map[string]struct {
		spec   reviewSpec
		denied bool
	}{
		"a valid certificate":     {reviewSpec{User: "member", Extra: credential("X509SHA256=valid")}, false},
		"a revoked certificate":   {reviewSpec{User: "member", Extra: credential("X509SHA256=revoked")}, true},
		"not a certificate":       {reviewSpec{User: "member", Extra: credential("revoked")}, false},
		"a member creates a CSR":  {reviewSpec{User: "member", ResourceAttributes: onCSRs("create")}, true},
		"a member lists CSRs":     {reviewSpec{User: "member", ResourceAttributes: onCSRs("list")}, false},
		"the group creates a CSR": {reviewSpec{Groups: inGroup, ResourceAttributes: onCSRs("create")}, true},
		"another creates a CSR":   {reviewSpec{User: "other", ResourceAttributes: onCSRs("create")}, false},
	} {
		var answer reviewResponse
		must.Do(json.Unmarshal(ask(judge, c.spec).Body.Bytes(), &answer))
		must.Equal(t, name+": denied", answer.Status.Denied, c.denied)
		must.Equal(t, name+": allowed", answer.Status.Allowed, false)
	}
}

func TestWebhookThatCannotDecideLeavesItToTheFailurePolicy(t *testing.T) {
	judge := func(context.Context, string, string) (string, bool, error) { return "", false, errors.New("not ready") }
	must.Equal(t, "status", ask(judge, reviewSpec{}).Code, http.StatusServiceUnavailable)
}

func TestRepeatedSetupKeepsItsKeyAndChangesNoFile(t *testing.T) {
	setup := Setup(t.TempDir())
	must.Equal(t, "the key of an empty directory", setup.Key(), nil)
	ca := must.Get(pki.NewCA("muster", time.Now()))
	webhook := api.WebhookResponse{Address: "127.0.0.1:1", CABundle: pki.EncodeCerts(ca.Cert())}

	must.Equal(t, "changed at first", must.Get(setup.Write(webhook, must.Get(pki.NewKey()), false)), true)
	must.Contain(t, lab.ReadFile(t, setup.Path(AuthorizationFile)), "failurePolicy: NoOpinion")
	must.Equal(t, "changed again", must.Get(setup.Write(webhook, setup.Key(), false)), false)

	must.Equal(t, "changed by failing closed", must.Get(setup.Write(webhook, setup.Key(), true)), true)
	must.Contain(t, lab.ReadFile(t, setup.Path(AuthorizationFile)), "failurePolicy: Deny")
}
