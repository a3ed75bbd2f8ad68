package agent

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestLinkIsReplacedOnlyIfItsAddressIsGoneAndTheMachineHasANewOne(t *testing.T) {
	parse := func(list string) (ips []netip.Addr) {
		for _, ip := range strings.Fields(list) {
			ips = append(ips, netip.MustParseAddr(ip))
		}
		return ips
	}

	for _, c := range []struct {
		name, linkIP string
		// history holds the machine's addresses at each check.
		history  []string
		replaced bool
	}{
		{"another address", "10.0.0.1", []string{"10.0.0.1", "10.0.0.2"}, true},
		{"another address after none", "10.0.0.1", []string{"10.0.0.1", "", "10.0.0.2"}, true},
		{"the same address after none", "10.0.0.1", []string{"10.0.0.1", "", "10.0.0.1"}, false},
		{"one more address", "10.0.0.1", []string{"10.0.0.1", "10.0.0.1 10.0.0.2"}, false},
		{"a link over loopback", "127.0.0.1", []string{"10.0.0.1", "10.0.0.2"}, false},
	} {
		worker := &linkWorker{cancel: func() {}}
		worker.localIP.Store(new(netip.MustParseAddr(c.linkIP)))
		links := &linkSet{workers: map[string]*linkWorker{"": worker}}
		s := &syncer{links: links}

		for _, addresses := range c.history {
			s.config.Machine.Addresses = func() []netip.Addr { return parse(addresses) }
			s.readAddresses()
		}
		must.Equal(t, c.name+": replaced", len(links.workers) == 0, c.replaced)
	}
}
