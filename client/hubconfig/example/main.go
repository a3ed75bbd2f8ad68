// Command example is a controller that runs on a member cluster (a spoke). It prints each change to the ConfigMaps in
// the cluster's namespace on the hub. It keeps running when the cluster's certificate is renewed.
//
//	go run ./client/hubconfig/example --kubeconfig spoke.kubeconfig --namespace muster
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/client/hubconfig"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig of the spoke; leave it out in a pod")
	namespace := flag.String("namespace", "muster", "the namespace in which the cluster agent runs")
	flag.Parse()

	if err := run(*kubeconfig, *namespace); err != nil {
		log.Fatal(err)
	}
}

func run(kubeconfig, namespace string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	spoke, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	hub, cluster, err := hubconfig.Follow(ctx, spoke, namespace)
	if err != nil {
		return err
	}
	client, err := corev1.NewForConfig(hub)
	if err != nil {
		return err
	}

	show := func(object any) {
		configMap := object.(*core.ConfigMap)
		fmt.Println(configMap.Name, configMap.Data)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "configmaps", cluster, fields.Everything()),
		ObjectType:    new(core.ConfigMap),
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: show, UpdateFunc: func(_, next any) { show(next) }},
	})
	informer.RunWithContext(ctx)
	return nil
}
