package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// serversIn parses "a=x:1,y:1 b=z:1".
func serversIn(text string) (servers []api.Server) {
	for field := range strings.FieldsSeq(text) {
		id, addresses, _ := strings.Cut(field, "=")
		servers = append(servers, api.Server{ID: id, Addresses: strings.Split(addresses, ",")})
	}
	return servers
}

func TestCredentialsFollowTheServersAndKeepTheUsersAddresses(t *testing.T) {
	// In saved and want, the credentials' own server is first. In told, the server that has answered is first.
	for name, c := range map[string]struct{ saved, advertised, told, reached, want string }{
		"a server is added":      {"a=a:1", "a:1", "a=a:1 b=b:1", "a:1", "a=a:1 b=b:1"},
		"another is deleted":     {"a=a:1 b=b:1", "a:1 b:1", "a=a:1", "a:1", "a=a:1"},
		"the own one is deleted": {"a=a:1 b=b:1", "a:1 b:1", "b=b:1 c=c:1", "b:1", "b=b:1 c=c:1"},
		"the own one has moved":  {"a=a:1 b=b:1", "a:1 b:1", "b=b:1 a=a:2", "b:1", "a=a:2 b=b:1"},
		"unused NAT addresses": {
			"a=nat:1,a:1 b=nat:2,b:1", "a:1 b:1", "a=a:1 b=b:2", "a:1", "a=nat:1,a:1 b=nat:2,b:2",
		},
		"a withdrawn address works":  {"a=a:1", "a:1", "a=a:2", "a:1", "a=a:1,a:2"},
		"NAT leads to the successor": {"a=nat:1,a:1", "a:1", "b=b:1", "nat:1", "b=nat:1,b:1"},
		"an old file":                {"=local:1,a:1 b=b:1", "", "b=b:1 a=a:1", "b:1", "a=local:1,a:1 b=b:1"},
		"an old file with only NAT":  {"=nat:1", "", "a=a:1", "nat:1", "a=nat:1,a:1"},
		"an old file of a replaced server": {
			"=a:1,lb:1 b=b:1,lb:1", "", "b=b:1,lb:1 c=c:1,lb:1", "lb:1", "b=b:1,lb:1 c=c:1,lb:1",
		},
	} {
		saved, servers := serversIn(c.saved), serversIn(c.told)
		credentials := Credentials{
			Server: saved[0].ID, Addresses: saved[0].Addresses, Others: saved[1:],
			Advertised: strings.Fields(c.advertised),
		}
		told := api.Directory{Server: servers[0].ID, Servers: servers}

		next := credentials.withServers(told, c.reached)
		got := append([]api.Server{{ID: next.Server, Addresses: next.Addresses}}, next.Others...)
		must.Equal(t, name, fmt.Sprint(got), fmt.Sprint(serversIn(c.want)))
		must.Equal(t, name+", repeated", next.withServers(told, c.reached).SameRoutes(next), true)
	}
}

func TestClientReportsAPinOnlyOnceItIsSaved(t *testing.T) {
	root, staged := newRoot(), pinOf(newRoot())
	var reported atomic.Bool
	server := startServer(t, root, func(w http.ResponseWriter, r *http.Request) {
		reported.Store(strings.Contains(r.Header.Get(api.HeaderCredentials), staged.String()))
		w.Header().Set(api.HeaderDirectory, string(must.Get(json.Marshal(api.Directory{
			Server:  "a",
			Servers: serversIn("a=" + r.Context().Value(http.LocalAddrContextKey).(fmt.Stringer).String()),
			Pins:    api.Pins{Signing: pinOf(root), Served: []api.Pin{pinOf(root), staged}},
		}))))
		answerEmpty(w, r)
	})

	saveErr := errors.New("the disk is full")
	c := must.Get(NewFollowing(newCredentials(root, server.address), func(Credentials) error { return saveErr }))
	defer c.Close()
	must.Get(c.Status(t.Context()))
	must.Get(c.Status(t.Context()))
	must.Equal(t, "reported after a failed save", reported.Load(), false)

	saveErr = nil
	must.Get(c.Status(t.Context()))
	must.Equal(t, "reported after a save", reported.Load(), true)
	must.Get(c.Status(t.Context()))
	must.Equal(t, "requests, of which one is the report", len(server.received()), 5)
}

func TestResponseThatWasOvertakenDoesNotDropAPin(t *testing.T) {
	root, staged := newRoot(), pinOf(newRoot())
	c := newClient(t, newCredentials(root, "127.0.0.1:1"))
	response := func(served ...api.Pin) http.Header {
		pins := api.Pins{Signing: served[0], Served: served}
		told := api.Directory{Server: "a", Servers: serversIn("a=127.0.0.1:1"), Pins: pins}
		return http.Header{api.HeaderDirectory: {string(must.Get(json.Marshal(told)))}}
	}

	slow, fast := c.follower.intercept(http.Header{}), c.follower.intercept(http.Header{})
	fast(t.Context(), response(pinOf(root), staged), "127.0.0.1:1")
	slow(t.Context(), response(pinOf(root)), "127.0.0.1:1")
	must.Equal(t, "the staged pin is trusted", c.follower.current.Pins().Trusts(staged), true)
}

func TestUserCanPutARetiredPinBack(t *testing.T) {
	retired, staged := api.Pin{1}, api.Pin{2}
	told := api.Pins{Signing: retired, Served: []api.Pin{retired, staged}}

	next := Credentials{Pin: retired, RetiredPins: []api.Pin{retired}}.withPins(told)
	must.Equal(t, "the pins are the server's", next.Pins().Equal(told), true)
}

func FuzzDirectoryLeavesUsableCredentials(f *testing.F) {
	f.Add(`{"server":"b","servers":[{"id":"b","addresses":["b:1"]}]}`)
	f.Add(`{"server":"b","servers":[{"id":"b","addresses":[]}],"pins":{"served":[]}}`)
	f.Add(`{"server":"c","servers":[{"id":"b","addresses":["b:1"]}]}`)
	f.Fuzz(func(t *testing.T, header string) {
		told, ok := parseDirectory(header)
		if !ok {
			return
		}
		next := Credentials{Addresses: []string{"a:1"}, Pin: api.Pin{1}}.withPins(told.Pins).withServers(told, "a:1")
		must.Equal(t, "it has an address and a pin", len(next.Addresses) > 0 && next.Pin != api.Pin{}, true)
	})
}
