package kubeconfig

import (
	"encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// renewalExtension is the name of a [Renewal] among the extensions of a kubeconfig's user.
const renewalExtension = "muster/renewal"

// Renewal marks a kubeconfig whose token the muster server replaces. muster changes no kubeconfig without this mark.
type Renewal struct {
	// RecoveryKubeconfig is the path of another kubeconfig, with which the server may ask for a token after its own
	// has expired. It is optional.
	RecoveryKubeconfig string `json:"recoveryKubeconfig,omitempty"`
}

func (r *Renewal) extensions() (map[string]runtime.Object, error) {
	encoded, err := json.Marshal(r)
	return map[string]runtime.Object{renewalExtension: &runtime.Unknown{Raw: encoded}}, err
}

// renewalOf returns nil for a user without the mark. The user may be nil.
func renewalOf(user *clientcmdapi.AuthInfo) *Renewal {
	if user == nil {
		return nil
	}
	renewal := new(Renewal)
	extension, isRaw := user.Extensions[renewalExtension].(*runtime.Unknown)
	if !isRaw || json.Unmarshal(extension.Raw, renewal) != nil {
		return nil
	}
	return renewal
}

// ReplaceToken changes the token in a kubeconfig that has a [Renewal], and keeps the file's other settings.
func ReplaceToken(path, token string) error {
	file, err := ReadFile(path)
	if err != nil {
		return err
	}
	context := file.Contexts[file.CurrentContext]
	if context == nil || renewalOf(file.AuthInfos[context.AuthInfo]) == nil {
		return errors.New("the file now has other credentials")
	}

	file.AuthInfos[context.AuthInfo].Token = token
	content, err := clientcmd.Write(*file)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, content)
}
