package cli

import (
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/storage/datastore"
)

// datastoreFlags registers the flags of a connection to etcd. In the help, purpose follows the words "URL of".
func datastoreFlags(flags *pflag.FlagSet, c *datastore.Config, purpose string) {
	flags.StringSliceVar(&c.URLs, "datastore", nil, "`URL[,URL]` of "+purpose)
	flags.StringVar(&c.CA, "datastore-ca", "", "`file` with the CA of etcd's certificates (default: the system's)")
	flags.StringVar(&c.Cert, "datastore-cert", "", "`file` with a client certificate for etcd")
	flags.StringVar(&c.Key, "datastore-key", "", "`file` with the client certificate's key")
}
