package agent

import (
	"context"
	"crypto"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/kubelet"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// Config is everything that an agent needs in order to run.
type Config struct {
	Store  StateStore
	Keys   Keys
	Output Output

	Join    JoinConfig
	Network NetworkConfig
	Machine MachineConfig
	Hooks   Hooks
	Events  Events

	// Once makes the agent exit after its first successful pass. Without Once, the agent runs as a service.
	Once bool
	// Timeout limits the wait for the first success. Zero means no limit, so that a machine that boots before its
	// network or its server still joins.
	Timeout time.Duration

	Log *slog.Logger
}

// JoinConfig says which grant the agent asks to join, under which name, and with which evidence.
type JoinConfig struct {
	// Ticket may be nil if the agent has saved state.
	Ticket *api.Ticket
	// Name is the member name that the user asked for, if any.
	Name string
	// Hostname is the name to ask for if neither Name nor the ticket gives one.
	Hostname string
	// AgentName is the name that a cluster's agent asks for itself. It is empty on a machine.
	AgentName string
	// Sources say where to find evidence. The agent also uses them to log in to Vault.
	Sources evidence.Sources
}

// NetworkConfig says how the agent reaches the servers, and what its links carry.
type NetworkConfig struct {
	// Servers, if set, are the addresses to use in place of those in the ticket or in the saved state.
	Servers []string
	// Connect returns a client that trusts the pin and authenticates with the key. Outside tests, it is [Connect].
	Connect func(addresses []string, pin api.Pin, key crypto.Signer) (Server, error)
	// Links holds each of the agent's links for as long as the link is up.
	Links *link.Set
	// NoHolePunching keeps a link that goes through a relay on that relay.
	NoHolePunching bool
	// Tunnel is nil for an agent that carries no services.
	Tunnel Tunnel
	// Listeners open the agent's optional local ports. Each is called in every pass, and does nothing once it has
	// succeeded. A failure is reported, and does not keep the agent from being ready.
	Listeners []func() error
}

// MachineConfig describes the machine or the cluster that the agent runs on.
type MachineConfig struct {
	// ID identifies the machine. It is zero for a machine without a machine ID, and for a cluster.
	ID state.Machine
	// IgnoreID makes the agent accept a state that was saved on a machine with another ID.
	IgnoreID bool
	// Addresses returns the IP addresses to report to the server.
	Addresses func() []netip.Addr
	// Now reads the machine's clock, which may be wrong.
	Now func() time.Time
	// KubernetesVersion returns the version of a cluster. It is nil on a machine.
	KubernetesVersion func() string
	// ControlPlaneDir is where a member with role controlplane puts the control-plane bundle.
	ControlPlaneDir string
	// Kubelet is nil for a cluster.
	Kubelet Kubelet
}

// Kubelet looks at the machine's kubelet. [kubelet.Local] implements it.
type Kubelet interface {
	// Status runs all checks, to compare the kubelet before and after a change.
	Status(context.Context) kubelet.Status
	// Problem returns the reason why the kubelet is unhealthy, or nil.
	Problem(context.Context) error
	// LastError returns the message with which the kubelet last exited since the given time, or "".
	LastError(ctx context.Context, since time.Time) string
	// ReloadsServingCertificate reports whether the kubelet serves a renewed certificate without a restart.
	ReloadsServingCertificate(context.Context) bool
	// Registration returns what the machine's own settings tell the kubelet to put on a new Node.
	Registration() api.Registration
}

// Hooks make the member's programs use the files that have changed. Each hook is optional. A hook that fails is called
// again until it succeeds, even across restarts of the agent.
type Hooks struct {
	// OnChange is called with the paths of the files that have changed.
	OnChange func(ctx context.Context, changed []string) error
	// Restart restarts the kubelet after a change to a file that the kubelet reads only at startup. The agent first
	// asks the server for permission, so that only a few nodes restart at the same time. With this hook, the
	// agent takes part in rollouts: it changes kubelet.yaml only in its turn, and rolls back a change that fails.
	Restart func(context.Context, api.Output) error
}

// Events report the agent's progress to systemd, to `muster agent status` and to the metrics. Ready and Waiting are
// required, and the others are optional.
type Events struct {
	// Ready is called once, when the member's programs can start to use the output.
	Ready func()
	// Waiting is called with what the agent is waiting for, and with "" when the wait is over.
	Waiting func(reason string)
	// Linked is called from time to time with the status of a link, and with nil when the last link has closed. The
	// calls come from other goroutines, one at a time.
	Linked func(*api.Link)
	// Saved is called with the state when the agent starts, and each time that the state is saved.
	Saved func(state.State)
	// Stopped is called when the run ends. From then on, the state that Saved last received may be out of date.
	Stopped func()
}

// StateStore saves the agent's state. The agent is its only user.
type StateStore interface {
	// Load returns the saved state, or nil if nothing was ever saved.
	Load() (*state.State, error)
	// Save returns once the state is durable.
	Save(*state.State) error
}

// Keys creates and opens member keys. The state refers to a key by a handle, whose format is up to the implementation.
type Keys interface {
	// Generate creates a key, and returns its handle.
	Generate() (handle string, err error)
	// Open returns the key that a handle refers to.
	Open(handle string) (crypto.Signer, error)
	// Suits reports whether the key is kept where Generate would keep a new key, such as in a TPM.
	Suits(handle string) bool
}

// Output is where the member's programs find its certificates and secrets.
type Output interface {
	// Credential returns the PEM certificate and key that the output holds for a profile, or "".
	Credential(profile string) string
	// Secrets returns the secrets that the output holds.
	Secrets() api.Secrets
	// Write makes the output hold the content. The previous files are those that the last call returned.
	Write(content output.Content, previous []state.File) (output.Written, error)
}

// Server is a client of the muster server, for one member key.
type Server interface {
	// Join asks for admission. The response may be a challenge to answer in another call.
	Join(context.Context, api.JoinRequest) (*api.JoinResponse, error)
	// Sync asks for the member's plan, certificates and secrets.
	Sync(context.Context, api.SyncRequest) (*api.SyncResponse, error)
	// Offer proposes a new key for a member that is locked.
	Offer(context.Context, api.OfferRequest) error
	// NewKey asks the server to make this client's key the member key.
	NewKey(context.Context, api.NewKeyRequest) (*api.NewKeyResponse, error)
	// Turn asks for permission to restart the kubelet, or reports that the restart is done.
	Turn(context.Context, api.TurnRequest) error
	// ReportHealth says what is wrong on the machine, and how far the machine is in a rollout.
	ReportHealth(context.Context, api.Health) error
	// Bundle returns the files that control-plane machines share.
	Bundle(context.Context, api.SyncProof) (*api.Bundle, error)
	// Link opens a link to one of several servers, or to the only server if given the zero value. The context limits
	// only the opening of the link.
	Link(context.Context, api.Server, api.SyncProof) (*ServerLink, error)
	// AskPins asks the server for its pins.
	AskPins(context.Context) (*api.PinsResponse, error)
	// SetPins replaces the pins that the client trusts, and closes its connections and links under any other pin.
	SetPins(api.Pins)
	// Learn adds servers to try when the configured addresses do not answer.
	Learn([]api.Server)
	// Avoid makes the client try these addresses last, until undo is called.
	Avoid(addresses []string) (undo func())
	// Reached returns the address at which the server last answered, or "".
	Reached() string
	// Close closes idle connections. The client remains usable.
	Close()
}

// ServerLink is a link that the agent has opened.
type ServerLink struct {
	*link.Link
	// Address is the address that the agent dialled. For a relayed link, it is the relay's address.
	Address string
	// LocalAddr is this machine's end of the connection that opened the link.
	LocalAddr net.Addr
	// MoveTo authenticates the server on a connection that hole punching has made, and moves the link there. From then
	// on, the client's calls use the link too. MoveTo takes ownership of the connection.
	MoveTo func(context.Context, net.Conn, api.SyncProof) error
}

// Tunnel carries services over the agent's links. Package tunnel implements it.
type Tunnel interface {
	// Serve handles the streams that the server opens on a link, until the link closes.
	Serve(context.Context, *link.Link)
	// Apply makes the tunnel's listeners match a plan. The server address is the one at which the agent reaches muster.
	Apply(ctx context.Context, plan api.Plan, serverAddress string) (warnings []string, err error)
	// CloseAPIServerConns makes the clients of the API server reconnect, so that they use their renewed certificates.
	CloseAPIServerConns()
}
