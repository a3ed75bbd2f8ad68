// Package hubconfig connects a controller that runs on a member cluster (a spoke) to that cluster's hub.
//
// `muster cluster agent` publishes a kubeconfig for the hub in a Secret on the spoke, and replaces it at each renewal.
// [Follow] watches that Secret, and returns a [rest.Config] whose transport always uses the latest kubeconfig. So a
// controller creates its clients once, and does not have to restart when its certificate is renewed.
//
// The directory example has a complete controller.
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

// Follow returns a config for the hub, and the cluster's name. The cluster's namespace on the hub has the same name.
//
// Follow reads the Secret hub-kubeconfig in the given namespace of the spoke, and needs the rights to list and watch
// that Secret. If the Secret does not exist yet, Follow waits for it, because the cluster may be waiting for approval.
//
// Until ctx ends, every client that is made from the config uses the certificate, the CAs and the address that are in
// the Secret at that time. When the Secret changes, the old connections are closed, and informers reconnect. The config
// has its own transport, so it cannot be used for exec, attach or port-forward.
func Follow(ctx context.Context, spoke *rest.Config, namespace string) (hub *rest.Config, cluster string, err error) {
	spoke = rest.CopyConfig(spoke)
	spoke.Timeout = 0 // a timeout would end every watch
	client, err := corev1.NewForConfig(spoke)
	if err != nil {
		return nil, "", err
	}

	watcher := &secretWatcher{
		secrets:   client.Secrets(namespace),
		transport: new(reloadingTransport),
		loaded:    make(chan string, 1),
		denied:    make(chan error, 1),
	}
	watchCtx, stopWatching := context.WithCancel(ctx)
	context.AfterFunc(ctx, stopWatching)
	go watcher.run(watchCtx)

	select {
	case cluster = <-watcher.loaded:
		return &rest.Config{Host: watcher.transport.serverURL(), Transport: watcher.transport}, cluster, nil
	case err = <-watcher.denied:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	stopWatching()
	return nil, "", fmt.Errorf("no credentials for the hub in Secret %s/%s: %w", namespace, api.HubSecret, err)
}

// hubSecretSelector limits a list or a watch to the one Secret, so that RBAC can limit the controller's rights by name.
const hubSecretSelector = "metadata.name=" + api.HubSecret

// secretWatcher loads each version of the hub's Secret into a transport.
type secretWatcher struct {
	secrets   corev1.SecretInterface
	transport *reloadingTransport
	// loaded receives the cluster's name once the transport has credentials.
	loaded chan string
	// denied receives the error if the spoke does not allow reading the Secret. The informer retries after any error.
	denied chan error
}

// run watches the Secret until ctx ends.
func (w *secretWatcher) run(ctx context.Context) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    new(core.Secret),
		ListerWatcher: &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(added any) { w.load(added.(*core.Secret)) },
			UpdateFunc: func(_, updated any) { w.load(updated.(*core.Secret)) },
		},
	})
	informer.RunWithContext(ctx)
}

func (w *secretWatcher) list(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
	options.FieldSelector = hubSecretSelector
	list, err := w.secrets.List(ctx, options)
	w.reportIfDenied(err)
	return list, err
}

func (w *secretWatcher) watch(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
	options.FieldSelector = hubSecretSelector
	events, err := w.secrets.Watch(ctx, options)
	w.reportIfDenied(err)
	return events, err
}

func (w *secretWatcher) reportIfDenied(err error) {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		trySend(w.denied, err)
	}
}

// load switches the transport to the Secret's kubeconfig. If the Secret is damaged or deleted, the previous credentials
// stay in use.
func (w *secretWatcher) load(secret *core.Secret) {
	if err := w.transport.load(secret.Data[api.HubKubeconfigKey]); err != nil {
		return
	}
	trySend(w.loaded, string(secret.Data[api.HubClusterKey]))
}

// trySend sends the value unless the channel is full. [Follow] reads only the first value.
func trySend[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}
