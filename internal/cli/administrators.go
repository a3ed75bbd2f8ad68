package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

func newAdministrators(a *admin) *cobra.Command {
	return group("admin", "Add, list and remove administrators", newAdminAdd(a), newAdminList(a), newAdminRemove(a))
}

func newAdminList(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the administrators",
		Example: `# List the administrators, with their roles, and when they were last used.
muster admin list`,
		Args: cobra.NoArgs,
	}
	return a.command(cmd, func(in invocation) error {
		administrators, err := in.client.Administrators(in.ctx)
		if err != nil {
			return err
		}

		return show(in.printer, api.List[api.Administrator]{Items: administrators}, func(p *page) {
			describeAdministrators(p, administrators)
		})
	})
}

func describeAdministrators(p *page, administrators []api.Administrator) {
	p.row("NAME", "ROLE", "FINGERPRINT", "SERVER", "AGE", "GRANTS", "EXPIRES", "LAST USED", "ADDED BY")
	for _, a := range administrators {
		expires := display.RelativeTime(a.ExpiresAt)
		if a.Expired {
			expires = "expired"
		}
		addedBy := a.AddedBy
		if a.Rule != "" {
			addedBy = "rule " + a.Rule
		}
		p.row(a.Name, string(a.Role), a.Key.Short(), a.Server, display.Age(a.AddedAt),
			commaList(a.Grants.Names()), expires, display.RelativeTime(a.LastUsedAt), addedBy)
	}
}

type adminAddFlags struct {
	role   string
	grants []string
	ttl    duration
	out    string
}

func newAdminAdd(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME --role ROLE",
		Short: "Add an administrator, and print their credentials",
		Long: `The new administrator passes the credentials file with --admin or MUSTER_ADMIN.
The private key is generated on this machine, and the server stores only the
key's ID.

A viewer can read everything except backups and the values of secrets. An
approver can also approve and deny members. An operator can also make tickets,
and invite, revoke and forget members. The role backup can only make backups.
An admin can do everything.

Guide: docs/how-to/manage-administrators.md`,
		Example: `# Add an administrator who can approve machines, and save the credentials.
muster admin add on-call --role approver --out on-call.yaml

# Let a technician manage the machines of one grant for 30 days.
muster admin add alice@example.com --role operator --grant paris --ttl 30d --out alice.yaml`,
		Args: cobra.ExactArgs(1),
	}

	var f adminAddFlags
	flags := cmd.Flags()
	flags.StringVar(&f.role, "role", "", "the administrator's `role`: viewer, approver, operator, backup or admin")
	flags.StringSliceVar(&f.grants, "grant", nil,
		"limit a viewer, an approver or an operator to this `grant` (repeatable; default: every grant)")
	flags.Var(&f.ttl, "ttl", "how long the credentials work (default: until they are removed)")
	flags.StringVar(&f.out, "out", "", "write the credentials to this new `file` (default: standard output)")
	return a.command(cmd, func(in invocation) error { return f.run(in, a) })
}

// request returns the administrator that the flags describe, without a key. An empty --grant or a zero --ttl would mean
// "no limit" to the server, so they are refused.
func (f *adminAddFlags) request(in invocation) (api.Administrator, error) {
	flags := in.cmd.Flags()
	if flags.Changed("ttl") && f.ttl == 0 {
		return api.Administrator{}, usageError("--ttl must be more than zero").
			WithHint("leave it out for credentials that do not expire")
	}
	if flags.Changed("grant") && len(f.grants) == 0 {
		return api.Administrator{}, usageError("--grant is empty").WithHint("is a shell variable unset?")
	}

	role := api.AdminRole(f.role)
	var grants []string
	for _, grant := range f.grants {
		grants = append(grants, objectName(grant))
	}
	if err := scope.Check(role, grants); err != nil {
		return api.Administrator{}, usageError("%v", err)
	}

	name := strings.TrimSpace(in.args[0])
	return api.Administrator{Name: name, Role: role, Grants: api.NewGrantSet(grants...), TTL: api.Duration(f.ttl)}, nil
}

