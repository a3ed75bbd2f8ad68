package server

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence/callback"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/evidence/oidc"
	"github.com/muster-k8s/muster/internal/integration/hub"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/version"
	"github.com/muster-k8s/muster/internal/server/admin"
	"github.com/muster-k8s/muster/internal/server/adminkeys"
	"github.com/muster-k8s/muster/internal/server/cpulimit"
	"github.com/muster-k8s/muster/internal/server/health"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/server/jobs"
	"github.com/muster-k8s/muster/internal/server/links"
	"github.com/muster-k8s/muster/internal/server/optional"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/server/storekeys"
	"github.com/muster-k8s/muster/internal/server/webhook"
)

// components are what [Server.Serve] starts and stops.
type components struct {
	admission *admission.Services

	frontend *httpapi.Frontend
	routes   []httpapi.Route
	// endpoint is the API on the server's own port.
	endpoint part.Endpoint

	linkRegistry *links.Registry
	links        *links.Service
	puncher      *links.Puncher
	parts        part.List

	reconciler *jobs.Reconciler
	heartbeat  jobs.Heartbeat
	cleanup    jobs.Cleanup
}

// builder creates the components. Its own fields are the values that several components share.
type builder struct {
	*storage
	components
	config    Config
	listeners *listeners
	lifetime  context.Context

	// certificates are those of the API, on every listener.
	certificates *identity.Certificates

	counters  *httpapi.Counters
	cpu       cpulimit.Limiter
	secrets   *secret.Keeper
	storeKeys *storekeys.Manager
	// syncWithin returns how long an agent that has a link may go without a sync.
	syncWithin func() time.Duration

	// allParts points to the list of parts. Components get it before the list is complete, because some parts need
	// those components. Nothing calls it before [Server.Serve].
	allParts    part.Part
	reviewer    *kube.Webhook
	webhookKeys *webhook.Keys
	// hub is nil without --kubeconfig.
	hub *hub.Hub
	// auditCopy is nil without --audit-dir.
	auditCopy *optional.AuditCopy
}

func (b *builder) build(ctx context.Context) (_ *components, err error) {
	if b.certificates, err = b.roots.NewCertificates("api", b.addresses.ForAdmin()); err != nil {
		return nil, err
	}
	if b.listeners.webhook != nil {
		b.cpu = cpulimit.New()
	}
	b.allParts = &b.parts
	b.linkRegistry = links.NewRegistry()
	b.storeKeys = storekeys.New(b.dir)
	b.webhookKeys = webhook.NewKeys(b.dir.Ledger)

	if err := b.buildAdmission(ctx); err != nil {
		return nil, err
	}
	b.counters = httpapi.NewCounters(b.admission.Access)
	b.buildAuditCopy(ctx)
	b.buildJobs()
	b.buildLinks()

	hook, err := b.newWebhookPart()
	if err != nil {
		return nil, err
	}
	kubernetes := b.newKubernetesPart(hook)
	b.listParts(hook, kubernetes)

	monitor := b.newMonitor()
	b.buildAPI(monitor, hook, kubernetes)
	b.listListenerParts(monitor)
	return &b.components, nil
}

func (b *builder) buildAdmission(ctx context.Context) (err error) {
	b.secrets = &secret.Keeper{Ledger: b.dir.Ledger, DataKey: b.dir.DataKey}
	b.syncWithin = b.linkRegistry.SyncWithin
	if b.vault != nil {
		b.vault.SetPrefixFromPin(b.roots.Pins().First)
		b.secrets.Remote = b.vault
		// A secret can change in Vault without the server noticing, so agents must keep syncing often.
		b.syncWithin = func() time.Duration { return 0 }
	}

	config := b.admissionConfig()
	var clusterIssuer issuer.Cluster
	if connection := b.cluster.Kube; connection != nil {
		if b.hub, err = hub.New(connection.Config(), b.roots.Pins().First); err != nil {
			return err
		}
		config.Cluster = connection
		config.Prober = connection
		config.Hub = b.hub
		clusterIssuer.API = connection
	}
	config.Issuer = issuer.New(issuer.Local{Now: b.config.Now, AcquireCPU: b.cpu.Acquire}, clusterIssuer)

	b.admission = admission.New(config)
	b.admission.Rotator.AddPinHolders(b.roots)
	b.admission.Rotator.AddPinHolders(b.admins)
	return b.dir.Explain(b.admission.Roster.IndexRevokedInvitees(ctx))
}

// admissionConfig returns the part of the configuration that does not need a connection to the cluster.
func (b *builder) admissionConfig() admission.Config {
	return admission.Config{
		Ledger:           b.dir.Ledger,
		Keysets:          b.dir.Keysets,
		DataKey:          b.dir.DataKey,
		Secrets:          b.secrets,
		Pins:             b.roots.Pins,
		OlderServers:     b.group.OlderServers,
		RefreshRoots:     b.roots.Refresh,
		Now:              b.config.Now,
		NewVerifier:      kinds.NewVerifier,
		NewLoginVerifier: oidc.NewLoginVerifier,
		ClientCAs:        b.cluster.ClientCAs,
		TicketFor:        b.encodeTicket,

		OffersService:       func(name string) bool { return b.links.Offers(name) },
		IgnoringGrantFields: b.group.IgnoringGrantFields,

		Environment: roster.Environment{
			APIServer:     b.cluster.APIServer,
			TLSServerName: b.cluster.TLSServerName,
			ServerCA:      b.cluster.ServerCA,
			Reserved:      b.reservedHosts,
			ReadBundle:    b.cluster.ReadBundle,

			CallBack:    callback.Check,
			WaitOutside: httpapi.PauseRequest,
			AcquireCPU:  b.cpu.Acquire,

			Server:      b.dir.ID,
			Servers:     b.group.Servers,
			Presence:    b.linkRegistry.Presence,
			Heartbeat:   b.group.HeartbeatInterval(),
			SyncWithin:  b.syncWithin,
			MaxRestarts: b.config.MaxRestarts,
		},
	}
}

