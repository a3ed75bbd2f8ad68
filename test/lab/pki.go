package lab

import "sync"

// reusedPairs names the certificates and keys that all clusters from [NewCluster] in one process have in common. The
// lab's control plane does not use them, and they are most of the RSA keys that kubeadm would generate for a cluster.
// Each cluster still has its own CA, and its own key for service account tokens.
var reusedPairs = []string{
	"front-proxy-ca", "front-proxy-client",
	"etcd/ca", "etcd/server", "etcd/peer", "etcd/healthcheck-client", "apiserver-etcd-client",
}

// reusedFiles holds the content of the [reusedPairs] by file name. It is nil until the first cluster has been made.
var reusedFiles struct {
	sync.Mutex
	content map[string]string
}

// createPKI makes the files of a new cluster. kubeadm keeps the files that it finds, and generates the others.
func (c *Cluster) createPKI(t T) {
	t.Helper()
	reusedFiles.Lock()
	content := reusedFiles.content
	reusedFiles.Unlock()

	for file, pem := range content {
		WriteFile(t, c.PKI(file), pem)
	}
	c.IssueCertificates(t)
	if content == nil {
		c.keepReusedFiles(t)
	}
}

func (c *Cluster) keepReusedFiles(t T) {
	t.Helper()
	content := map[string]string{}
	for _, pair := range reusedPairs {
		for _, file := range []string{pair + ".crt", pair + ".key"} {
			content[file] = ReadFile(t, c.PKI(file))
		}
	}

	reusedFiles.Lock()
	defer reusedFiles.Unlock()
	reusedFiles.content = content
}
