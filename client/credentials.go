package client

import (
	"encoding/json"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// CredentialsKind is the kind of an admin.yaml.
const CredentialsKind = "AdminCredentials"

const maxCredentialsBytes = 64 << 10

// Credentials is the content of an admin.yaml. It holds a private key.
type Credentials struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Addresses are the server's, each as HOST:PORT.
	Addresses []string `json:"addresses"`
	// Others share its store, and are asked if it does not answer.
	Others []api.Server `json:"others,omitempty"`
	Pin    api.Pin      `json:"pin"`
	// Key is the administrator's, as PEM.
	Key string `json:"key"`
}

// ReadCredentials reads an admin.yaml.
func ReadCredentials(path string) (Credentials, error) {
	content, err := textfile.ReadFile(path, maxCredentialsBytes)
	if err != nil {
		return Credentials{}, err
	}
	document, err := manifest.ParseOne(path, content)
	if err != nil {
		return Credentials{}, err
	}
	// The decoders' own messages could quote the key.
	var c Credentials
	object, err := document.JSON()
	if err != nil || json.Unmarshal(object, &c) != nil || c.APIVersion != api.Version || c.Kind != CredentialsKind {
		return Credentials{}, fmt.Errorf("%s is damaged, or is not a muster server's admin.yaml", path)
	} else if c.Pin == (api.Pin{}) {
		return Credentials{}, fmt.Errorf("%s has no pin: copy the whole file again", path)
	}
	return c, nil
}
