package spoke

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// secretOutput implements agent.Output with two Secrets: one for the hub's credentials, and one for the member's
// secrets.
type secretOutput struct {
	credentials *secret
	// secrets is nil if the agent may not use that Secret, and secretsErr then says why. The agent can still run.
	secrets    *secret
	secretsErr error

	write writeFunc
	proxy *hubProxy
	// onPublished is called each time that the credentials are known to be up to date.
	onPublished func()
}

// openSecretOutput reads both Secrets. It refuses credentials that belong to someone else, before a ticket is spent.
func openSecretOutput(ctx context.Context, spoke *Spoke, hub *hubPins, saved *state.State) (*secretOutput, error) {
	credentials, err := readSecret(ctx, spoke, api.HubSecret)
	if err != nil {
		return nil, err
	}
	o := &secretOutput{credentials: credentials}

	// The agent's own certificate proves who owns the Secret, even if the annotation has been lost.
	if !o.hasCertificateOf(saved) {
		if err := checkOwner(credentials, hub); err != nil {
			return nil, err
		}
	}

	secrets, err := readSecret(ctx, spoke, memberSecrets)
	if api.CodeOf(err).Temporary() {
		return nil, err
	}
	if err == nil {
		err = checkOwner(secrets, hub)
	}
	if err != nil {
		o.secretsErr = err
		return o, nil
	}
	o.secrets = secrets
	return o, nil
}

func (o *secretOutput) hasCertificateOf(saved *state.State) bool {
	if saved == nil {
		return false
	}
	digest := output.Digest(o.Credential(""))
	return slices.ContainsFunc(saved.Held, func(held state.Held) bool { return held.Digest == digest })
}

// checkOwner refuses a Secret that has data, unless muster wrote it for this hub.
func checkOwner(s *secret, hub *hubPins) error {
	const hint = "delete it if it is no longer needed, or use another --namespace" + nothingChanged

	owner := s.pin()
	switch {
	case len(s.data()) == 0 || hub.owns(s):
		return nil
	case owner == "":
		return invalid("%s was not written by muster", s).WithHint(hint)
	default:
		return invalid("%s belongs to another hub, with the pin %.80q", s, owner).WithHint(hint)
	}
}

// check calls [secret.check] on both Secrets.
func (o *secretOutput) check(ctx context.Context) error {
	err := o.credentials.check(ctx)
	if o.secrets != nil {
		err = errors.Join(err, o.secrets.check(ctx))
	}
	return err
}

// identity is the pair of names by which the hub knows a cluster.
type identity struct{ cluster, agent string }

// publishedNames returns the names in the published credentials, or the zero value if there are no valid names.
func (o *secretOutput) publishedNames() identity {
	data := o.credentials.data()
	inKeys := identity{cluster: string(data[api.HubClusterKey]), agent: string(data[api.HubAgentKey])}

	var commonName string
	if certs, err := pki.ParseCerts(string(data[api.HubCertKey])); err == nil {
		commonName = certs[0].Subject.CommonName
	}
	return recoverIdentity(commonName, inKeys)
}

// recoverIdentity chooses between the names in a certificate's common name and those in the Secret's keys.
//
// muster's own common name, muster:cluster:CLUSTER:AGENT, comes first, because nobody can edit a certificate. A grant
// may define another common name. That one is assumed to end in :CLUSTER:AGENT only if the keys are missing.
func recoverIdentity(commonName string, inKeys identity) identity {
	parts := strings.Split(commonName, ":")
	isMustersFormat := strings.HasPrefix(commonName, api.ClusterPrefix) && len(parts) == 4
	isOnlySource := inKeys.cluster == "" && len(parts) > 2

	found := inKeys
	if isMustersFormat || isOnlySource {
		found = identity{cluster: parts[len(parts)-2], agent: parts[len(parts)-1]}
	}

	if names.CheckLabel(found.cluster) != nil || names.CheckLabel(found.agent) != nil {
		return identity{}
	}
	return found
}

// Credential implements agent.Output. It ignores the profile, because a cluster has only one.
func (o *secretOutput) Credential(string) string {
	data := o.credentials.data()
	return string(data[api.HubCertKey]) + string(data[api.HubKeyKey])
}

// Secrets implements agent.Output.
func (o *secretOutput) Secrets() api.Secrets {
	if o.secrets == nil {
		return nil
	}
	return api.Secrets(o.secrets.data())
}

