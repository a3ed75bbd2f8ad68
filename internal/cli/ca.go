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
	cmd := &cobra.Command{Use: "export KEYSET", Short: "Print a keyset's trust bundle, as PEM", Args: cobra.ExactArgs(1)}
	return a.command(cmd, func(in invocation) error {
		k, err := in.client.Keyset(in.ctx, objectName(in.args[0]))
		if err != nil {
			return err
		}
		return show(in.printer, k, func(p *page) { p.lines(k.Bundle) })
	})
}

// caFiles are the flags that give a CA.
type caFiles struct{ cert, key string }

func (f *caFiles) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.cert, "cert", "", "`file` with the CA's certificate (default: a CA is generated)")
	cmd.Flags().StringVar(&f.key, "key", "", "`file` with the CA's key")
}

// read sends nothing but what it has parsed, so that a key in the
// certificate's file stays on this machine.
func (f *caFiles) read(keyset string) (request api.KeysetRequest, err error) {
	request.Name = objectName(keyset)
	if f.cert != "" {
		certs, err := pki.ReadCerts(f.cert)
		if err != nil {
			return request, usage("--cert: %v", err)
		}
		request.Cert = pki.EncodeCerts(certs...)
	}
	if f.key != "" {
		key, err := pki.ReadKey(f.key)
		if err != nil {
			return request, usage("--key: %v", err)
		}
		request.Key, err = pki.EncodeKey(key)
		return request, err
	}
	return request, nil
}

func newCACreate(a *admin) *cobra.Command {
	var files caFiles
	cmd := &cobra.Command{Use: "create KEYSET", Short: "Add a keyset, for the profiles that grants define", Args: cobra.ExactArgs(1)}
	files.register(cmd)
	return a.command(cmd, func(in invocation) error {
		request, err := files.read(in.args[0])
		if err != nil {
			return err
		}
		k, err := in.client.CreateKeyset(in.ctx, request)
		if err != nil {
			return err
		}
		return show(in.printer, k, func(p *page) { p.line("keyset/%s created, with keypair %s", k.Name, k.Keypairs[0].ID) })
	})
}

func newCARotate(a *admin) *cobra.Command {
	return group("rotate", "Replace a keyset's CA: stage, promote, retire",
		rotateStep(a, api.RotateStage, "Add a new keypair to the bundle that members trust"),
		rotateStep(a, api.RotatePromote, "Sign with the staged keypair, once everyone trusts it"),
		rotateStep(a, api.RotateRetire, "Drop the old keypair, once nothing depends on it"),
		rotateStep(a, api.RotateAbort, "Drop the staged keypair"))
}

func rotateStep(a *admin, step api.RotateStep, short string) *cobra.Command {
	var files caFiles
	var ignoreOffline duration
	request := api.RotateRequest{Step: step}
	cmd := &cobra.Command{Use: fmt.Sprintf("%s KEYSET", step), Short: short, Args: cobra.ExactArgs(1)}
	files.register(cmd)
	flags := cmd.Flags()
	flags.Var(&ignoreOffline, "ignore-offline", "disregard the members that have been away for this long")
	flags.BoolVar(&request.Force, "force", false, "take the step whatever it breaks")
	flags.BoolVar(&request.DryRun, "dry-run", false, "show the plan, and change nothing")
	if step != api.RotateStage {
		hideFlagsBut(cmd, "ignore-offline", "force", "dry-run")
	}
	return a.command(cmd, func(in invocation) (err error) {
		if request.KeysetRequest, err = files.read(in.args[0]); err != nil {
			return err
		}
		if request.IgnoreOffline = api.Duration(ignoreOffline); flags.Changed("ignore-offline") {
			request.IgnoreOffline = max(request.IgnoreOffline, 1) // 0s means all that are not connected
		}
		response, err := in.client.Rotate(in.ctx, request)
		if err != nil {
			return err
		}
		err = show(in.printer, response, func(p *page) {
			for _, line := range response.Plan {
				p.line("%s%s", line, dryRunMark(request.DryRun))
			}
		})
		if in.warn(response.Warnings); !request.DryRun {
			in.note("next: %s", response.Next)
		}
		return err
	})
}
