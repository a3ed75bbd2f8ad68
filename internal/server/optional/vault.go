package optional

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/jobs"
	"github.com/muster-k8s/muster/internal/server/part"
)

const (
	// vaultCheckEvery is how soon the server notices that Vault works again.
	vaultCheckEvery = 5 * time.Second
	// statusSurveyPaths is how many paths `muster status` reads from Vault.
	statusSurveyPaths = 50
	// doctorSurveyTimeout is how long `muster doctor` may take to read all paths.
	doctorSurveyTimeout = 10 * time.Second
)

// Vault is the part of a server that keeps secrets in Vault or OpenBao.
type Vault struct {
	part.Base
	Vault *vault.Vault
	// URL is the value of --vault-addr.
	URL        string
	Logins     *secretaccess.Service
	Secrets    *secret.Keeper
	Reconciler *jobs.Reconciler
	// NotifyAll tells all linked agents to sync.
	NotifyAll func()
	Log       *slog.Logger
}

// Start keeps the server's Vault token valid. After each outage of Vault, it has the agents fetch their delayed
// secrets.
func (v *Vault) Start(ctx context.Context, running *sync.WaitGroup) {
	watch := periodic.Job{
		Interval:   vaultCheckEvery,
		Do:         v.Vault.Check,
		Timeout:    httpapi.RequestTimeout,
		OnRecovery: v.NotifyAll,
	}
	running.Go(func() { v.Vault.MaintainToken(ctx, v.Log) })
	running.Go(func() { watch.Run(ctx) })
}

// Lead moves the secrets that are still in the store to Vault, and makes Vault match the roster.
func (v *Vault) Lead(ctx context.Context, running *sync.WaitGroup) {
	contents := &vault.Reconciler{Vault: v.Vault, Holdings: v.Logins.Holdings, Log: v.Log}
	pass := func(ctx context.Context) error {
		if err := v.Vault.Check(ctx); err != nil {
			return err
		}
		return errors.Join(v.Secrets.MoveAll(ctx), contents.Reconcile(ctx))
	}
	running.Go(func() { v.Reconciler.Run(ctx, "Vault", pass) })
}

// CompleteSync adds the details of a member's login, if the member reads its secrets from Vault itself.
func (v *Vault) CompleteSync(ctx context.Context, _ authz.Caller, response *api.SyncResponse) error {
	if response.Secrets.Vault == nil {
		return nil
	}

	var err error
	if response.Secrets.Vault, err = v.prepareLogin(ctx, response.Member.Name); err != nil {
		delaySecrets(v.Log, response, err)
	}
	return nil
}

func (v *Vault) prepareLogin(ctx context.Context, member string) (*api.VaultLogin, error) {
	ctx, cancel := context.WithTimeout(ctx, secretaccess.VaultTimeout)
	defer cancel()

	login, err := v.Logins.LoginOf(ctx, member)
	if err != nil {
		return nil, err
	}
	if login == nil {
		return nil, noLogin()
	}
	return v.Vault.Prepare(ctx, *login)
}

func noLogin() error {
	return api.Errorf(api.CodeUnavailable, "the server has no --vault-addr, or the grant no longer has vaultLogin")
}

// delaySecrets tells the agent why it gets no login. The rest of the sync still succeeds.
func delaySecrets(log *slog.Logger, response *api.SyncResponse, cause error) {
	response.Secrets.Delayed = httpapi.Explain(log, "Vault login", response.Member.Name, cause).Error()
}

// DescribeMember adds the path of the member's secrets, and whether its login works.
func (v *Vault) DescribeMember(ctx context.Context, member *api.Member) error {
	if member.State == api.StateRevoked {
		return nil
	}
	member.Vault = &api.VaultStatus{Path: v.Vault.Path(secret.Owner{Kind: secret.Member, ID: member.ID})}

	login, err := v.Logins.LoginOf(ctx, member.Name)
	if login == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, secretaccess.VaultTimeout)
	defer cancel()
	member.Vault.Login = new(v.Vault.Inspect(ctx, *login))
	return err
}

// LocateService offers Vault to members.
func (v *Vault) LocateService(service, _ string) (string, bool) {
	if service != api.ServiceVault {
		return "", false
	}
	return v.Vault.Address(), true
}

// AddStatus adds Vault's URL and prefix, and warnings if Vault is unusable, has lost secrets, or is reached without
// TLS.
func (v *Vault) AddStatus(ctx context.Context, status *api.Status) {
	status.Vault = v.URL
	status.VaultPrefix = v.Vault.Prefix()

	ctx, cancel := context.WithTimeout(ctx, secretaccess.VaultTimeout)
	defer cancel()
	if err := v.Vault.Check(ctx); err != nil {
		status.Warnings = append(status.Warnings, "secrets are delayed: "+err.Error())
	} else {
		status.Warnings = append(status.Warnings, v.pathWarnings(ctx)...)
	}
	if strings.HasPrefix(v.URL, "http://") {
		status.Warnings = append(status.Warnings,
			"--vault-addr is not https, so secrets pass between the server and Vault in the clear")
	}
}

