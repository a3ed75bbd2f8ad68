package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/integration/kube"
)

// adminKubeconfigSetting records the kubeconfig with which the server's rights were last set. It is not a flag. It is
// empty for a server that was told to have no cluster, and missing from the units of earlier versions.
const adminKubeconfigSetting = "admin-kubeconfig"

// rightsFlags are the flags that only say which rights the server's account gets.
var rightsFlags = []string{"hub", "hub-role", "k3s"}

// serverInstaller is the command `muster server install`.
type serverInstaller struct {
	flags   serverFlags
	kept    keptSettings
	rights  kube.Rights
	printer *printer
}

func newServerInstall() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install the server as a systemd service",
		Long: `Run this command as root. The service gets the flags that you give.

Here, --kubeconfig is a cluster administrator's kubeconfig. The command uses it
to create a ServiceAccount with the permissions that the server needs. The
server renews that account's token itself, and reads the kubeconfig again only
to replace an expired token. The default is ` + install.AdminKubeconfig + `.

` + keepsSettingsHelp + `

Guide: docs/how-to/protect-a-kubeadm-cluster.md`,
		Example: `# On a kubeadm control-plane machine, install a server with a revocation webhook.
muster server install --advertise muster.example.com:7443 \
  --webhook-listen 127.0.0.1:7444

# Remove one setting of an installed server, and keep the others.
muster server install --unset metrics-listen`,
		Args: cobra.NoArgs,
	}

	i := &serverInstaller{kept: keptSettings{service: install.ServerService}, printer: newPrinter(cmd)}
	i.register(cmd)
	i.kept.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return i.run(cmd) }
	return cmd
}

func (i *serverInstaller) register(cmd *cobra.Command) {
	i.flags.register(cmd)
	cmd.Flags().BoolVar(&i.rights.Hub, "hub", false,
		"make this cluster a hub: let the server give each registered cluster a namespace, and permissions in it")
	cmd.Flags().StringSliceVar(&i.rights.HubRoles, "hub-role", nil,
		"let grants give this `ClusterRole` to registered clusters, in addition to "+api.DefaultClusterRole+"; "+
			"implies --hub (repeatable)")
	cmd.Flags().BoolVar(&i.rights.K3s, "k3s", false,
		"set up for a k3s cluster: let the server create bootstrap tokens, and default --kubeconfig to "+
			""+install.K3sKubeconfig)
}

func (i *serverInstaller) run(cmd *cobra.Command) error {
	f := &i.flags
	if err := i.kept.load(cmd, &f.daemonFlags); err != nil {
		return err
	}
	installed := i.kept.earlier
	restoredFile, err := i.kept.addRestored(cmd, f)
	if err != nil {
		return err
	}
	if err := i.kept.apply(cmd, "kubeconfig", adminKubeconfigSetting); err != nil {
		return err
	}

	var settings flagValues
	var admin *kube.Cluster
	var hadPermanentToken bool
	changes, err := inTransaction(cmd, f.root, func(ctx context.Context, t *install.Transaction) error {
		if err := f.load(cmd); err != nil {
			return err
		}
		server, newSettings, err := i.plan(ctx, cmd)
		if err != nil {
			return err
		}
		settings, admin = newSettings, server.Admin
		hadPermanentToken = i.usesPermanentToken()
		server.RestoredSettings = restoredFile
		return t.InstallServer(ctx, server)
	})
	if err != nil {
		return err
	}
	i.retirePermanentToken(cmd.Context(), admin, hadPermanentToken)
	i.warnOfMovedEndpoints(settings)
	if i.rights.K3s && f.EgressSocket != "" {
		i.printer.note("warning: %s", k3sEgressWarning)
	}
	return showInstallResult(i.printer, f.root, changes, installed.changesTo(settings))
}

