// Package hubconfig connects a controller on a spoke cluster to its hub, with
// the credentials that `muster cluster agent` publishes and renews.
package hubconfig

import (
	"context"
	"fmt"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/muster-k8s/muster/api"
)

// Follow returns a config for the hub, and the cluster's name, which is also
// that of its namespace there. It reads Secret hub-kubeconfig in the given
// namespace of the spoke, which takes the rights to list and watch that one.
// It waits for the Secret, since a cluster may wait for approval.
//
// Until ctx ends, clients that are made from the config follow the Secret's
// certificate, trust and address. When those change, the old connections close,
// and informers go on over new ones. The config carries its own transport, so
// it does not serve exec, attach or port-forward.
func Follow(ctx context.Context, spoke *rest.Config, namespace string) (hub *rest.Config, cluster string, err error) {
	spoke = rest.CopyConfig(spoke)
	spoke.Timeout = 0 // it would end each watch
	client, err := corev1.NewForConfig(spoke)
	if err != nil {
		return nil, "", err
	}
	t, first, refused := new(transport), make(chan string, 1), make(chan error, 1)
	note := func(err error) error {
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			offer(refused, err)
		}
		return err
	}
	// A Secret that is deleted or damaged leaves the last credentials in use.
	take := func(object any) {
		secret := object.(*core.Secret)
		if t.use(secret.Data[api.HubKubeconfigKey]) == nil {
			offer(first, string(secret.Data[api.HubClusterKey]))
		}
	}
	const only = "metadata.name=" + api.HubSecret
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: new(core.Secret),
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: take, UpdateFunc: func(_, next any) { take(next) }},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
				options.FieldSelector = only
				list, err := client.Secrets(namespace).List(ctx, options)
				return list, note(err)
			},
			WatchFuncWithContext: func(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
				options.FieldSelector = only
				w, err := client.Secrets(namespace).Watch(ctx, options)
				return w, note(err)
			},
		},
	})
	following, stop := context.WithCancel(ctx)
	go informer.RunWithContext(following)
	context.AfterFunc(ctx, stop)
	select {
	case cluster = <-first:
		return &rest.Config{Host: t.current.Load().server.String(), Transport: t}, cluster, nil
	case err = <-refused:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	stop()
	return nil, "", fmt.Errorf("no credentials for the hub in Secret %s/%s: %w", namespace, api.HubSecret, err)
}

func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