func (f *adminAddFlags) run(in invocation, a *admin) error {
	request, err := f.request(in)
	if err != nil {
		return err
	}
	toFile := f.out != ""
	if toFile {
		if _, err := os.Stat(f.out); !errors.Is(err, fs.ErrNotExist) {
			return usageError("--out %s exists already, or cannot be written", f.out).WithHint("name a new file")
		}
	}

	// The new credentials have the same addresses and pins as the caller's credentials, and a key of their own.
	credentials := a.credentials.refresh(in.ctx, in.client)
	keyPEM, keyID, err := newAdministratorKey()
	if err != nil {
		return err
	}
	credentials.Key = keyPEM
	content, err := credentials.Marshal()
	if err != nil {
		return err
	}

	// The key is saved before the server accepts it, so that the server never trusts a key that was lost.
	if toFile {
		if err := atomicfile.Write(f.out, content); err != nil {
			return err
		}
	}

	request.Key = keyID
	added, err := in.client.AddAdministrator(in.ctx, request)
	if toFile && isPermanent(err) {
		// The file is removed only after a clear refusal. After any other error, the server may have added the key.
		return errors.Join(err, os.Remove(f.out))
	}
	if err != nil {
		return err
	}

	if len(credentials.OtherPins) > 0 {
		reportPins(in.ctx, credentials)
	}
	in.warn(additionWarnings(in, added))

	if toFile {
		return show(in.printer, added, func(p *page) {
			p.line("admin/%s created; the credentials are in %s", added.Name, f.out)
		})
	}
	in.note("admin/%s created. These credentials include a private key, so send them securely.", added.Name)
	return show(in.printer, credentials, func(p *page) { p.lines(string(content)) })
}

// additionWarnings names what may surprise whoever has added an administrator. The administrator exists by now, so a
// request that fails only leaves out its warning.
func additionWarnings(in invocation, added *api.Administrator) []string {
	ctx, cancel := context.WithTimeout(in.ctx, refreshTimeout)
	defer cancel()

	var warnings []string
	for _, grant := range added.Grants.Names() {
		if _, err := in.client.Grant(ctx, grant); api.CodeOf(err) == api.CodeNotFound {
			warnings = append(warnings, "there is no grant "+grant+" yet; check the name with `muster get grants`")
		}
	}

	if self, err := in.client.Self.Get(ctx); err == nil && outlives(added, self) {
		warnings = append(warnings, fmt.Sprintf("the new credentials keep working after yours expire at %s",
			display.Timestamp(self.ExpiresAt)))
	}

	earlier, err := in.client.Offboarding.Remove(ctx, api.OffboardRequest{Name: added.Name, DryRun: true})
	if n := len(earlier.Leftovers) + earlier.Omitted; err == nil && n > 0 {
		warnings = append(warnings, fmt.Sprintf("this name has been used before, and has left %s behind; "+
			"`muster admin remove --cascade` does not tell apart the holders of one name", display.Count(n, "object")))
	}
	return warnings
}

func outlives(a, other *api.Administrator) bool {
	return !other.ExpiresAt.IsZero() && (a.ExpiresAt.IsZero() || a.ExpiresAt.After(other.ExpiresAt))
}

// reportPins makes one request with new credentials, so that a rotation of the root does not wait for their first use.
// If that fails, the rotation names the administrator.
func reportPins(ctx context.Context, credentials client.Credentials) {
	c, err := client.New(credentials)
	if err != nil {
		return
	}
	defer c.Close()

	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	exchangeRoutes(ctx, c)
}

func newAdministratorKey() (keyPEM string, id api.KeyID, err error) {
	key, err := pki.NewKey()
	if err != nil {
		return "", "", err
	}
	id, err = pki.KeyID(key.Public())
	if err != nil {
		return "", "", err
	}
	keyPEM, err = pki.EncodeKey(key)
	return keyPEM, id, err
}