// warnOfMovedEndpoints warns if the server no longer listens where an API server may have been told to find it.
func (i *serverInstaller) warnOfMovedEndpoints(settings flagValues) {
	effects := map[string]string{
		"webhook-listen": "no longer enforces revocation, or refuses every node if it was set up to fail closed",
		"egress-socket":  "can no longer reach nodes, admission webhooks or aggregated APIs",
	}
	for _, name := range slices.Sorted(maps.Keys(effects)) {
		earlier := i.kept.earlier.value(name)
		if earlier == "" || earlier == settings.value(name) {
			continue
		}

		fix := "run `muster kube setup --apply` on each control-plane machine"
		if settings.value(name) == "" {
			fix = "set --" + name + " again, or remove it from the API server's configuration"
		}
		i.printer.note("warning: an API server that uses %s %s; %s", earlier, effects[name], fix)
	}
}

// plan returns the server to install, and all of its settings.
func (i *serverInstaller) plan(ctx context.Context, cmd *cobra.Command) (install.Server, flagValues, error) {
	server := install.Server{Config: i.flags.Config}
	access, err := i.chooseClusterAccess(cmd)
	if err != nil {
		return server, nil, err
	}
	if err := i.recoverRights(ctx, cmd, access.admin); err != nil {
		return server, nil, err
	}

	settings := currentSettings(cmd).without("kubeconfig")
	settings["data-dir"] = []string{server.Config.DataDir}
	server.Config.Kubeconfig = cmp.Or(access.adminPath, access.servicePath)
	switch {
	case access.admin != nil:
		settings[adminKubeconfigSetting] = []string{access.adminPath}
	case access.servicePath != "":
		settings[adminKubeconfigSetting] = i.kept.earlier[adminKubeconfigSetting]
		if err := i.checkRightsAreUnchanged(settings); err != nil {
			return server, nil, err
		}
	case access.isRefused:
		settings[adminKubeconfigSetting] = []string{""}
	}

	if access.servicePath == "" {
		i.printer.note("warning: without --kubeconfig, the server will not see the cluster")
	} else {
		settings["kubeconfig"] = []string{access.servicePath}
	}

	server.Admin = access.admin
	server.Rights = i.rights
	server.Rights.Hub = i.rights.Hub || len(i.rights.HubRoles) > 0
	server.Rights.Sign = server.Config.KubeCACert == "" // Without the CA, the server asks the cluster to sign.
	server.Access = accessFor(cmd.Flags(), settings.without("data-dir"), "controlplane-dir", "binary-dir")
	server.Flags = settings.without("data-dir").split(append(rightsFlags, adminKubeconfigSetting)...)
	server.Flags.Service = slices.Insert(server.Flags.Service, 0, "--data-dir="+server.Config.DataDir)
	return server, settings, nil
}

// clusterAccess says how a server and its installation reach the cluster.
type clusterAccess struct {
	// admin is the connection of the administrator's kubeconfig at adminPath, or nil if there is none.
	admin     *kube.Cluster
	adminPath string
	// servicePath is the kubeconfig that the service uses, or "".
	servicePath string
	// isRefused is set if the user has asked for a server without a cluster.
	isRefused bool
}

