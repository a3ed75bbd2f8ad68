package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/internal/server/datadir"
)

// Earlier versions of `muster server install` gave all servers one ServiceAccount token that never expires. This file
// deletes the Secret of that token, once the last server has stopped using it.

// usesPermanentToken reports whether the installed server's kubeconfig has that token.
func (i *serverInstaller) usesPermanentToken() bool {
	own, err := kube.Load(install.ServerKubeconfig(i.flags.DataDir), i.flags.Log)
	return err == nil && own.Credential() == api.CredentialPermanentToken
}

// retirePermanentToken runs after the installation has succeeded, because a rollback would need the token. A failure is
// therefore only a warning. hadToken is whether the server used the token until this installation.
func (i *serverInstaller) retirePermanentToken(ctx context.Context, admin *kube.Cluster, hadToken bool) {
	if admin == nil {
		if hadToken {
			i.printer.note("warning: the server keeps its token that never expires; " +
				"to replace the token, pass an administrator's kubeconfig as --kubeconfig")
		}
		return
	}

	exists, err := admin.HasPermanentToken(ctx)
	if err == nil && !exists {
		return
	}
	if err == nil {
		err = i.checkPermanentTokenUnused(ctx, hadToken)
	}
	if err == nil {
		err = admin.DeletePermanentToken(ctx)
	}

	if err != nil {
		i.printer.note("warning: the ServiceAccount token that never expires was not deleted: %v. "+
			"Once no server uses that token, run `kubectl -n kube-system delete secret muster-server`.", err)
		return
	}
	i.printer.note("Deleted Secret kube-system/muster-server, whose token never expired. " +
		"The server now renews a short-lived token.")
}

// checkPermanentTokenUnused returns an error unless it is known that no other server needs the token.
func (i *serverInstaller) checkPermanentTokenUnused(ctx context.Context, hadToken bool) error {
	if len(i.flags.Datastore.URLs) == 0 {
		if !hadToken {
			return errors.New("this server did not use it, so it may belong to another server")
		}
		return nil
	}

	ownID, err := datadir.ServerID(i.flags.DataDir)
	if err != nil {
		return err
	}
	servers, err := i.listServers(ctx)
	if err != nil {
		return fmt.Errorf("the other servers cannot be listed: %w", err)
	}

	var users []string
	for _, other := range servers {
		mayUseToken := other.ClusterCredential == "" || other.ClusterCredential == api.CredentialPermanentToken
		if other.ID != ownID && mayUseToken {
			users = append(users, other.ID)
		}
	}
	if users != nil {
		return fmt.Errorf("these servers may still use it, so run `muster server install` there too: %s",
			commaList(users))
	}
	return nil
}

func (i *serverInstaller) listServers(ctx context.Context) ([]api.ServerStatus, error) {
	c, err := client.Open(filepath.Join(i.flags.DataDir, server.AdminFile))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Servers.List(ctx)
}
