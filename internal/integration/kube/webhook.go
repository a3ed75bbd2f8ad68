package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authorization "k8s.io/api/authorization/v1"
	certificates "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
)

// WebhookPath is where the API server asks.
const WebhookPath = "/authorize"

// Since Kubernetes 1.32, the API server names a client certificate this way.
const (
	credentialKey     = "authentication.kubernetes.io/credential-id"
	fingerprintPrefix = "X509SHA256="
)

const reasonPrefix = "muster: "

// DeniedByMuster reports whether the API server refused a call at the webhook's word.
func DeniedByMuster(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), reasonPrefix)
}

// Judge returns why a user with a certificate must be refused, or "", and
// whether the user is a member's node.
type Judge func(ctx context.Context, user, fingerprint string) (refusal string, isMember bool, err error)

// Webhook answers Kubernetes' SubjectAccessReviews. It only ever denies: what
// a member may do is for the cluster's own authorizers to say.
type Webhook struct {
	Judge Judge
	// asked is when the last review came.
	asked atomic.Pointer[time.Time]
}

// AskedAt returns when an API server last asked, or the zero time.
func (w *Webhook) AskedAt() time.Time {
	if t := w.asked.Load(); t != nil {
		return *t
	}
	return time.Time{}
}

// verdict is a SubjectAccessReview without its question.
type verdict struct {
	meta.TypeMeta `json:",inline"`
	Status        authorization.SubjectAccessReviewStatus `json:"status"`
}

func (w *Webhook) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	var review authorization.SubjectAccessReview
	if json.NewDecoder(http.MaxBytesReader(response, request.Body, api.MaxRequestBytes)).Decode(&review) != nil {
		http.Error(response, "this is not a SubjectAccessReview of up to 1 MiB", http.StatusBadRequest)
		return
	}
	w.asked.Store(new(time.Now().UTC()))
	refusal, err := w.decide(request.Context(), review.Spec)
	if err != nil {
		http.Error(response, "muster is starting", http.StatusServiceUnavailable)
		return
	}
	answer := verdict{TypeMeta: meta.TypeMeta{APIVersion: authorization.SchemeGroupVersion.String(), Kind: "SubjectAccessReview"}}
	if refusal != "" {
		answer.Status = authorization.SubjectAccessReviewStatus{Denied: true, Reason: reasonPrefix + refusal}
	}
	response.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(response).Encode(answer) // the API server's failure policy covers a lost answer
}

func (w *Webhook) decide(ctx context.Context, spec authorization.SubjectAccessReviewSpec) (refusal string, err error) {
	fingerprint := ""
	if ids := spec.Extra[credentialKey]; len(ids) == 1 && strings.HasPrefix(ids[0], fingerprintPrefix) {
		fingerprint = ids[0][len(fingerprintPrefix):]
	}
	refusal, isMember, err := w.Judge(ctx, spec.User, fingerprint)
	if refusal == "" && (isMember || slices.Contains(spec.Groups, api.GroupMembers)) && createsCSR(spec.ResourceAttributes) {
		// kubeadm's RBAC would have it approved at once, for a year.
		refusal = "a member gets its certificates from muster, not from the cluster"
	}
	return refusal, err
}

func createsCSR(r *authorization.ResourceAttributes) bool {
	return r != nil && r.Group == certificates.GroupName && r.Resource == "certificatesigningrequests" && r.Verb == "create"
}
