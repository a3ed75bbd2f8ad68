package lab

import (
	"net"
	"path/filepath"
	"slices"
	"strings"
)

// NewClusterIn is [NewCluster] for a directory whose pki has the CAs already.
func NewClusterIn(t T, dir string) *Cluster {
	t.Helper()
	c := &Cluster{Dir: dir, host: "127.0.0.1", port: FreePort(t)}
	c.URL, c.Kubeconfig = "https://"+net.JoinHostPort(c.host, c.port), filepath.Join(dir, "super-admin.conf")
	c.CACert, c.CAKey, c.Trust = c.PKI("ca.crt"), c.PKI("ca.key"), c.PKI("ca.crt")
	c.IssueCertificates(t)
	return c
}

// StartAPIServerBeside starts a second API server on a running one's etcd. It
// has the same flags, and its own files and port.
func (c *Cluster) StartAPIServerBeside(t T, first *Cluster) {
	t.Helper()
	args := slices.Clone(first.apiServer.command.Args)
	for i, arg := range args {
		args[i] = strings.Replace(arg, first.Dir, c.Dir, 1)
	}
	c.apiServer = Cmd(args...).With("--secure-port", c.port).Start(t)
	c.apiServer.Await(t, "the API server", func() error { return c.checkPaths("/readyz") })
}
