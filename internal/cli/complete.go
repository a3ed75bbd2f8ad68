package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// completeWithin keeps a shell from hanging on a server that is away.
const completeWithin = 3 * time.Second

// complete offers the names that the server has.
func (c collection[T]) complete(a *admin) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, prefix string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		client, err := a.open()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completeWithin)
		defer cancel()
		items, _ := c.list(client, ctx) // there is then nothing to offer
		for _, item := range items {
			if name := display.Printable(c.row(item)[0]); strings.HasPrefix(name, prefix) && !slices.Contains(given, name) {
				names = append(names, name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// addCompletions goes by what each command calls its first argument, and by its flags' names.
func addCompletions(cmd *cobra.Command, a *admin) {
	offers := map[string]cobra.CompletionFunc{
		"member": members.complete(a), "grant": grants.complete(a), "ticket": tickets.complete(a),
		"keyset": keysets.complete(a), "webhook-key": webhookKeys.complete(a),
	}
	switch _, argument, _ := strings.Cut(cmd.Use, " "); {
	case strings.HasPrefix(argument, "NAME..."):
		cmd.ValidArgsFunction = offers["member"]
	case argument == "NAME" || argument == "[NAME]":
		cmd.ValidArgsFunction = offers[strings.TrimSuffix(cmd.Name(), "s")]
	case strings.HasPrefix(argument, "GRANT"):
		cmd.ValidArgsFunction = offers["grant"]
	case strings.HasPrefix(argument, "KEYSET"):
		cmd.ValidArgsFunction = offers["keyset"]
	}
	for _, flag := range []string{"member", "grant"} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, offers[flag]) // the flag is there
		}
	}
	for _, child := range cmd.Commands() {
		addCompletions(child, a)
	}
}
