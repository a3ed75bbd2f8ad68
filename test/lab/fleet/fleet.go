// Package fleet runs the agent's own loop without a process or a disk, for thousands at a time.
package fleet

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/link"
)

// Config returns that of an agent which keeps everything in memory, and calls synced at each write.
func Config(ticket api.Ticket, name string, synced func()) agent.Config {
	kept := &memory{synced: synced}
	return agent.Config{
		Home: kept, Output: kept, Keys: agent.SoftwareKeys{}, Links: new(link.Holder),
		Ticket: &ticket, Hostname: name, Sources: evidence.Sources{Token: ticket.Token},
		Ready: func() {}, Waiting: func(string) {}, Connect: agent.Connect,
		Addresses: func() []netip.Addr { return nil }, Now: time.Now, Log: slog.New(slog.DiscardHandler),
	}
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
