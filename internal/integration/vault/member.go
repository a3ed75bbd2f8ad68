package vault

import (
	"context"
	"maps"
	"net"

	"github.com/muster-k8s/muster/api"
)

// Fetch logs a member in with its JWT, over the connections that dial makes, and reads its secrets.
func Fetch(ctx context.Context, login api.VaultLogin, jwt string, dial func() (net.Conn, error)) (api.Secrets, error) {
	c, err := newClient(login.URL, login.Namespace, login.CABundle, func(context.Context, string, string) (net.Conn, error) { return dial() })
	if err != nil {
		return nil, err
	}
	defer c.transport.CloseIdleConnections()
	granted, err := write(ctx, c, "auth/"+login.AuthMount+"/login", struct {
		Role string `json:"role"`
		JWT  string `json:"jwt"`
	}{login.Role, jwt})
	if err != nil {
		return nil, err
	}
	c.SetToken(granted.Auth.Token)
	all := api.Secrets{}
	for _, path := range login.Paths {
		current, err := read[version](ctx, c, path)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, current.secrets())
	}
	return all, nil
}
