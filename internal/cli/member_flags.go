package cli

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/wire/link"
)

const metricsUsage = "`HOST:PORT` at which to serve /metrics, /healthz and /readyz, in plain HTTP"

// memberFlags are those of every agent, a machine's or a cluster's.
type memberFlags struct {
	daemonFlags
	ticket, ticketFile  string
	name, metricsListen string
	forward, expose     []string
	// forwards and exposes are those two, once checked.
	forwards, exposes []api.Service
	servers           []string
	evidence          evidenceFlags
	once              bool
	timeout           duration
}

func (f *memberFlags) register(flags *pflag.FlagSet) {
	f.daemonFlags.register(flags)
	f.evidence.register(flags)
	flags.StringVar(&f.metricsListen, "metrics-listen", "", metricsUsage)
	flags.StringVar(&f.ticket, "ticket", "", "the `ticket`; other users of this machine can see it here, so scripts use --ticket-file")
	flags.StringVar(&f.ticketFile, "ticket-file", "", "`file` that holds the ticket")
	flags.StringSliceVar(&f.servers, "server", nil, "`HOST:PORT` to use in place of the ticket's addresses; may be repeated")
	flags.StringSliceVar(&f.forward, "forward", nil, "`NAME=HOST:PORT`: listen there for a service of the server; may be repeated")
	flags.StringSliceVar(&f.expose, "expose", nil, "`NAME=HOST:PORT`: let the server reach that; may be repeated")
	flags.BoolVar(&f.once, "once", false, "join or sync, write the files, and exit")
	flags.Var(&f.timeout, "timeout", "how long to wait for the first success (default: for ever)")
}

// baseConfig checks the flags, and returns what follows from them alone.
func (f *memberFlags) baseConfig(log *slog.Logger) (config agent.Config, err error) {
	config = agent.Config{
		Links: new(link.Holder), Servers: f.servers, Name: names.Normalize(f.name), Once: f.once, Timeout: time.Duration(f.timeout),
		Connect: agent.Connect, Addresses: host.Addresses, Now: time.Now, Log: log, Ready: func() {}, Waiting: func(string) {},
	}
	if f.name != "" {
		if err := names.CheckDNS(config.Name); err != nil {
			return config, usage("--name: %v", err)
		}
	}
	for _, address := range f.servers {
		if err := names.CheckAddress(address); err != nil {
			return config, usage("--server: %v", err)
		}
	}
	if f.forwards, err = parseServices("--forward", f.forward); err == nil {
		f.exposes, err = parseServices("--expose", f.expose)
	}
	return config, err
}

// complete adds what also depends on the saved state, which may be nil.
func (f *memberFlags) complete(config *agent.Config, saved *state.State) (err error) {
	if config.Ticket, err = f.findTicket(saved, config.Log); err != nil {
		return err
	}
	config.Keys = f.evidence.keys(saved)
	config.Sources, err = f.evidence.sources(f.root, config.Ticket)
	return err
}

// findTicket returns nil if the agent has state and can do without.
func (f *memberFlags) findTicket(saved *state.State, log *slog.Logger) (*api.Ticket, error) {
	switch {
	case f.ticket != "" && f.ticketFile != "":
		return nil, usage("give --ticket or --ticket-file, not both")
	case f.ticket != "":
		ticket, err := api.ParseTicket(f.ticket)
		return &ticket, err
	case f.ticketFile == "" && saved == nil:
		return nil, agent.NoTicket()
	case f.ticketFile == "":
		return nil, nil
	}
	ticket, err := readTicket(f.ticketFile)
	if err != nil && saved != nil && saved.Joined() {
		log.Info("going on without the ticket, since this machine has joined", "reason", err)
		return nil, nil
	}
	return &ticket, err
}

func readTicket(path string) (api.Ticket, error) {
	if strings.HasPrefix(path, "muster1_") {
		return api.Ticket{}, usage("--ticket-file was given a ticket, not the name of a file").WithHint("use --ticket")
	}
	content, err := textfile.ReadFile(path, 2*api.MaxTicketLength)
	if err != nil {
		return api.Ticket{}, usage("cannot read the ticket: %v", err)
	}
	return api.ParseTicket(textfile.Word(content))
}

// runAndReport runs an agent whose output is in the named place.
func (f *memberFlags) runAndReport(cmd *cobra.Command, p *printer, config *agent.Config, place string, run func(context.Context) (agent.Result, error)) error {
	if f.once && len(f.forwards)+len(f.exposes) > 0 {
		config.Log.Warn("with --once there is no link, so --forward and --expose have no effect")
	}
	ctx, stop := untilSignal(cmd)
	defer stop()
	if err := f.serveMetrics(ctx, config); err != nil {
		return err
	}
	result, err := run(ctx)
	switch stopped := errors.Is(err, context.Canceled); {
	case stopped && f.once:
		return errors.New("stopped by a signal before the work was done; running the command again goes on with it")
	case stopped:
		return nil
	case err != nil:
		return err
	}
	if result.SecretsDelayed != "" {
		p.note("warning: the secrets are delayed: %s", display.Redact(result.SecretsDelayed))
	}
	return show(p, result, func(page *page) {
		if result.Changed {
			page.line("member %s: updated %s in %s", result.Member.Name, strings.Join(result.Files, ", "), place)
		} else {
			page.line("member %s: the files in %s are up to date", result.Member.Name, place)
		}
	})
}
