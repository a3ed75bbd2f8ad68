package kubeclient_test

import (
	"net/http"
	"testing"

	authentication "k8s.io/api/authentication/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// This test makes the calls that only the agent makes. The tests of packages kube and hub make the server's calls.
func TestWithARealAPIServer(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	cluster := lab.NewCluster(t)
	cluster.StartAPIServer(t)
	config := must.Get(clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig))
	client := must.Get(kubeclient.New(config))
	const namespace = meta.NamespaceSystem
	named := meta.ObjectMeta{Name: "agent"}

	t.Run("CreatedTokenAuthenticatesAsItsServiceAccount", func(t *testing.T) {
		account := &core.ServiceAccount{ObjectMeta: named}
		must.Get(client.ServiceAccounts(namespace).Create(t.Context(), account, meta.CreateOptions{}))
		issued := must.Get(client.CreateToken(t.Context(), namespace, "agent", new(authentication.TokenRequest)))

		asAccount := rest.AnonymousClientConfig(config)
		asAccount.BearerToken = issued.Status.Token
		reviews := must.Get(kubeclient.New(asAccount)).SelfSubjectReviews()
		review := must.Get(reviews.Create(t.Context(), new(authentication.SelfSubjectReview), meta.CreateOptions{}))
		must.Equal(t, "user", review.Status.UserInfo.Username, "system:serviceaccount:kube-system:agent")
	})

	t.Run("LeaseIsPatchedThroughAGivenHTTPClient", func(t *testing.T) {
		lease := &coordination.Lease{ObjectMeta: named}
		must.Get(client.Leases(namespace).Create(t.Context(), lease, meta.CreateOptions{}))

		// Only the HTTP client has the credentials.
		httpClient := &http.Client{Transport: must.Get(rest.TransportFor(config))}
		leases := must.Get(kubeclient.NewWithHTTPClient(&rest.Config{Host: config.Host}, httpClient)).Leases(namespace)
		patch := []byte(`{"spec": {"holderIdentity": "a"}}`)
		lease = must.Get(leases.Patch(t.Context(), "agent", types.MergePatchType, patch, meta.PatchOptions{}))
		must.Equal(t, "holder", *lease.Spec.HolderIdentity, "a")
	})

	t.Run("RawClientReadsTheVersionAsJSON", func(t *testing.T) {
		must.Contain(t, string(must.Get(client.Raw().Get().AbsPath("/version").DoRaw(t.Context()))), `"gitVersion"`)
	})
}
