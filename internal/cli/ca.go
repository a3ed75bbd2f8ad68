package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

func newCA(a *admin) *cobra.Command {
	return group("ca", "Export, create and rotate certificate authorities",
		newCAExport(a), newCACreate(a), newCARotate(a))
}

func newCAExport(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export KEYSET",
		Short: "Print the CA certificates of a keyset, as PEM",
		Example: `# Save the cluster's trust bundle: every CA certificate that members trust.
muster ca export kubernetes > trust.crt`,
		Args: cobra.ExactArgs(1),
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
	cmd.Flags().StringVar(&f.cert, "cert", "", "read the CA's certificate from this `file` (default: generate a CA)")
	cmd.Flags().StringVar(&f.key, "key", "",
		"read the CA's private key from this `file`, or have the server use the key at a vault: or pkcs11: URI")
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
	if outsidekey.IsURI(f.key) {
		// A URI with a PIN in it must not leave this machine.
		request.Key = f.key
		return request, outsidekey.CheckURI(f.key)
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
		Short: "Create a keyset: a CA for certificates that a grant defines",
		Example: `# Generate a new CA, named mesh.
muster ca create mesh

# Use a CA that you already have.
muster ca create mesh --cert ca.crt --key ca.key

# Use a CA whose key stays in Vault's transit engine.
muster ca create mesh --cert ca.crt --key vault:transit/muster-mesh`,
		Args: cobra.ExactArgs(1),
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
	stage := &cobra.Command{
		Short: "Step 1: add a new CA to the trust bundle",
		Long: `Members start to trust the new keypair. The old keypair keeps signing. Nodes
that were set up with "muster agent install" restart their kubelets, a few at a
time.

Guide: docs/how-to/rotate-a-ca.md
For the keyset root: docs/how-to/rotate-the-root.md`,
		Example: `# Stage a new CA for the cluster.
muster ca rotate stage kubernetes --cert new-ca.crt --key new-ca.key

# Stage a new root, which gives the server a new pin.
muster ca rotate stage root`,
	}
	promote := &cobra.Command{
		Short: "Step 2: sign with the new CA",
		Long: `Members renew their certificates with the staged keypair. The server refuses
this step until every active member has confirmed the new trust bundle. A server
that has --kubeconfig also checks that the API server accepts a test
certificate.

Guide: docs/how-to/rotate-a-ca.md
For the keyset root: docs/how-to/rotate-the-root.md`,
		Example: `# Sign with the new CA, and skip members that have been offline for a week.
muster ca rotate promote kubernetes --ignore-offline 7d`,
	}
	retire := &cobra.Command{
		Short: "Step 3: remove the old CA from the trust bundle",
		Long: `You cannot undo this step. The server refuses it while a member or the API
server still uses a certificate from the old keypair. muster cannot check nodes
that are not members, or the kubeconfigs of users.

Guide: docs/how-to/rotate-a-ca.md
For the keyset root: docs/how-to/rotate-the-root.md`,
		Example: `# Remove the old CA.
muster ca rotate retire kubernetes`,
	}
	abort := &cobra.Command{
		Short: "Cancel a rotation, and remove the staged CA",
		Long: `The server refuses this step while a member or the API server uses a certificate
from the staged keypair.

Guide: docs/how-to/rotate-a-ca.md
For the keyset root: docs/how-to/rotate-the-root.md`,
		Example: `# Show what cancelling the rotation would do.
muster ca rotate abort kubernetes --dry-run`,
	}

	return group("rotate", "Replace a keyset's CA in three steps: stage, promote, retire",
		caRotateCommand(a, stage, api.RotateStage),
		caRotateCommand(a, promote, api.RotatePromote),
		caRotateCommand(a, retire, api.RotateRetire),
		caRotateCommand(a, abort, api.RotateAbort),
		newCARotateStatus(a),
	)
}

type caRotateFlags struct {
	files         caFiles
	ignoreOffline duration
	force         bool
	dryRun        bool
}

// caRotateCommand adds what the steps of a rotation share to cmd.
func caRotateCommand(a *admin, cmd *cobra.Command, step api.RotateStep) *cobra.Command {
	cmd.Use = fmt.Sprintf("%s KEYSET", step)
	cmd.Args = cobra.ExactArgs(1)

	var f caRotateFlags
	f.files.register(cmd)
	flags := cmd.Flags()
	flags.Var(&f.ignoreOffline, "ignore-offline",
		"do not wait for members that have been offline for at least this long, such as 7d")
	flags.BoolVar(&f.force, "force", false, "skip every safety check, even if members then stop working")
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
