package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// completionTimeout keeps the user's shell from hanging when the server is unreachable.
const completionTimeout = 3 * time.Second

// addCompletions sets up shell completion of object names for cmd and all commands under it. It chooses the kind of
// object from the name of the first argument in a command's Use line, and from the flags --member and --grant.
func addCompletions(cmd *cobra.Command, a *admin) {
	byKind := map[string]cobra.CompletionFunc{
		members.name:     members.completion(a),
		adminRules.name:  adminRules.completion(a),
		grants.name:      grants.completion(a),
		tickets.name:     tickets.completion(a),
		keysets.name:     keysets.completion(a),
		servers.name:     servers.completion(a),
		webhookKeys.name: webhookKeys.completion(a),
	}

	if kind := kindOfArgument(cmd); kind != "" && cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = byKind[kind]
	}
	for _, flag := range []string{members.name, grants.name} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, byKind[flag]) // This cannot fail, because the flag exists.
		}
	}

	for _, child := range cmd.Commands() {
		addCompletions(child, a)
	}
}

// kindOfArgument returns the kind of object that a command's first argument names, or "".
func kindOfArgument(cmd *cobra.Command) string {
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	switch {
	case strings.HasPrefix(arguments, "NAME..."):
		return members.name
	case arguments == "NAME" || arguments == "[NAME]":
		// The command is named after the kind, as in `get tickets [NAME]`.
		return strings.TrimSuffix(cmd.Name(), "s")
	case strings.HasPrefix(arguments, "GRANT"):
		return grants.name
	case strings.HasPrefix(arguments, "KEYSET") || arguments == "[KEYSET]":
		return keysets.name
	default:
		return ""
	}
}

// completion returns a function that offers the names of the server's objects, except those that are already on the
// command line. After an error, the function offers nothing.
func (c collection[T]) completion(a *admin) cobra.CompletionFunc {
	return func(cmd *cobra.Command, given []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		client, err := a.open()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()

		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		items, _ := c.list(client, ctx) // A shell has nowhere to show the error.

		var names []cobra.Completion
		for _, item := range items {
			name := display.Printable(c.nameOf(item))
			if strings.HasPrefix(name, prefix) && !slices.Contains(given, name) {
				names = append(names, name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
