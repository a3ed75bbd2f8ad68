// Package fleet runs the agent's own loop without a process for it, for thousands at a time.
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

// Config returns that of an agent which keeps everything in memory, and calls synced at each write.
func Config(ticket api.Ticket, name string, synced func()) agent.Config {
	config, kept := plain(&ticket), &memory{synced: synced}
	config.Home, config.Output, config.Hostname = kept, kept, name
	return config
}

// Once returns the configuration of `muster agent --once`. The ticket may be nil, and the name "".
func Once(stateDir string, ticket *api.Ticket, name string) agent.Config {
	config := plain(ticket)
	config.Home, config.Output, config.Name = state.Dir(stateDir), output.Dir(stateDir), name
	config.Once, config.Timeout = true, lab.Patience
	return config
}

func plain(ticket *api.Ticket) agent.Config {
	config := agent.Config{
		Ticket: ticket, Keys: agent.SoftwareKeys{}, Links: new(link.Holder), Connect: agent.Connect,
		Ready: func() {}, Waiting: func(string) {}, Addresses: func() []netip.Addr { return nil },
		Now: time.Now, Log: slog.New(slog.DiscardHandler),
	}
	if ticket != nil {
		config.Sources.Token = ticket.Token
	}
	return config
}

type memory struct {
	content output.Content
	synced  func()
}

func (*memory) Load() (*state.State, error) { return nil, nil }

func (*memory) Save(*state.State) error { return nil }

func (m *memory) Secrets() api.Secrets { return m.content.Secrets }

func (m *memory) Write(content output.Content, _ []state.File) (output.Written, error) {
	m.content = content
	m.synced()
	return output.Written{}, nil
}

func (m *memory) Credential(profile string) string {
	for _, c := range m.content.Credentials {
		if c.Profile.Name == profile {
			return c.PEM
		}
	}
	return ""
}
