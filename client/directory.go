package client

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// This file works out what credentials should be, given what a server has said.

// maxDirectoryBytes leaves room for all servers, each with as many addresses as a ticket can hold.
const maxDirectoryBytes = 128 << 10

// parseDirectory reads the value of [api.HeaderDirectory]. An older server sends none.
func parseDirectory(header string) (told api.Directory, ok bool) {
	if len(header) > maxDirectoryBytes || json.Unmarshal([]byte(header), &told) != nil {
		return told, false
	}

	isInvalid := func(server api.Server) bool {
		isInvalidAddress := func(address string) bool { return names.CheckAddress(address) != nil }
		return names.CheckLabel(server.ID) != nil || len(server.Addresses) == 0 ||
			slices.ContainsFunc(server.Addresses, isInvalidAddress)
	}
	return told, hasServer(told.Servers, told.Server) && !slices.ContainsFunc(told.Servers, isInvalid)
}

func hasServer(servers []api.Server, id string) bool {
	return slices.ContainsFunc(servers, func(server api.Server) bool { return server.ID == id })
}

// withPins returns the credentials with the pins that a server serves, except for those that are retired.
func (c Credentials) withPins(told api.Pins) Credentials {
	pins := c.Pins().Update(told)
	c.Pin, c.OtherPins = pins.Signing, pins.Preferred()[1:]
	c.RetiredPins = pins.Former
	return c
}

// withServers returns the credentials with the addresses in the directory. The server that sent the directory was
// reached at the given address.
//
// A user behind NAT or a port forward needs addresses that no server advertises. So an address is removed only if its
// server no longer exists, or if its server used to advertise it and has stopped. The address that has just worked is
// never removed.
func (c Credentials) withServers(told api.Directory, reached string) Credentials {
	saved := map[string][]string{}
	for _, other := range c.Others {
		saved[other.ID] = other.Addresses
	}
	own := c.ownServer(told, reached)
	if own != "" {
		saved[own] = c.Addresses
	}

	var advertised, all []string
	for _, server := range told.Servers {
		isWithdrawn := func(address string) bool {
			return slices.Contains(c.Advertised, address) && !slices.Contains(server.Addresses, address)
		}
		kept := slices.DeleteFunc(slices.Clone(saved[server.ID]), isWithdrawn)
		saved[server.ID] = appendMissing(kept, server.Addresses)

		advertised = append(advertised, server.Addresses...)
		all = append(all, saved[server.ID]...)
	}
	if !slices.Contains(all, reached) {
		saved[told.Server] = slices.Insert(saved[told.Server], 0, reached)
	}

	c.Server = cmp.Or(own, told.Server)
	c.Addresses = saved[c.Server]
	c.Advertised = slices.Compact(slices.Sorted(slices.Values(advertised)))
	c.Others = nil
	for _, server := range told.Servers {
		if server.ID != c.Server {
			c.Others = append(c.Others, api.Server{ID: server.ID, Addresses: saved[server.ID]})
		}
	}
	return c
}

// withOwnServerOf returns the credentials with the server and the addresses of the original, even if that server no
// longer exists. A server's own admin.yaml must never report another server's status.
func (c Credentials) withOwnServerOf(original Credentials, told api.Directory, reached string) Credentials {
	if original.ownServer(told, reached) == "" {
		c.Others = append(c.Others, api.Server{ID: c.Server, Addresses: c.Addresses})
		c.Server = original.Server
	}
	c.Addresses = original.Addresses
	return c
}

// ownServer returns the ID of the server that c.Addresses belong to, or "" if that server is not in the directory.
func (c Credentials) ownServer(told api.Directory, reached string) string {
	if hasServer(told.Servers, c.Server) {
		return c.Server
	}
	if c.Server != "" {
		return ""
	}

	// An earlier version of muster has written the credentials, and has not named the server.
	for _, server := range told.Servers {
		hasAllAddresses := len(appendMissing(c.Addresses, server.Addresses)) == len(c.Addresses)
		if hasAllAddresses && !hasServer(c.Others, server.ID) {
			return server.ID
		}
	}
	if slices.Contains(c.Addresses, reached) && !hasServer(c.Others, told.Server) {
		return told.Server
	}
	return ""
}

// appendMissing returns the list, followed by those of the addresses that it lacks. It does not modify the list.
func appendMissing(list, addresses []string) []string {
	list = slices.Clone(list)
	for _, address := range addresses {
		if !slices.Contains(list, address) {
			list = append(list, address)
		}
	}
	return list
}