func (v *Vault) pathWarnings(ctx context.Context) (warnings []string) {
	problems, err := v.survey(ctx, statusSurveyPaths)
	for _, problem := range problems {
		warnings = append(warnings, problem.Detail+"; "+problem.Fix)
	}
	if err != nil {
		warnings = append(warnings, "cannot check the secrets in Vault: "+err.Error())
	}
	return warnings
}

// survey reads at most limit paths, and returns one problem of each kind that is known.
func (v *Vault) survey(ctx context.Context, limit int) ([]vault.Problem, error) {
	owners, err := v.Logins.Expectations(ctx)
	if err != nil {
		return nil, err
	}
	problems, err := v.Vault.Survey(ctx, owners, limit)
	return vault.Summarize(problems), err
}

// Examine checks that the server can use Vault, and can read the secrets of every member and grant.
func (v *Vault) Examine(ctx context.Context, exam *part.Exam) {
	if err := v.Vault.Check(ctx); err != nil {
		exam.Server.Fail("Vault", err,
			"check that Vault runs and is unsealed, and check the server's --vault-token-file; "+
				"to use Vault only for keys, add --vault-keys-only")
		return
	}
	exam.Server.Pass("Vault", "%s answers, and accepts the server's token", v.URL)
	v.examinePaths(ctx, exam.Server)
}

func (v *Vault) examinePaths(ctx context.Context, found *findings.List) {
	ctx, cancel := context.WithTimeout(ctx, doctorSurveyTimeout)
	defer cancel()

	problems, err := v.survey(ctx, math.MaxInt)
	for _, problem := range problems {
		if problem.Kind == vault.Expiring {
			found.Warn("Vault secrets", problem.Detail, problem.Fix)
		} else {
			found.Fail("Vault secrets", errors.New(problem.Detail), problem.Fix)
		}
	}

	switch {
	case err != nil && ctx.Err() != nil:
		found.Warn("Vault secrets", "there was not enough time to read every path in Vault",
			"run the command again, which reads the paths in another order")
	case err != nil:
		found.Fail("Vault secrets", err, "check that the server's token has the policy in vault-secrets.hcl")
	case len(problems) == 0:
		found.Pass("Vault secrets", "the secrets of every member and grant can be read")
	}
}

// ReportGauges reports whether the server can use Vault.
func (v *Vault) ReportGauges(ctx context.Context, report metrics.Report) {
	report("vault_up", "Whether the server can use Vault.", metrics.Bit(v.Vault.Check(ctx) == nil))
}

// NoVault is the placeholder on a server without --vault-addr.
type NoVault struct {
	part.Base
	Secrets *secret.Keeper
	Log     *slog.Logger
}

const movedSecretsFix = "start the server with --vault-addr and its other Vault flags again"

// movedSecrets describes the secrets that are in Vault, or returns "" if there are none. It also returns "" if the
// store fails, which other checks report.
func (n NoVault) movedSecrets(ctx context.Context) string {
	owners, err := n.Secrets.Moved(ctx)
	if err != nil || len(owners) == 0 {
		return ""
	}

	var names []string
	for _, owner := range owners {
		names = append(names, owner.String())
	}
	return fmt.Sprintf("this server has no --vault-addr, so it cannot deliver the secrets of %s, which are in Vault",
		display.ShortList(names))
}

// Start logs a warning if secrets are in Vault.
func (n NoVault) Start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() {
		if problem := n.movedSecrets(ctx); problem != "" {
			n.Log.Warn(problem, "fix", movedSecretsFix)
		}
	})
}

// AddStatus adds a warning if secrets are in Vault.
func (n NoVault) AddStatus(ctx context.Context, status *api.Status) {
	if problem := n.movedSecrets(ctx); problem != "" {
		status.Warnings = append(status.Warnings, problem+"; "+movedSecretsFix)
	}
}

// Examine fails if secrets are in Vault.
func (n NoVault) Examine(ctx context.Context, exam *part.Exam) {
	if problem := n.movedSecrets(ctx); problem != "" {
		exam.Server.Fail("Vault", errors.New(problem), movedSecretsFix)
	}
}

// CompleteSync tells a member whose grant has vaultLogin that its secrets are delayed.
func (n NoVault) CompleteSync(_ context.Context, _ authz.Caller, response *api.SyncResponse) error {
	if response.Secrets.Vault != nil {
		response.Secrets.Vault = nil
		delaySecrets(n.Log, response, noLogin())
	}
	return nil
}
