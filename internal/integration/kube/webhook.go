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

// WebhookPath is the URL path to which the API server sends its authorization requests.
const WebhookPath = "/authorize"

// Since Kubernetes 1.32, a request's extra attributes name the client's certificate under this key, as this prefix and
// the certificate's fingerprint.
const (
	credentialKey     = "authentication.kubernetes.io/credential-id"
	fingerprintPrefix = "X509SHA256="
)

// reasonPrefix starts the reason of each denial. The API server passes the reason on to its client.
const reasonPrefix = "muster: "

// DeniedByMuster reports whether the API server refused a call because muster's webhook denied it.
func DeniedByMuster(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), reasonPrefix)
}

// Judge decides on a user who presents the certificate with the given fingerprint. The fingerprint is "" if the API
// server named no certificate. A Judge returns the reason to refuse the user, or "" if there is none. It also reports
// whether the user is the node of a member.
type Judge func(ctx context.Context, user, fingerprint string) (refusal string, isMember bool, err error)

// Webhook answers the API server's SubjectAccessReviews. It either denies a request or has no opinion. It never allows
// a request, so the cluster's own authorizers decide what a member may do.
type Webhook struct {
	// Judge decides whether a user's certificate is still valid.
	Judge Judge

	lastReview atomic.Pointer[time.Time]
}

// AskedAt returns when an API server last sent a review, or the zero time if none has.
func (w *Webhook) AskedAt() time.Time {
	if last := w.lastReview.Load(); last != nil {
		return *last
	}
	return time.Time{}
}

// reviewResponse is a SubjectAccessReview without its spec, which the API server does not need back.
type reviewResponse struct {
	meta.TypeMeta `json:",inline"`
	Status        authorization.SubjectAccessReviewStatus `json:"status"`
}

// ServeHTTP answers one review. The caller must already have authenticated the API server.
func (w *Webhook) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	var review authorization.SubjectAccessReview
	body := http.MaxBytesReader(response, request.Body, api.MaxRequestBytes)
	if err := json.NewDecoder(body).Decode(&review); err != nil {
		http.Error(response, "this is not a SubjectAccessReview of up to 1 MiB", http.StatusBadRequest)
		return
	}
	w.lastReview.Store(new(time.Now().UTC()))

	refusal, err := w.decide(request.Context(), review.Spec)
	if err != nil {
		http.Error(response, "muster is starting", http.StatusServiceUnavailable)
		return
	}

	answer := reviewResponse{
		TypeMeta: meta.TypeMeta{APIVersion: authorization.SchemeGroupVersion.String(), Kind: "SubjectAccessReview"},
	}
	if refusal != "" {
		answer.Status = authorization.SubjectAccessReviewStatus{Denied: true, Reason: reasonPrefix + refusal}
	}
	response.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(response).Encode(answer) // If the answer is lost, the API server applies its failure policy.
}

// decide returns the reason to deny a request, or "" for no opinion.
func (w *Webhook) decide(ctx context.Context, spec authorization.SubjectAccessReviewSpec) (refusal string, err error) {
	refusal, isMember, err := w.Judge(ctx, spec.User, fingerprintIn(spec))
	if err != nil || refusal != "" {
		return refusal, err
	}

	// With kubeadm's RBAC, the cluster would approve a node's request at once, and issue a certificate for a year.
	isFromMember := isMember || slices.Contains(spec.Groups, api.GroupMembers)
	if isFromMember && createsCSR(spec.ResourceAttributes) {
		return "a member gets its certificates from muster, not from the cluster", nil
	}
	return "", nil
}

// fingerprintIn returns the fingerprint of the client's certificate, or "" unless the review names exactly one.
func fingerprintIn(spec authorization.SubjectAccessReviewSpec) string {
	credentials := spec.Extra[credentialKey]
	if len(credentials) != 1 {
		return ""
	}
	if fingerprint, isCertificate := strings.CutPrefix(credentials[0], fingerprintPrefix); isCertificate {
		return fingerprint
	}
	return ""
}

func createsCSR(action *authorization.ResourceAttributes) bool {
	if action == nil {
		return false
	}
	return action.Verb == "create" && action.Group == certificates.GroupName && action.Resource == csrResource
}