func (b *builder) buildJobs() {
	b.reconciler = jobs.NewReconciler(b.config.Log)
	b.heartbeat = jobs.Heartbeat{
		Interval:        b.group.HeartbeatInterval(),
		Ledger:          b.dir.Ledger,
		RecordHeartbeat: b.admission.Roster.RecordHeartbeat,
		AfterBeat:       b.retryFailedWrites,
		Log:             b.config.Log,
	}
	b.cleanup = jobs.Cleanup{
		Roster:         b.admission.Roster,
		Ledger:         b.dir.Ledger,
		AuditRetention: b.config.AuditRetention,
		SweepServers:   b.group.Sweep,
		SweepLogins:    b.admins.SweepLogins,
		Compact:        b.dir.Compact,
		Now:            b.config.Now,
		Log:            b.config.Log,
	}
}

func (b *builder) buildLinks() {
	b.puncher = links.NewPuncher(links.PuncherConfig{
		Disabled:     b.config.NoHolePunching,
		CheckLink:    b.admission.Roster.Link,
		CountAttempt: b.counters.CountPunchAttempt,
		Log:          b.config.Log,
	})
	config := links.Config{
		Registry:       b.linkRegistry,
		Puncher:        b.puncher,
		Roster:         b.admission.Roster,
		Access:         b.admission.Access,
		Rollouts:       b.admission.Rollouts,
		Ledger:         b.dir.Ledger,
		Secrets:        b.secrets,
		SharedStore:    b.dir.Shared(),
		Services:       b.config.Services,
		LocateService:  b.allParts.LocateService,
		MaxUnreadBytes: b.config.limits.LinkBytes,
		Lifetime:       b.lifetime,
		Log:            b.config.Log,
	}
	if b.vault != nil {
		config.DialVault = b.vault.Dial
	}
	b.links = links.NewService(config)
}

func (b *builder) newMonitor() *health.Monitor {
	return &health.Monitor{
		Self: api.Status{
			ID:        b.dir.ID,
			Version:   version.String(),
			Addresses: b.addresses.Advertised,
			Signer:    b.signer,
		},
		Store:     b.dir,
		Admission: b.admission,
		Group:     b.group,
		ClientCAs: b.cluster.ListedClientCAs(),
		Parts:     b.allParts,
		Now:       b.config.Now,
	}
}

func (b *builder) newServerList() admin.Servers {
	self := api.Server{ID: b.dir.ID, Addresses: b.addresses.Advertised}
	return admin.Servers{Ledger: b.dir.Ledger, Self: self, Known: b.group.Servers}
}

func (b *builder) loginRoutes() []httpapi.Route {
	logins := adminkeys.Logins{
		Ledger:       b.dir.Ledger,
		Rules:        b.admission.AdminRules,
		WaitOutside:  httpapi.PauseRequest,
		AuditRefusal: b.admission.Roster.AuditRefusal,
		IsWebhookKey: webhook.KnowsKey,
	}
	return httpapi.Logins{Login: logins.Login, Log: b.config.Log}.Routes()
}

func (b *builder) buildAPI(monitor *health.Monitor, hook webhookPart, nodes admin.Nodes) {
	agents := httpapi.Agents{
		Roster:       b.admission.Roster,
		CompleteSync: b.allParts.CompleteSync,
		OpenLink:     b.links.Open,
		MoveLink:     b.links.Move,
		Pins:         b.roots.Read,
		Counters:     b.counters,
		Log:          b.config.Log,
	}
	administrators := &admin.API{
		Services:        b.admission,
		Ledger:          b.dir.Ledger,
		Admins:          b.admins,
		Servers:         b.newServerList(),
		Links:           b.links,
		Health:          monitor,
		Parts:           b.allParts,
		Nodes:           nodes,
		WebhookKeys:     b.webhookKeys,
		AllowWebhookKey: hook.AllowKey,
		EncodeTicket:    b.encodeTicket,
		Backup:          b.backup,
		StoreKeys:       b.storeKeys,
		OlderServers:    b.group.OlderServers,
		ReadPins:        b.roots.Read,
		UpdateAdminFile: b.updateAdminFile,
		AwaitAuditCopy:  b.awaitAuditCopy,
		ExplainStore:    b.dir.Explain,
		Lifetime:        b.lifetime,
		Log:             b.config.Log,
	}
	b.routes = httpapi.Table(agents.Routes(), b.loginRoutes(), administrators.Routes(), b.binaries.Routes())

	b.frontend = httpapi.NewFrontend(httpapi.Config{
		TLS:          b.certificates.TLSConfig(),
		Limits:       b.config.limits,
		Authenticate: administrators.Authenticate,
		Renews:       b.admission.Access.Renews,
		Counters:     b.counters,
		Log:          b.config.Log,
	})
	b.endpoint = part.Endpoint{
		Listener: b.frontend.Listener(b.cpu.LimitHandshakes(b.listeners.api)),
		Handler:  b.frontend.Handler(b.routes),
	}
}
