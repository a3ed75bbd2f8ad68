package kube

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/internal/lib/names"
)

const (
	// firstViewWait is how long a request waits for a server that has just started.
	firstViewWait = 2 * time.Second

	eventBacklog = 4096

	kubeletConfigMap = "kubelet-config"
	kubeletConfigKey = "kubelet"
	byAddress        = "address"
)

// view is the cluster as last seen. It outlasts an outage of the API server,
// so that members can still renew.
type view struct {
	nodes      cache.TypedSharedIndexInformer[*core.Node]
	config     cache.SharedIndexInformer
	endpoints  cache.SharedIndexInformer
	registered chan string
	deleted    chan string
	advertised atomic.Pointer[[]netip.AddrPort]
	// lastErr says why the view is not complete yet.
	lastErr atomic.Pointer[error]
	// domain caches the clusterDomain of the last kubelet configuration.
	domain atomic.Pointer[clusterDomain]
}

type clusterDomain struct {
	source string
	Name   string `json:"clusterDomain"`
}

func newView(c *Cluster) (*view, error) {
	v := &view{registered: make(chan string, eventBacklog), deleted: make(chan string, eventBacklog)}
	v.nodes = cache.NewTypedSharedIndexInformer[*core.Node](informer(v, c.core.Nodes(), &core.Node{}, "", ""))
	v.config = informer(v, c.core.ConfigMaps(meta.NamespaceSystem), &core.ConfigMap{}, "metadata.name="+kubeletConfigMap, "")
	v.endpoints = informer(v, c.discovery.EndpointSlices(meta.NamespaceDefault), &discovery.EndpointSlice{}, "", discovery.LabelServiceName+"=kubernetes")
	report := func(events chan string, node string) {
		select {
		case events <- node:
		default:
		}
	}
	_, err := v.nodes.AddTypedEventHandler(cache.TypedResourceEventHandlerDetailedFuncs[*core.Node]{
		AddFunc: func(node *core.Node, wasThereAtStart bool) {
			if !wasThereAtStart {
				report(v.registered, node.Name)
			}
		},
		DeleteFunc: func(gone cache.DeletedObject[*core.Node]) { report(v.deleted, gone.GetName()) },
	})
	return v, errors.Join(
		err,
		v.nodes.SetTransform(keepAddresses),
		v.nodes.AddTypedIndexers(cache.TypedIndexers[*core.Node]{byAddress: addressesOf}),
	)
}

// resource is a typed client whose lists are L.
type resource[L runtime.Object] interface {
	List(context.Context, meta.ListOptions) (L, error)
	Watch(context.Context, meta.ListOptions) (watch.Interface, error)
}

func informer[L runtime.Object](v *view, r resource[L], example runtime.Object, fields, labels string) cache.SharedIndexInformer {
	note := func(err error) error {
		if err != nil {
			v.lastErr.Store(&err)
		}
		return err
	}
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
			options.FieldSelector, options.LabelSelector = fields, labels
			list, err := r.List(ctx, options)
			return list, note(err)
		},
		WatchFuncWithContext: func(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
			options.FieldSelector, options.LabelSelector = fields, labels
			w, err := r.Watch(ctx, options)
			return w, note(err)
		},
	}, example, 0, cache.Indexers{})
}

// keepAddresses drops the bulk of a Node, of which there may be 100,000.
func keepAddresses(object any) (any, error) {
	node, ok := object.(*core.Node)
	if !ok {
		return object, nil
	}
	return &core.Node{
		ObjectMeta: meta.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion},
		Status:     core.NodeStatus{Addresses: node.Status.Addresses},
	}, nil
}

func addressesOf(node *core.Node) (addresses []string, _ error) {
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil {
			addresses = append(addresses, names.Plain(ip).String())
		}
	}
	return addresses, nil
}

func (v *view) informers() []cache.SharedIndexInformer {
	return []cache.SharedIndexInformer{v.nodes, v.config, v.endpoints}
}

func (v *view) start(ctx context.Context) {
	for _, i := range v.informers() {
		// An informer that is backing off ignores ctx for up to a minute. It
		// holds nothing that needs an orderly end, so nobody waits for it.
		go i.RunWithContext(ctx)
	}
}

// wait returns once the view is complete.
func (v *view) wait(ctx context.Context) error {
	for _, i := range v.informers() {
		if cache.IsDone(i.HasSyncedChecker()) {
			continue
		}
		select {
		case <-i.HasSyncedChecker().Done():
		case <-ctx.Done():
			if err := v.lastErr.Load(); err != nil {
				return *err
			}
			return errors.New("the API server has not answered yet")
		}
	}
	return nil
}

