package kube

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	certificates "k8s.io/api/certificates/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
)

// What a node does with its own credentials, and how a server sees that it has.

// RequestOwn asks for a kubelet's client certificate as a kubelet does, and
// leaves it to the cluster to approve.
func (c *Cluster) RequestOwn(ctx context.Context, csr *x509.CertificateRequest) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := c.newRequest(api.Profile{Name: api.ProfileKubelet}, csr)
	request.ObjectMeta, request.Spec.ExpirationSeconds = meta.ObjectMeta{GenerateName: "csr-"}, nil
	request, err := c.certificates.CertificateSigningRequests().Create(ctx, request, meta.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return c.awaitCertificate(ctx, request)
}

// SelfRenewals returns when each node last asked the cluster for a client
// certificate that it then got. The cluster keeps such requests for an hour.
func (c *Cluster) SelfRenewals(ctx context.Context) (map[string]time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := c.certificates.CertificateSigningRequests().List(ctx, meta.ListOptions{
		FieldSelector: "spec.signerName=" + certificates.KubeAPIServerClientKubeletSignerName,
	})
	if err != nil {
		return nil, err
	}
	latest := map[string]time.Time{}
	for _, request := range list.Items {
		name, isNode := strings.CutPrefix(request.Spec.Username, api.NodeUserPrefix)
		if at := request.CreationTimestamp.Time; isNode && len(request.Status.Certificate) > 0 && at.After(latest[name]) {
			latest[name] = at
		}
	}
	return latest, nil
}

// CheckReady returns why a Node is not Ready, or nil.
func (c *Cluster) CheckReady(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := c.core.Nodes().Get(ctx, name, meta.GetOptions{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(node.Status.Conditions, func(c core.NodeCondition) bool { return c.Type == core.NodeReady })
	if i < 0 {
		return fmt.Errorf("the kubelet has not reported yet")
	} else if ready := node.Status.Conditions[i]; ready.Status != core.ConditionTrue {
		return fmt.Errorf("it says: %s", ready.Message)
	}
	return nil
}
