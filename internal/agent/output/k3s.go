package output

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// These are k3s's, and stay when muster is taken off.
const (
	k3sToken    = "/etc/rancher/k3s/muster-token" //nolint:gosec // a path
	k3sDropIn   = "/etc/rancher/k3s/config.yaml.d/50-muster.yaml"
	k3sPassword = "/etc/rancher/node/password" //nolint:gosec // a path
	k3sServerCA = "k3s/server-ca.crt"
)

var errNoToken = errors.New("there is no token for k3s yet")

type k3sConfig struct {
	Server    string `json:"server"`
	TokenFile string `json:"token-file"`
	NodeName  string `json:"node-name"`
}

// k3sFiles returns the files with which a k3s agent joins, or says what it lacks for them.
func k3sFiles(content Content) ([]file, error) {
	path := func(p string) string { return filepath.Join(content.root, p) }
	if content.Node.APIServer == "" || content.Node.ServerCA == "" {
		return nil, errors.New("the muster server does not know k3s's address and CA: give it --kubeconfig")
	}
	token := content.BootstrapToken
	if own, ok := content.Secrets[k3s.TokenKey]; ok {
		saved, _ := textfile.Read(strings.NewReader(string(own)), k3s.TokenKey, len(own))
		if token = strings.TrimSpace(saved); token == "" || token != display.Printable(token) {
			return nil, fmt.Errorf("the secret named %s is not one line of text", k3s.TokenKey)
		}
	}
	if token == "" {
		return nil, errNoToken
	}
	token, err := k3s.Pin(token, content.Node.ServerCA)
	if err != nil {
		return nil, err
	}
	password, err := nodePassword(path(k3sPassword))
	if err != nil {
		return nil, err
	}
	config, err := yaml.Marshal(k3sConfig{Server: content.Node.APIServer, TokenFile: path(k3sToken), NodeName: content.Member})
	return []file{
		{k3sServerCA, content.Node.ServerCA}, {path(k3sPassword), password}, {path(k3sToken), token + "\n"}, {path(k3sDropIn), banner + string(config)},
	}, err
}

// nodePassword returns the one that the machine has, since k3s holds a name to the first that it sees.
func nodePassword(path string) (string, error) {
	kept, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	random := make([]byte, 16)
	rand.Read(random)
	return cmp.Or(string(kept), hex.EncodeToString(random)+"\n"), nil
}
