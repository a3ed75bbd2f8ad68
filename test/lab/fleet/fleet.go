// Package fleet configures agents that run inside a test's own process, so that a test can run thousands of them. They
// run the real loop of package agent, and reach the server over the real protocol.
package fleet

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/test/lab"
)

// Config returns the configuration of an agent that writes no files. It calls onWrite each time that it writes its
// output, which it does after every sync.
func Config(ticket api.Ticket, hostname string, onWrite func()) agent.Config {
	config := baseConfig(&ticket)
	config.Store = discardStore{}
	config.Output = &memoryOutput{onWrite: onWrite}
	config.Join.Hostname = hostname
	return config
}

// Once returns the configuration of `muster agent --once`. The ticket may be nil, and the name may be "".
func Once(stateDir string, ticket *api.Ticket, name string) agent.Config {
	config := baseConfig(ticket)
	config.Store = state.Dir(stateDir)
	config.Output = output.Dir(stateDir)
	config.Join.Name = name
	config.Once = true
	config.Timeout = lab.Timeout
	return config
}

func baseConfig(ticket *api.Ticket) agent.Config {
	config := agent.Config{
		Keys:    agent.SoftwareKeys{},
		Join:    agent.JoinConfig{Ticket: ticket},
		Network: agent.NetworkConfig{Connect: agent.Connect, Links: new(link.Set)},
		Machine: agent.MachineConfig{Addresses: func() []netip.Addr { return nil }, Now: time.Now},
		Events:  agent.Events{Ready: func() {}, Waiting: func(string) {}},
		Log:     slog.New(slog.DiscardHandler),
	}
	if ticket != nil {
		config.Join.Sources.Token = ticket.Token
	}
	return config
}

// discardStore is an [agent.StateStore] for an agent that is never restarted.
type discardStore struct{}

func (discardStore) Load() (*state.State, error) { return nil, nil }

func (discardStore) Save(*state.State) error { return nil }

// memoryOutput is an [agent.Output] that only remembers the last content.
type memoryOutput struct {
	content output.Content
	onWrite func()
}

func (m *memoryOutput) Secrets() api.Secrets { return m.content.Secrets }

func (m *memoryOutput) Write(content output.Content, _ []state.File) (output.Written, error) {
	m.content = content
	m.onWrite()
	return output.Written{}, nil
}

func (m *memoryOutput) Credential(profile string) string {
	for _, credential := range m.content.Credentials {
		if credential.Profile.Name == profile {
			return credential.PEM
		}
	}
	return ""
}
