package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// caWarning leaves time for a rotation.
const caWarning = 90 * 24 * time.Hour

// doctor runs the checks that only the server can.
func (s *Server) doctor(ctx context.Context, c *call) (api.List[api.Check], error) {
	own, cluster := &findings.List{Group: "server"}, &findings.List{Group: "cluster"}
	grants, err := s.roster.Grants(ctx, roster.Page{Limit: pageSize})
	if err == nil {
		err = errors.Join(s.examineStore(ctx, own), s.examineExpiry(ctx, own))
	}
	if err != nil {
		return api.List[api.Check]{}, err
	}
	anyGrant := func(has func(api.GrantSpec) bool) bool {
		return slices.ContainsFunc(grants.Items, func(g api.Grant) bool { return has(g.Spec) })
	}
	s.examineEgress(own, anyGrant(func(g api.GrantSpec) bool {
		return g.Role == api.RoleNode && slices.Contains(g.Services, api.ServiceAPIServer)
	}))
	if s.vault != nil {
		if err := s.vault.Check(ctx); err != nil {
			own.Fail("Vault", err, "check that it runs and is unsealed, and the server's --vault-token-file")
		} else {
			own.Pass("Vault", "%s answers, and takes the server's token", s.config.Vault.URL)
		}
	}
	if s.cluster.kube == nil {
		cluster.Warn("API server", "the server has no --kubeconfig, so it cannot see Nodes or check the cluster", "run `muster server install` on a control-plane machine")
	} else if s.examineRights(ctx, cluster, kube.Rights{
		Sign: s.signer == api.SignerCluster,
		K3s:  anyGrant(func(g api.GrantSpec) bool { return g.Output == api.OutputK3s }),
		Hub:  anyGrant(func(g api.GrantSpec) bool { return g.Role == api.RoleCluster }),
	}) {
		s.examineAsNode(ctx, cluster, c.actor)
	}
	return api.List[api.Check]{Items: append(own.Checks, cluster.Checks...)}, nil
}

func (s *Server) examineStore(ctx context.Context, f *findings.List) error {
	var status api.Status
	if err := errors.Join(s.checkStore(ctx), s.addPeerStatus(ctx, &status)); err != nil {
		return err
	}
	if err := s.roster.NoteAlive(ctx, false); err != nil {
		f.Fail("store", err, "make room on the disk, or in etcd")
	} else {
		f.Pass("store", "the one in %s can be read and written", s.storeName())
	}
	for _, warning := range status.Warnings {
		f.Warn("servers", warning, "see `muster status`, and that server's log")
	}
	return nil
}

func (s *Server) examineExpiry(ctx context.Context, f *findings.List) error {
	keysets, err := s.roster.AllKeysets(ctx, roster.Page{Limit: pageSize})
	for _, k := range keysets.Items {
		end := signingKeypair(k).NotAfter
		about, fix := fmt.Sprintf("the CA of keyset %s lasts until %s", k.Name, end.Format(time.DateOnly)), "replace it, starting with `muster ca rotate stage "+k.Name+"`"
		switch left := end.Sub(s.config.Now()); {
		case k.Name == api.KeysetRoot:
		case left < 0:
			f.Fail("expiry", errors.New(about), fix)
		case left < caWarning:
			f.Warn("expiry", about, fix)
		default:
			f.Pass("expiry", "%s", about)
		}
	}
	if census, whole := s.access.Census(); len(census.Overdue) > 0 {
		f.Fail("renewals", fmt.Errorf("these members have not renewed a certificate in time: %s", display.Some(census.Overdue)), "run `muster doctor` on them; or, for those that are gone, `muster forget`")
	} else if !whole {
		f.Warn("renewals", "the server is still reading its members", "run this again in a minute")
	} else {
		f.Pass("renewals", "no member is overdue")
	}
	return err
}

func (s *Server) examineEgress(f *findings.List, needed bool) {
	path := s.config.EgressSocket
	if path == "" {
		if needed {
			f.Warn("egress socket", "nodes reach the API server over links, and it has no way back to them, as for `kubectl logs`", "give the server --egress-socket, and run `muster kube setup`")
		}
		return
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err != nil {
		f.Fail("egress socket", err, "restart the server, which makes the socket anew")
		return
	}
	f.Pass("egress socket", "%s answers", path)
	_ = conn.Close() // nothing was sent
}

// examineRights reports whether the API server answers at all.
func (s *Server) examineRights(ctx context.Context, f *findings.List, rights kube.Rights) bool {
	lacking, err := s.cluster.kube.Lacking(ctx, rights)
	switch {
	case err != nil:
		f.Fail("API server", err, "check that it runs, and the server's --kubeconfig")
		return false
	case lacking != nil:
		f.Fail("RBAC", fmt.Errorf("the server may not %s", strings.Join(lacking, ", ")), "run `muster server install` again, with --k3s or --hub if grants need them")
	default:
		f.Pass("RBAC", "the server has the rights that it needs")
	}
	return true
}

// examineAsNode does one thing that no node may, with a certificate that never leaves this process.
func (s *Server) examineAsNode(ctx context.Context, f *findings.List, actor string) {
	chain, key, bundle, err := s.roster.TrialNode(ctx, actor, "muster-doctor-"+names.Random())
	if err == nil {
		err = s.cluster.kube.Try(ctx, chain, key, bundle)
	}
	if err != nil {
		f.Fail("CA", err, "see `muster ca export kubernetes`, and the server's --kube-ca-cert and --kube-server-ca")
		return
	}
	f.Pass("CA", "the API server and a node trust each other")
	began := time.Now()
	switch restricted, err := s.cluster.kube.Restricts(ctx, chain, key, bundle); {
	case err != nil:
		f.Fail("NodeRestriction", err, "check that the API server has the authorizer Node")
	case !restricted:
		f.Fail("NodeRestriction", errors.New("a node may change other nodes"), "add NodeRestriction to the API server's --enable-admission-plugins")
	default:
		f.Pass("NodeRestriction", "a node may change only itself")
	}
	const setUp = "run `muster kube setup`, and give the API server the flags that it prints"
	switch {
	case s.askedAt().After(began) || s.peers != nil && time.Since(s.peers.LastAsked()) <= askedWithin:
		f.Pass("webhook", "the API server asks about revocation")
	case s.webhook == nil:
		f.Warn("webhook", "the server has none, so a revoked node's certificates work until they expire", "give the server --webhook-listen, "+setUp)
	default:
		f.Fail("webhook", errors.New("the API server does not ask it, so a revoked node's certificates work until they expire"), setUp)
	}
}
