package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/wire/link"
)

func newForward(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward MEMBER/NAME --listen HOST:PORT",
		Short: "Listen here for a service that a member's agent exposes",
		Args:  cobra.ExactArgs(1),
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:0", "`HOST:PORT` to listen on")
	return a.command(cmd, func(in invocation) error {
		member, service, _ := strings.Cut(objectName(in.args[0]), "/")
		if member == "" || names.CheckLabel(service) != nil {
			return usage("%q is not MEMBER/NAME", in.args[0]).WithHint("NAME is that of the agent's --expose, or kubelet")
		}
		ctx, stop := untilSignal(cmd)
		defer stop()
		open := func() (link.Conn, error) { return in.client.Dial(ctx, member, service) }
		// One try now says what is wrong, where a dropped connection later could not.
		if first, err := open(); err == nil {
			_ = first.Close()
		} else if !api.CodeOf(err).Temporary() {
			return err
		} else {
			in.note("warning: %v", err)
		}
		listener, err := host.Listen("--listen", *listen)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		in.note("Forwarding %s to %s/%s.", listener.Addr(), member, service)
		link.Forward(listener, open, func(err error) { in.note("dropped a connection: %v", err) })
		return nil
	})
}

// parseServices reads the values of a NAME=HOST:PORT flag.
func parseServices(flag string, values []string) (services []api.Service, err error) {
	for _, value := range values {
		name, address, _ := strings.Cut(strings.TrimSpace(value), "=")
		if flag == "--forward" { // it listens, and may do so on every address
			_, err = host.Resolve(flag, address)
		} else {
			err = names.CheckAddress(address)
		}
		if err != nil || names.CheckLabel(name) != nil {
			return nil, usage("%s: %.70q is not NAME=HOST:PORT, with a name of lower-case letters, digits and hyphens", flag, value)
		}
		if flag != "--forward" && slices.ContainsFunc(services, func(s api.Service) bool { return s.Name == name }) {
			return nil, usage("%s names %s twice", flag, name)
		}
		services = append(services, api.Service{Name: name, Address: address})
	}
	return services, nil
}
