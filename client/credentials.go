package client

import (
	"encoding/json"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// CredentialsKind is the value of the field "kind" in an admin.yaml.
const CredentialsKind = "AdminCredentials"

const maxCredentialsBytes = 64 << 10

// Credentials is the content of an admin.yaml. It holds a private key, so keep it secret.
type Credentials struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Addresses are the addresses of the server that wrote the credentials, each as HOST:PORT.
	Addresses []string `json:"addresses"`
	// Others are the servers that share a store with that server. The client uses them if that server does not answer.
	Others []api.Server `json:"others,omitempty"`
	// Pin identifies the root key that the client trusts.
	Pin api.Pin `json:"pin"`
	// Key is the administrator's private key, as PEM.
	Key string `json:"key"`
}

// ReadCredentials reads an admin.yaml. Its errors never quote the key.
func ReadCredentials(path string) (Credentials, error) {
	content, err := textfile.ReadFile(path, maxCredentialsBytes)
	if err != nil {
		return Credentials{}, err
	}
	document, err := manifest.ParseOne(path, content)
	if err != nil {
		return Credentials{}, err
	}

	var c Credentials
	object, err := document.JSON()
	if err == nil {
		err = json.Unmarshal(object, &c)
	}
	if err != nil || c.APIVersion != api.Version || c.Kind != CredentialsKind {
		// The decoder's own error is left out, because it could quote the key.
		return Credentials{}, fmt.Errorf("%s is damaged, or is not a muster server's admin.yaml", path)
	}
	if c.Pin == (api.Pin{}) {
		return Credentials{}, fmt.Errorf("%s has no pin: copy the whole file again", path)
	}
	return c, nil
}
