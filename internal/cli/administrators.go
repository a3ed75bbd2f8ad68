package cli

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

func newAdministrators(a *admin) *cobra.Command {
	list := a.command(&cobra.Command{Use: "list", Short: "List the administrators", Args: cobra.NoArgs}, func(in invocation) error {
		all, err := in.client.Administrators(in.ctx)
		if err != nil {
			return err
		}
		return show(in.printer, api.List[api.Administrator]{Items: all}, func(p *page) {
			p.row("NAME", "ROLE", "FINGERPRINT", "SERVER", "AGE")
			for _, one := range all {
				p.row(one.Name, string(one.Role), one.Key.Short(), one.Server, age(one.AddedAt))
			}
		})
	})
	remove := deleteCommand(a, "admin", "Shut an administrator out, by name or fingerprint", (*client.Client).RemoveAdministrator)
	remove.Use, remove.Aliases = "remove NAME", nil
	return group("admin", "Add, list and remove administrators", newAdminAdd(a), list, remove)
}

func newAdminAdd(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME --role admin|approver|viewer",
		Short: "Add an administrator, and print their credentials",
		Long: `Add an administrator, and print their credentials, for --admin or MUSTER_ADMIN.

The key is made here, and the server keeps only its ID. A viewer reads all but
secrets' values and backups; an approver also approves and denies.`,
		Args: cobra.ExactArgs(1),
	}
	role := cmd.Flags().String("role", "", "their `role`: admin, approver or viewer")
	out := cmd.Flags().String("out", "", "new `file` for the credentials (default: standard output)")
	return a.command(cmd, func(in invocation) error {
		if _, err := os.Stat(*out); *out != "" && !errors.Is(err, fs.ErrNotExist) {
			return usage("--out %s exists already, or cannot be written", *out).WithHint("name a new file")
		}
		credentials, err := client.ReadCredentials(a.path())
		if err != nil {
			return err
		}
		key, err := pki.NewKey()
		if err != nil {
			return err
		}
		id, idErr := pki.KeyID(key.Public())
		credentials.Key, err = pki.EncodeKey(key)
		content, encodeErr := yaml.Marshal(credentials)
		if err := errors.Join(idErr, err, encodeErr); err != nil {
			return err
		}
		// The key is saved before it counts.
		if *out != "" {
			if err := atomicfile.Write(*out, content); err != nil {
				return err
			}
		}
		added, err := in.client.AddAdministrator(in.ctx, api.Administrator{Name: in.args[0], Role: api.AdminRole(*role), Key: id})
		if code := api.CodeOf(err); code != "" && !code.Temporary() && *out != "" {
			return errors.Join(err, os.Remove(*out))
		} else if err != nil {
			return err
		} else if *out != "" {
			return show(in.printer, added, func(p *page) { p.line("admin/%s created; the credentials are in %s", added.Name, *out) })
		}
		in.note("admin/%s created. This is their private key: hand it over safely.", added.Name)
		return show(in.printer, credentials, func(p *page) { p.lines(string(content)) })
	})
}
