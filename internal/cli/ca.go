package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

func newCA(a *admin) *cobra.Command {
	return group("ca", "Work with the server's certificate authorities", newCAExport(a), newCACreate(a), newCARotate(a))
}

func newCAExport(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export KEYSET",
		Short: "Print a keyset's trust bundle, as PEM",
		Args:  cobra.ExactArgs(1),
	}
	return a.command(cmd, func(in invocation) error {
		keyset, err := in.client.Keyset(in.ctx, objectName(in.args[0]))
		if err != nil {
			return err
		}
		return show(in.printer, keyset, func(p *page) { p.lines(keyset.Bundle) })
	})
}

// caFiles are the flags that name the files of an existing CA.
type caFiles struct {
	cert string
	key  string
}

func (f *caFiles) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.cert, "cert", "", "`file` with the CA's certificate (default: a CA is generated)")
	cmd.Flags().StringVar(&f.key, "key", "", "`file` with the CA's key")
}

// request returns a request that gives the CA to a keyset. It parses the files and encodes them again, instead of
// sending them as they are. So a private key that is in the certificate's file stays on this machine.
func (f *caFiles) request(keyset string) (api.KeysetRequest, error) {
	request := api.KeysetRequest{Name: objectName(keyset)}
	if f.cert != "" {
		certs, err := pki.ReadCerts(f.cert)
		if err != nil {
			return request, usageError("--cert: %v", err)
		}
		request.Cert = pki.EncodeCerts(certs...)
	}
	if f.key == "" {
		return request, nil
	}

	key, err := pki.ReadKey(f.key)
	if err != nil {
		return request, usageError("--key: %v", err)
	}
	request.Key, err = pki.EncodeKey(key)
	return request, err
}

func newCACreate(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create KEYSET",
		Short: "Add a keyset, for the profiles that grants define",
		Args:  cobra.ExactArgs(1),
	}
	var files caFiles
	files.register(cmd)

	return a.command(cmd, func(in invocation) error {
		request, err := files.request(in.args[0])
		if err != nil {
			return err
		}
		keyset, err := in.client.CreateKeyset(in.ctx, request)
		if err != nil {
			return err
		}

		return show(in.printer, keyset, func(p *page) {
			p.line("keyset/%s created, with keypair %s", keyset.Name, keyset.Keypairs[0].ID)
		})
	})
}

func newCARotate(a *admin) *cobra.Command {
	return group("rotate", "Replace a keyset's CA in three steps: stage, promote, retire",
		newCARotateStep(a, api.RotateStage, "Add a new keypair to the bundle that members trust"),
		newCARotateStep(a, api.RotatePromote, "Sign with the staged keypair, once everyone trusts it"),
		newCARotateStep(a, api.RotateRetire, "Remove the old keypair, once nothing depends on it"),
		newCARotateStep(a, api.RotateAbort, "Cancel the rotation, and remove the staged keypair"),
	)
}

type caRotateFlags struct {
	files         caFiles
	ignoreOffline duration
	force         bool
	dryRun        bool
}

func newCARotateStep(a *admin, step api.RotateStep, short string) *cobra.Command {
	cmd := &cobra.Command{Use: fmt.Sprintf("%s KEYSET", step), Short: short, Args: cobra.ExactArgs(1)}

	var f caRotateFlags
	f.files.register(cmd)
	flags := cmd.Flags()
	flags.Var(&f.ignoreOffline, "ignore-offline", "skip the members that have been offline for this long")
	flags.BoolVar(&f.force, "force", false, "skip every check, even if the step then breaks members")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the plan, and change nothing")
	if step != api.RotateStage {
		hideFlagsExcept(cmd, "ignore-offline", "force", "dry-run")
	}
	return a.command(cmd, func(in invocation) error { return f.run(in, step) })
}

func (f *caRotateFlags) run(in invocation, step api.RotateStep) error {
	keyset, err := f.files.request(in.args[0])
	if err != nil {
		return err
	}
	request := api.RotateRequest{KeysetRequest: keyset, Step: step, Force: f.force, DryRun: f.dryRun}
	if in.cmd.Flags().Changed("ignore-offline") {
		// "--ignore-offline 0s" skips every member that is not connected. In the request, zero means "skip no member",
		// so the shortest duration is sent in its place.
		request.IgnoreOffline = max(api.Duration(f.ignoreOffline), 1)
	}

	response, err := in.client.Rotate(in.ctx, request)
	if err != nil {
		return err
	}

	err = show(in.printer, response, func(p *page) {
		for _, line := range response.Plan {
			p.line("%s%s", line, dryRunSuffix(f.dryRun))
		}
	})
	in.warn(response.Warnings)
	if !f.dryRun {
		in.note("next: %s", response.Next)
	}
	return err
}
