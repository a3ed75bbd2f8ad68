package cli

import (
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
)

func newSecret(a *admin) *cobra.Command {
	var file string
	put := secretCommand(a, "put KEY", "Set a secret, from a file or standard input", func(in invocation, request api.SecretRequest) (err error) {
		if request.Value, err = readValue(file, in.cmd.InOrStdin()); err != nil {
			return err
		} else if len(request.Value) == 0 {
			in.note("warning: the value is empty")
		}
		return in.showChange(in.client.PutSecret(in.ctx, request))
	})
	put.Flags().StringVar(&file, "file", "-", "`file` whose bytes are the value; - is standard input")
	return group("secret", "Give secrets to one member, or to all of a grant",
		put,
		secretCommand(a, "get KEY", "Print a secret's value, byte for byte", getSecret),
		secretCommand(a, "list", "List a member's or a grant's own secrets, without their values", listSecrets),
		secretCommand(a, "delete KEY", "Delete a secret", func(in invocation, request api.SecretRequest) error {
			return in.showChange(in.client.DeleteSecret(in.ctx, request))
		}))
}

func secretCommand(a *admin, use, short string, run func(invocation, api.SecretRequest) error) *cobra.Command {
	cmd := &cobra.Command{Use: use + " (--member NAME | --grant GRANT)", Short: short, Args: cobra.ExactArgs(1)}
	if use == "list" {
		cmd.Args = cobra.NoArgs
	}
	member := cmd.Flags().String("member", "", "the `name` of a member, which may be an invited one")
	grant := cmd.Flags().String("grant", "", "the `grant` whose members all get it, unless they have their own")
	return a.command(cmd, func(in invocation) error {
		request := api.SecretRequest{Member: objectName(*member), Grant: objectName(*grant)}
		if (request.Member == "") == (request.Grant == "") {
			return usage("give either --member or --grant")
		}
		if len(in.args) > 0 {
			if err := names.CheckSecretKey(in.args[0]); err != nil {
				return usage("%v", err).WithHint("a value comes from --file or standard input, never from the command line")
			}
			request.Key = in.args[0]
		}
		return run(in, request)
	})
}

func readValue(file string, from io.Reader) ([]byte, error) {
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return nil, usage("--file: %v", err)
		}
		defer f.Close()
		from = f
	}
	value, err := io.ReadAll(io.LimitReader(from, api.MaxSecretBytes+1))
	if err != nil {
		return nil, usage("cannot read the value: %v", err)
	} else if len(value) > api.MaxSecretBytes {
		return nil, api.Errorf(api.CodeTooLarge, "the value is too large: the limit is %s", display.Size(api.MaxSecretBytes))
	}
	return value, nil
}

func (in invocation) showChange(change *api.Change, err error) error {
	if err != nil {
		return err
	}
	return show(in.printer, change, func(p *page) { describeChanges(p, []api.Change{*change}, false) })
}

func getSecret(in invocation, request api.SecretRequest) error {
	secret, err := in.client.Secret(in.ctx, request)
	switch {
	case err != nil:
	case in.format == "":
		_, err = in.cmd.OutOrStdout().Write(secret.Value)
	default:
		err = show(in.printer, secret, nil)
	}
	return err
}

func listSecrets(in invocation, request api.SecretRequest) error {
	list, err := in.client.Secrets(in.ctx, request)
	if err != nil {
		return err
	}
	return show(in.printer, list, func(p *page) {
		if len(list.Items) == 0 {
			in.note("There are no secrets.")
			return
		}
		p.row("KEY", "BYTES")
		for _, secret := range list.Items {
			p.row(secret.Key, strconv.Itoa(secret.Size))
		}
	})
}