// Reserved returns the API servers' names and addresses, and the cluster's domain.
func (c *Cluster) Reserved(ctx context.Context) (names.Reserved, error) {
	ctx, cancel := context.WithTimeout(ctx, firstViewWait)
	defer cancel()
	if err := c.view.wait(ctx); err != nil {
		return nil, unavailable("read the cluster", err)
	}
	for _, endpoint := range c.view.apiServerEndpoints() {
		c.servers.add(endpoint.Addr().String())
	}
	reserved := c.servers.reserved()
	if domain := c.clusterDomain(); domain != "" {
		reserved = append(reserved, names.ClusterDomain(domain))
	}
	return reserved, nil
}

func (c *Cluster) clusterDomain() string {
	source := c.KubeletConfig()
	domain := c.view.domain.Load()
	if domain == nil || domain.source != source {
		domain = &clusterDomain{source: source}
		_ = yaml.Unmarshal([]byte(source), domain) // the agent reports a configuration that does not parse
		c.view.domain.Store(domain)
	}
	return domain.Name
}

// KubeletConfig returns the configuration that kubeadm keeps for every
// kubelet, or "" if the cluster has none.
func (c *Cluster) KubeletConfig() string {
	for _, object := range c.view.config.GetStore().List() {
		if configMap, ok := object.(*core.ConfigMap); ok {
			return configMap.Data[kubeletConfigKey]
		}
	}
	return ""
}

// NodesAt names the Nodes that list the address.
func (c *Cluster) NodesAt(ip netip.Addr) []string {
	nodes, _ := c.view.nodes.GetIndexer().IndexKeys(byAddress, ip.String()) // fails only for an index that does not exist
	return nodes
}

// NodeUID returns the UID of the named Node as last seen, or "". known is false until the Nodes have been listed.
func (c *Cluster) NodeUID(name string) (uid string, known bool) {
	known = c.view.nodes.HasSynced()
	object, _, _ := c.view.nodes.GetStore().GetByKey(name) // a store in memory does not fail
	if node, ok := object.(*core.Node); ok {
		return string(node.UID), true
	}
	return "", known
}

// APIServers returns the addresses that they advertise. One that stops takes
// its own away, so while there is none, the last that were seen stand.
func (c *Cluster) APIServers() []netip.AddrPort {
	if endpoints := c.view.apiServerEndpoints(); len(endpoints) > 0 {
		c.view.advertised.Store(&endpoints)
	}
	if last := c.view.advertised.Load(); last != nil {
		return *last
	}
	return nil
}

// AddressOf returns the first IP address of the named Node.
func (c *Cluster) AddressOf(name string) (netip.Addr, bool) {
	object, _, _ := c.view.nodes.GetStore().GetByKey(name) // a store in memory does not fail
	if node, ok := object.(*core.Node); ok {
		for _, address := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(address.Address); err == nil {
				return ip, true
			}
		}
	}
	return netip.Addr{}, false
}

// RegisteredNodes yields the name of each Node that appears. A reader that falls far behind misses some.
func (c *Cluster) RegisteredNodes() <-chan string { return c.view.registered }

// DeletedNodes yields the name of each Node that goes. A reader that falls far behind misses some.
func (c *Cluster) DeletedNodes() <-chan string { return c.view.deleted }

// LookUpNode asks the API server for the UID of the named Node. It returns "" if there is no such Node.
func (c *Cluster) LookUpNode(ctx context.Context, name string) (uid string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := c.core.Nodes().Get(ctx, name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", unavailable("check that the name is free", err)
	}
	return string(node.UID), nil
}

// apiServerEndpoints returns the addresses that the API servers advertise.
func (v *view) apiServerEndpoints() []netip.AddrPort {
	var endpoints []netip.AddrPort
	for _, object := range v.endpoints.GetStore().List() {
		slice, ok := object.(*discovery.EndpointSlice)
		if !ok || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
			continue
		}
		port := uint16(*slice.Ports[0].Port) //nolint:gosec // the API server validates ports
		for _, endpoint := range slice.Endpoints {
			for _, address := range endpoint.Addresses {
				if ip, err := netip.ParseAddr(address); err == nil {
					endpoints = append(endpoints, netip.AddrPortFrom(ip, port))
				}
			}
		}
	}
	slices.SortFunc(endpoints, netip.AddrPort.Compare)
	return endpoints
}
