package host

import (
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// podInterface matches the names that container runtimes and Kubernetes' network plugins give their interfaces. The
// type of an interface would not tell them apart: a machine's real address may also be on a bridge or a veth pair.
var podInterface = regexp.MustCompile(`^(` + strings.Join([]string{
	`cni\d+|cni-podman\d+|cbr\d+|veth.*`,                // the CNI bridge plugin, and the host's end of a pod
	`docker\d+|docker_gwbridge|br-[0-9a-f]{12}`,         // Docker
	`podman\d+|nerdctl\d+|lxcbr\d+|lxdbr\d+|incusbr\d+`, // other container runtimes
	`flannel.*`, // Flannel
	`cali[0-9a-f]{11}|.*\.calico|.*\.cali|tunl0`,               // Calico
	`cilium_.*|lxc[0-9a-f]{12}|lxc_health`,                     // Cilium
	`kube-ipvs\d+|kube-bridge|kube-dummy-if|nodelocaldns`,      // kube-proxy, kube-router and the node's DNS cache
	`weave|antrea-(gw|egress|wg)\d+|ovn\d+|ovn-k8s-(mp|gw)\d+`, // other network plugins
}, "|") + `)$`)

// withoutPodNetworks returns the interfaces that are not for pods or containers. An interface that has a default route
// connects the machine itself, whatever its name.
func withoutPodNetworks(interfaces []net.Interface) []net.Interface {
	uplinks := defaultRouteInterfaces()
	return slices.DeleteFunc(slices.Clone(interfaces), func(i net.Interface) bool {
		return podInterface.MatchString(i.Name) && !uplinks[i.Index]
	})
}

// defaultRouteInterfaces returns the indexes of the interfaces that the default routes of the main table use.
func defaultRouteInterfaces() map[int]bool {
	// If the routes cannot be read, the names alone decide.
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)

	indexes := map[int]bool{}
	for _, route := range routes {
		if !isDefault(route) {
			continue
		}
		indexes[route.LinkIndex] = true
		for _, hop := range route.MultiPath {
			indexes[hop.LinkIndex] = true
		}
	}
	return indexes
}

func isDefault(route netlink.Route) bool {
	if route.Dst == nil {
		return route.MPLSDst == nil
	}
	prefixLength, _ := route.Dst.Mask.Size()
	return prefixLength == 0
}