func (i *serverInstaller) chooseClusterAccess(cmd *cobra.Command) (clusterAccess, error) {
	earlier := i.kept.earlier
	existing := earlier.value("kubeconfig")
	isGiven := cmd.Flags().Changed("kubeconfig")
	given := currentSettings(cmd).value("kubeconfig")
	wasRefused := earlier.has(adminKubeconfigSetting) && earlier.value(adminKubeconfigSetting) == ""

	switch {
	case isGiven && given != "" && given == existing && given == install.ServerKubeconfig(i.flags.DataDir):
		return clusterAccess{servicePath: existing}, nil
	case given != "":
		return i.accessAsAdmin(given)
	case isGiven || i.kept.isUnset("kubeconfig") || wasRefused:
		return clusterAccess{isRefused: true}, nil
	}

	defaultPath := i.flags.root.Path(install.AdminKubeconfig)
	if i.rights.K3s {
		defaultPath = i.flags.root.Path(install.K3sKubeconfig)
	}
	var candidates []string
	// Another user may have created a file at the earlier path, and a kubeconfig can name a command to run.
	if path := earlier.value(adminKubeconfigSetting); path != defaultPath && isOwnFile(path) {
		candidates = append(candidates, path)
	}
	if _, err := os.Stat(defaultPath); err == nil {
		candidates = append(candidates, defaultPath)
	}

	for _, path := range candidates {
		access, err := i.accessAsAdmin(path)
		if existing == "" {
			return access, err
		}
		if err == nil {
			err = i.checkReusable(cmd.Context(), existing, access.admin)
		}
		if err == nil {
			return access, nil
		}
		i.printer.note("warning: %s was not used to update the server's rights: %v", path, err)
	}
	return clusterAccess{servicePath: existing}, nil
}

func (i *serverInstaller) accessAsAdmin(path string) (clusterAccess, error) {
	admin, err := kube.Load(path, i.flags.Log)
	if err != nil {
		return clusterAccess{}, usageError("--kubeconfig: %s: %v", path, err)
	}
	return clusterAccess{admin: admin, adminPath: path, servicePath: install.ServerKubeconfig(i.flags.DataDir)}, nil
}

// checkReusable checks a kubeconfig that this run did not name. It may have expired, or may have been switched to
// another cluster. A server's kubeconfig that is missing or damaged matches any cluster, so that a new run repairs it.
func (i *serverInstaller) checkReusable(ctx context.Context, serverKubeconfig string, admin *kube.Cluster) error {
	if cluster, err := kube.Load(serverKubeconfig, i.flags.Log); err == nil && cluster.URL() != admin.URL() {
		return fmt.Errorf("it is for %s, and the server uses %s; to move the server, pass it as --kubeconfig",
			admin.URL(), cluster.URL())
	}
	_, err := admin.InstalledRights(ctx)
	return err
}

// isOwnFile reports whether a file exists, and belongs to this process's user.
func isOwnFile(path string) bool {
	var info unix.Stat_t
	return unix.Stat(path, &info) == nil && int(info.Uid) == os.Geteuid()
}

// recoverRights is for a unit of an earlier version, which has no record of rightsFlags. It reads them from the rights
// that the server's account has in the cluster, and treats them as earlier settings.
func (i *serverInstaller) recoverRights(ctx context.Context, cmd *cobra.Command, admin *kube.Cluster) error {
	earlier := i.kept.earlier
	if admin == nil || !earlier.has("kubeconfig") || earlier.has(adminKubeconfigSetting) {
		return nil
	}
	rights, err := admin.InstalledRights(ctx)
	if rights == nil {
		return err
	}

	if rights.Hub {
		earlier["hub"] = []string{"true"}
		earlier["hub-role"] = rights.HubRoles
	}
	if rights.K3s {
		earlier["k3s"] = []string{"true"}
	}
	return i.kept.apply(cmd, "kubeconfig", adminKubeconfigSetting)
}

// checkRightsAreUnchanged refuses settings that need other rights, when there is no administrator to grant them.
func (i *serverInstaller) checkRightsAreUnchanged(settings flagValues) error {
	earlier := i.kept.earlier
	var changed []string
	for _, name := range rightsFlags {
		if !slices.Equal(earlier[name], settings[name]) || i.kept.isUnset(name) {
			changed = append(changed, "--"+name)
		}
	}
	if earlier.value("kube-ca-cert") != "" && settings.value("kube-ca-cert") == "" {
		changed = append(changed, "--kube-ca-cert")
	}

	if len(changed) == 0 {
		return nil
	}
	return usageError("the change of %s needs other rights in the cluster", strings.Join(changed, ", ")).
		WithHint("pass an administrator's kubeconfig as --kubeconfig")
}