// Write implements agent.Output. The paths in the result are the names of Secrets.
func (o *secretOutput) Write(content output.Content, _ []state.File) (output.Written, error) {
	var result output.Written

	if len(content.Credentials) == 1 && content.Complete() {
		changed, err := o.writeCredentials(content)
		if err != nil {
			return result, err
		}
		if changed {
			result.Changed = append(result.Changed, api.HubSecret)
		}
		o.onPublished()
	}

	// A problem with the member's secrets is only a warning, so that it does not stop the renewal of the credentials.
	fitting, tooLarge := fitIntoSecret(o.Secrets(), content.Secrets)
	for _, key := range tooLarge {
		const reason = "it does not fit, because a Secret holds at most 1 MiB; make the cluster's secrets smaller"
		path := memberSecrets + "/" + key
		result.Unwritten = append(result.Unwritten, state.Unwritten{Path: path, Reason: reason, Secret: true})
	}

	changed, err := o.writeSecrets(fitting)
	if err != nil {
		failure := state.Unwritten{Path: memberSecrets, Reason: err.Error(), Secret: true}
		result.Unwritten = append(result.Unwritten, failure)
	}
	if changed {
		result.Changed = append(result.Changed, memberSecrets)
	}
	return result, nil
}

// fitIntoSecret returns as many of the wanted secrets as one Secret can hold, and the keys of the others. A secret that
// does not fit keeps its current value, so a new large secret never displaces one that is in use.
func fitIntoSecret(current, wanted api.Secrets) (fitting api.Secrets, tooLarge []string) {
	fitting = api.Secrets{}
	size := 0
	for key, value := range current {
		if _, isWanted := wanted[key]; isWanted {
			fitting[key] = value
			size += len(value)
		}
	}

	// The secrets that grow least come first. Those that shrink thereby make room for the others.
	growth := func(key string) int { return len(wanted[key]) - len(current[key]) }
	keys := wanted.Keys()
	slices.SortStableFunc(keys, func(a, b string) int { return growth(a) - growth(b) })

	for _, key := range keys {
		if size+growth(key) > core.MaxSecretSize {
			tooLarge = append(tooLarge, key)
			continue
		}
		fitting[key] = wanted[key]
		size += growth(key)
	}
	return fitting, tooLarge
}

func (o *secretOutput) writeSecrets(secrets api.Secrets) (changed bool, err error) {
	if o.secrets != nil {
		return o.write(o.secrets, secretData(secrets))
	}
	if len(secrets) > 0 {
		return false, o.secretsErr
	}
	return false, nil
}

func (o *secretOutput) writeCredentials(content output.Content) (changed bool, err error) {
	config, err := o.hubKubeconfig(content)
	if err != nil {
		return false, err
	}
	encoded, err := config.Encode()
	if err != nil {
		return false, err
	}

	return o.write(o.credentials, secretData{
		api.HubKubeconfigKey: encoded,
		api.HubCertKey:       []byte(config.Cert),
		api.HubKeyKey:        []byte(config.Key),
		api.HubClusterKey:    []byte(content.Member),
		api.HubAgentKey:      []byte(content.Agent),
	})
}

// hubKubeconfig returns the kubeconfig for the hub. If the grant has the service apiserver, it points at this agent,
// which carries the connections over its link.
func (o *secretOutput) hubKubeconfig(content output.Content) (kubeconfig.Config, error) {
	// The key is the last PEM block of the credential.
	credential := content.Credentials[0].PEM
	keyStart := strings.LastIndex(credential, "-----BEGIN ")

	config := kubeconfig.Config{
		Server:     content.Node.APIServer,
		ServerName: content.Node.TLSServerName,
		Namespace:  content.Member,
		Cert:       credential[:keyStart],
		Key:        credential[keyStart:],
	}
	for _, trust := range content.Trust {
		config.CAs += trust.Bundle
	}
	if !slices.Contains(content.Services, api.ServiceAPIServer) {
		return config, nil
	}

	proxyAddress, err := o.proxy.address(o.credentials.data()[api.HubKubeconfigKey])
	if err != nil {
		return kubeconfig.Config{}, err
	}
	if hub, err := url.Parse(config.Server); err == nil && proxyAddress != "" {
		config.Server = "https://" + proxyAddress + hub.EscapedPath()
		config.ServerName = cmp.Or(config.ServerName, hub.Hostname())
		config.ViaAgent = true
	}
	return config, nil
}
