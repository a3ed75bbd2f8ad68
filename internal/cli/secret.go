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
	return group("secret", "Give secrets to one member, or to all members of a grant",
		newSecretPut(a),
		secretCommand(a, "get KEY", "Print a secret's value, byte for byte", getSecret),
		secretCommand(a, "list", "List a member's or a grant's own secrets, without their values", listSecrets),
		secretCommand(a, "delete KEY", "Delete a secret", deleteSecret),
	)
}

// secretCommand returns a subcommand of secret. It passes run a request that has the secret's owner and, except for
// list, the secret's key.
func secretCommand(a *admin, use, short string, run func(invocation, api.SecretRequest) error) *cobra.Command {
	cmd := &cobra.Command{Use: use + " (--member NAME | --grant GRANT)", Short: short, Args: cobra.ExactArgs(1)}
	if use == "list" {
		cmd.Args = cobra.NoArgs
	}
	member := cmd.Flags().String("member", "", "the `name` of a member, which may be an invited member")
	grant := cmd.Flags().String("grant", "",
		"the `grant` whose members all get the secret, unless they have their own with the same key")

	return a.command(cmd, func(in invocation) error {
		request := api.SecretRequest{Member: objectName(*member), Grant: objectName(*grant)}
		if (request.Member == "") == (request.Grant == "") {
			return usageError("give either --member or --grant")
		}

		if len(in.args) > 0 {
			if err := names.CheckSecretKey(in.args[0]); err != nil {
				return usageError("%v", err).
					WithHint("a value comes from --file or standard input, never from the command line")
			}
			request.Key = in.args[0]
		}
		return run(in, request)
	})
}

func newSecretPut(a *admin) *cobra.Command {
	var file string
	put := func(in invocation, request api.SecretRequest) error { return putSecret(in, request, file) }

	cmd := secretCommand(a, "put KEY", "Set a secret, from a file or standard input", put)
	cmd.Flags().StringVar(&file, "file", "-", "`file` whose bytes are the value; - is standard input")
	return cmd
}

func putSecret(in invocation, request api.SecretRequest, file string) error {
	value, err := readSecretValue(file, in.cmd.InOrStdin())
	if err != nil {
		return err
	}
	if len(value) == 0 {
		in.note("warning: the value is empty")
	}

	request.Value = value
	change, err := in.client.PutSecret(in.ctx, request)
	if err != nil {
		return err
	}
	return showChange(in.printer, *change)
}

// readSecretValue reads a file, or stdin if the file is "-". Unlike readInput, it keeps the bytes exactly as they are.
func readSecretValue(file string, stdin io.Reader) ([]byte, error) {
	source := stdin
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, usageError("--file: %v", err)
		}
		defer opened.Close()
		source = opened
	}

	value, err := io.ReadAll(io.LimitReader(source, api.MaxSecretBytes+1))
	if err != nil {
		return nil, usageError("cannot read the value: %v", err)
	}
	if len(value) > api.MaxSecretBytes {
		limit := display.Size(api.MaxSecretBytes)
		return nil, api.Errorf(api.CodeTooLarge, "the value is too large: the limit is %s", limit)
	}
	return value, nil
}

func getSecret(in invocation, request api.SecretRequest) error {
	secret, err := in.client.Secret(in.ctx, request)
	if err != nil {
		return err
	}
	if in.format != formatText {
		return show(in.printer, secret, nil)
	}

	// The value is written directly, because show would escape some of its bytes.
	_, err = in.cmd.OutOrStdout().Write(secret.Value)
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

func deleteSecret(in invocation, request api.SecretRequest) error {
	change, err := in.client.DeleteSecret(in.ctx, request)
	if err != nil {
		return err
	}
	return showChange(in.printer, *change)
}
