package kube

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	certificates "k8s.io/api/certificates/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// signWait is how long the cluster has to sign an approved request.
	signWait = 5 * time.Second
	// maxOpenRequests keeps the cluster's queue short enough for signWait: by
	// default, the controller manager signs 20 requests a second.
	maxOpenRequests = 32
	sweepEvery      = time.Minute
	removeTimeout   = 3 * time.Second

	// serverLabel marks a request with the ID of the server that made it.
	serverLabel = "muster/server"
)

// requests tracks this server's CertificateSigningRequests.
type requests struct {
	server string
	slots  chan struct{}
	open   sync.Map // the names of those under way
}

// Sign creates a CertificateSigningRequest, approves it, waits for the
// certificate, and deletes the request again, whatever came of it.
func (c *Cluster) Sign(ctx context.Context, profile api.Profile, csr *x509.CertificateRequest) ([]*x509.Certificate, error) {
	select {
	case c.requests.slots <- struct{}{}:
		defer func() { <-c.requests.slots }()
	case <-ctx.Done():
		return nil, api.Errorf(api.CodeUnavailable, "many requests are waiting for the cluster to sign")
	}
	request := c.newRequest(profile, csr)
	c.requests.open.Store(request.Name, nil)
	defer c.requests.open.Delete(request.Name)
	defer c.removeRequest(context.WithoutCancel(ctx), request.Name) // also if the reply to Create is lost

	request, err := c.createApproved(ctx, request)
	if err != nil {
		return nil, unavailable("have the cluster sign", err)
	}
	chain, err := c.awaitCertificate(ctx, request)
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the cluster did not sign the approved CSR for signer %s: %v", request.Spec.SignerName, err).
			WithHint("check that kube-controller-manager runs, with --cluster-signing-cert-file and --cluster-signing-key-file; or give the muster server --kube-ca-cert and --kube-ca-key")
	}
	return chain, nil
}

func (c *Cluster) newRequest(profile api.Profile, csr *x509.CertificateRequest) *certificates.CertificateSigningRequest {
	spec := certificates.CertificateSigningRequestSpec{
		Request:           pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr.Raw}),
		SignerName:        certificates.KubeAPIServerClientSignerName,
		ExpirationSeconds: new(int32(time.Duration(profile.TTL) / time.Second)), //nolint:gosec // a grant's ttl is at most 10 years
		Usages:            []certificates.KeyUsage{certificates.UsageClientAuth, certificates.UsageDigitalSignature},
	}
	switch profile.Name {
	case api.ProfileKubelet:
		spec.SignerName = certificates.KubeAPIServerClientKubeletSignerName
	case api.ProfileKubeletServer:
		spec.SignerName, spec.Usages[0] = certificates.KubeletServingSignerName, certificates.UsageServerAuth
	}
	if _, ok := csr.PublicKey.(*rsa.PublicKey); ok {
		spec.Usages = append(spec.Usages, certificates.UsageKeyEncipherment)
	}
	return &certificates.CertificateSigningRequest{Spec: spec, ObjectMeta: meta.ObjectMeta{
		Name:   "muster-" + strings.ToLower(rand.Text()),
		Labels: map[string]string{serverLabel: c.requests.server},
	}}
}

func (c *Cluster) createApproved(ctx context.Context, request *certificates.CertificateSigningRequest) (*certificates.CertificateSigningRequest, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client, name := c.certificates.CertificateSigningRequests(), request.Name
	request, err := client.Create(ctx, request, meta.CreateOptions{})
	// The cluster's own approver may get there first.
	for err == nil && len(request.Status.Conditions) == 0 {
		request.Status.Conditions = []certificates.CertificateSigningRequestCondition{{
			Type: certificates.CertificateApproved, Status: core.ConditionTrue,
			Reason: "MusterApproved", Message: "The request matches the plan of a muster member.",
		}}
		if request, err = client.UpdateApproval(ctx, name, request, meta.UpdateOptions{}); apierrors.IsConflict(err) {
			request, err = client.Get(ctx, name, meta.GetOptions{})
		}
	}
	return request, err
}

func (c *Cluster) awaitCertificate(ctx context.Context, request *certificates.CertificateSigningRequest) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, signWait, fmt.Errorf("no certificate came within %s", signWait))
	defer cancel()
	w, err := c.certificates.CertificateSigningRequests().Watch(ctx, meta.ListOptions{
		FieldSelector: "metadata.name=" + request.Name, ResourceVersion: request.ResourceVersion,
	})
	if err != nil {
		return nil, err
	}
	defer w.Stop()
	for len(request.Status.Certificate) == 0 {
		conditions := request.Status.Conditions
		if i := slices.IndexFunc(conditions, isFailure); i >= 0 {
			return nil, fmt.Errorf("it was marked %s: %s: %s", conditions[i].Type, conditions[i].Reason, conditions[i].Message)
		}
		var ok bool
		if request, ok = (<-w.ResultChan()).Object.(*certificates.CertificateSigningRequest); !ok {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			return nil, errors.New("the API server ended the watch")
		}
	}
	return pki.ParseCerts(string(request.Status.Certificate))
}

func isFailure(c certificates.CertificateSigningRequestCondition) bool {
	return c.Type == certificates.CertificateDenied || c.Type == certificates.CertificateFailed
}

func (c *Cluster) removeRequest(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	err := c.certificates.CertificateSigningRequests().Delete(ctx, name, meta.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		c.log.Warn("cannot delete a CertificateSigningRequest yet", "name", name, "error", err)
	}
}

// sweepRequests deletes what a crash, or a failed delete, left behind.
func (c *Cluster) sweepRequests(ctx context.Context) {
	for ok := c.view.wait(ctx) == nil; ok; ok = pause(ctx, sweepEvery) {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		list, err := c.certificates.CertificateSigningRequests().List(call, meta.ListOptions{LabelSelector: serverLabel + "=" + c.requests.server})
		cancel()
		if err != nil {
			if ctx.Err() == nil {
				c.log.Warn("cannot look for leftover CertificateSigningRequests", "error", err)
			}
			continue
		}
		for _, request := range list.Items {
			if _, open := c.requests.open.Load(request.Name); !open {
				c.removeRequest(ctx, request.Name)
			}
		}
	}
}
