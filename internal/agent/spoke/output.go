package spoke

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// published implements [agent.Output].
type published struct {
	*run
	credentials *secret
	// secrets is nil if the agent may not have it, and noSecrets then says why.
	secrets   *secret
	noSecrets error
	// written is told when the credentials have changed.
	written chan struct{}
}

// openOutput refuses a Secret that is another's, before any ticket is spent.
func (r *run) openOutput(ctx context.Context, saved *state.State) (_ *published, err error) {
	p := &published{run: r, written: make(chan struct{}, 1)}
	if p.credentials, err = r.readSecret(ctx, api.HubSecret); err != nil {
		return nil, err
	}
	isHeld := saved != nil && slices.ContainsFunc(saved.Held, func(h state.Held) bool { return h.Digest == output.Digest(p.Credential("")) })
	if err := r.checkOwn(p.credentials); err != nil && !isHeld {
		return nil, err
	}
	secrets, err := r.readSecret(ctx, secretsSecret)
	if api.CodeOf(err).Temporary() {
		return nil, err
	} else if err == nil {
		err = r.checkOwn(secrets)
	}
	if p.noSecrets = err; err == nil {
		p.secrets = secrets
	}
	return p, nil
}

func (r *run) checkOwn(s *secret) error {
	const hint = "delete it if it is of no more use, or use another --namespace; nothing was changed"
	switch content, pin := s.content(); {
	case len(content) == 0 || pin == r.pin.String():
		return nil
	case pin == "":
		return invalid("%s was not written by muster", s).WithHint(hint)
	default:
		return invalid("%s belongs to another hub, with the pin %.80q", s, pin).WithHint(hint)
	}
}

// names returns the cluster's and the agent's, as they were published. The
// certificate comes first, since it cannot have been edited.
func (p *published) names() (cluster, agent string) {
	content, _ := p.credentials.content()
	cluster, agent = string(content[api.HubClusterKey]), string(content[api.HubAgentKey])
	if certs, err := pki.ParseCerts(string(content[api.HubCertKey])); err == nil {
		user := certs[0].Subject.CommonName
		if parts := strings.Split(user, ":"); strings.HasPrefix(user, api.ClusterPrefix) && len(parts) == 4 || cluster == "" && len(parts) > 2 {
			cluster, agent = parts[len(parts)-2], parts[len(parts)-1]
		}
	}
	if names.CheckLabel(cluster) != nil || names.CheckLabel(agent) != nil {
		return "", ""
	}
	return cluster, agent
}

// Credential implements [agent.Output]. A cluster has one profile.
func (p *published) Credential(string) string {
	content, _ := p.credentials.content()
	return string(content[api.HubCertKey]) + string(content[api.HubKeyKey])
}

// Secrets implements [agent.Output].
func (p *published) Secrets() api.Secrets {
	if p.secrets == nil {
		return nil
	}
	content, _ := p.secrets.content()
	return api.Secrets(content)
}

// Write implements [agent.Output].
func (p *published) Write(content output.Content, _ []state.File) (w output.Written, err error) {
	if len(content.Credentials) == 1 && content.Complete() {
		credentials, err := p.render(content)
		if err != nil {
			return w, err
		}
		if changed, err := p.write(p.credentials, credentials); err != nil {
			return w, err
		} else if changed {
			w.Changed = append(w.Changed, api.HubSecret)
		}
		select {
		case p.written <- struct{}{}:
		default:
		}
	}
	// Trouble with the secrets must not keep the credentials from being renewed.
	if p.secrets == nil && len(content.Secrets) > 0 {
		w.Stale = p.noSecrets
	} else if p.secrets != nil {
		var changed bool
		if changed, w.Stale = p.write(p.secrets, data(content.Secrets)); changed {
			w.Changed = append(w.Changed, secretsSecret)
		}
	}
	return w, nil
}

func (p *published) render(content output.Content) (data, error) {
	credential := content.Credentials[0].PEM
	split := strings.LastIndex(credential, "-----BEGIN ")
	config := kubeconfig.Config{Server: content.Node.APIServer, Namespace: content.Member, Cert: credential[:split], Key: credential[split:]}
	for _, trust := range content.Trust {
		config.CAs += trust.Bundle
	}
	if slices.Contains(content.Services, api.ServiceAPIServer) {
		way, err := p.wayOverLink()
		if err != nil {
			return nil, err
		}
		if hub, err := url.Parse(config.Server); way != "" && err == nil {
			config.Server, config.ServerName = "https://"+way, hub.Hostname()
		}
	}
	encoded, err := config.Encode()
	return data{
		api.HubKubeconfigKey: encoded, api.HubCertKey: []byte(config.Cert), api.HubKeyKey: []byte(config.Key),
		api.HubClusterKey: []byte(content.Member), api.HubAgentKey: []byte(content.Agent),
	}, err
}

// wayOverLink returns the HOST:PORT at which this agent stands in for the hub's
// API server, or "" if it cannot. Unless --forward says where, that is its own
// address in the cluster, with the port that it last published if that is free.
func (p *published) wayOverLink() (string, error) {
	if p.way != "" {
		return p.way, nil
	}
	i := slices.IndexFunc(p.Forwards, func(s api.Service) bool { return s.Name == api.ServiceAPIServer })
	if i < 0 && p.tunnel == nil {
		return "", nil
	}
	own, err := p.ownIP()
	if err != nil {
		return "", err
	}
	if i >= 0 {
		host, port, _ := net.SplitHostPort(p.Forwards[i].Address)
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = own
		}
		p.way = net.JoinHostPort(host, port)
		return p.way, nil
	}
	content, _ := p.credentials.content()
	ports := []string{"0"}
	if last, err := kubeconfig.Parse(content[api.HubKubeconfigKey]); err == nil && last.ServerName != "" {
		_, port, _ := net.SplitHostPort(kubeconfig.Address(last.Host))
		ports = []string{port, "0"}
	}
	for _, port := range ports {
		var address net.Addr
		if address, err = p.tunnel.Forward(api.Service{Name: api.ServiceAPIServer, Address: net.JoinHostPort(own, port)}); err == nil {
			p.way = address.String()
			break
		}
	}
	return p.way, err
}

// ownIP returns the address from which the agent reaches its cluster: in a pod, the pod's.
func (s *Spoke) ownIP() (string, error) {
	conn, err := net.DialTimeout("udp", s.Address(), callTimeout) // this sends nothing
	if err != nil {
		return "", fmt.Errorf("cannot find the agent's own address: %w", err)
	}
	defer conn.Close()
	host, _, err := net.SplitHostPort(conn.LocalAddr().String())
	return host, err
}
