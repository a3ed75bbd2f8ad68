// Package client calls the admin API of a muster server. The muster command line uses this package too.
//
// [Open] reads an admin.yaml and returns a [Client]. The client has one method for each route of the admin API, and
// package api defines the requests and responses:
//
//	c, err := client.Open("admin.yaml")
//	if err != nil {
//		return err
//	}
//	defer c.Close()
//	members, err := c.Members(ctx)
//
// # Authentication
//
// Both sides authenticate in the TLS handshake. The client proves that it has the administrator's key. It accepts only
// a server whose certificate was signed by the root key that [Credentials.Pin] identifies. Host names and the system's
// root CAs play no part.
//
// # Several servers
//
// The client tries [Credentials.Addresses] first, and then the servers in [Credentials.Others]. After a server has
// failed, the next call starts with another address.
//
// The client repeats a request only if a server asks for that, because the server could not reach its store and has not
// begun the request. The client gives up after 20 seconds. [Client.Status] and [Client.Doctor] are never repeated.
//
// # Changes of addresses and of the root
//
// Each response tells the client the servers' current addresses and pins. A client uses them for as long as it lives,
// but this package never writes a file. To keep stored credentials working after a server was replaced or the root was
// rotated, create the client with [NewFollowing], and store the result of [Credentials.Marshal] in its [SaveFunc].
//
// # Errors
//
// If the server refuses a request, the error is an [*api.Error]. Use [api.CodeOf] to get its code. An error that has no
// code, such as a failure to connect, did not come from the server.
package client
