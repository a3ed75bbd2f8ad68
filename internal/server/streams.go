package server

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// reach decides on a stream that a member opens.
func (s *Server) reach(ctx context.Context, h *heldLink, asked string) (func(*link.Stream), error) {
	service, endpoint, _ := strings.Cut(asked, "/")
	if err := s.access.MayReach(ctx, h.name, h.Caller, service); err != nil {
		return nil, err
	}
	address, err := s.destination(service, endpoint)
	if err != nil {
		return nil, err
	}
	conn, err := link.DialTCP(ctx, net.Dialer{}, address)
	if err != nil {
		s.log.Warn("cannot reach a service", "service", service, "error", err)
		return nil, api.Errorf(api.CodeUnavailable, "the server cannot reach service %s", service)
	}
	return func(stream *link.Stream) {
		h.streams.Store(stream, service)
		defer h.streams.Delete(stream)
		// The member may have lost the right before the stream was listed.
		if s.access.MayReach(ctx, h.name, h.Caller, service) != nil {
			_ = stream.Close()
		}
		link.Splice(stream, conn)
	}, nil
}

// destination returns where a service is. Nothing that a member says is ever dialled.
func (s *Server) destination(service, endpoint string) (string, error) {
	if i := slices.IndexFunc(s.config.Services, func(offered api.Service) bool { return offered.Name == service }); i >= 0 {
		return s.config.Services[i].Address, nil
	}
	if service == api.ServiceVault && s.vault != nil {
		return s.vault.Address(), nil
	}
	if service != api.ServiceAPIServer || s.cluster.apiServer == "" {
		return "", api.Errorf(api.CodeNotFound, "the server does not offer service %s", service).WithHint("start it with --service %s=HOST:PORT", service)
	}
	way := s.cluster.apiServer
	if k := s.cluster.kube; k != nil {
		// Of several API servers, each has only its own address in its certificate.
		if wanted, err := netip.ParseAddrPort(endpoint); err == nil && len(k.APIServers()) > 1 && slices.Contains(k.APIServers(), wanted) {
			return wanted.String(), nil
		}
		way = k.URL()
	}
	return kubeconfig.Address(way), nil
}

// recheck ends the link of a copy, and closes a link's streams to services that it may no longer reach.
func (s *Server) recheck(ctx context.Context, h *heldLink) {
	if api.CodeOf(s.access.MayKeepLink(ctx, h.name, h.Caller)) == api.CodeStale {
		h.end()
	}
	// The streams that the server has opened are not listed. They end with the link, which the agent opens again.
	if h.dialled.Load() {
		code := api.CodeOf(s.access.MayCarry(ctx, h.name, h.Caller))
		if code == api.CodePending || code == api.CodeReattest || code == api.CodeStale {
			h.end()
		}
	}
	for stream, service := range h.streams.Range {
		if s.access.MayReach(ctx, h.name, h.Caller, service.(string)) != nil {
			go func() { _ = stream.(*link.Stream).Close() }() // a peer that does not read would hold it up
		}
	}
}

// dialMember opens a stream to what a member's agent exposes. It returns nil
// and no error if the member has no link that may carry the stream.
func (s *Server) dialMember(ctx context.Context, m *roster.Standing, service string) (*link.Stream, error) {
	if m.State == api.StateRevoked {
		return nil, api.Errorf(api.CodeRevoked, "member %s is revoked", m.Name)
	}
	if m.State != api.StateActive {
		return nil, nil // of a locked member's machines, nobody knows which is the right one
	}
	for _, h := range s.links.of(m.Key) {
		h.dialled.Store(true) // before the check, so that a suspension right after it ends the link
		if s.access.MayCarry(ctx, m.Name, h.Caller) == nil {
			return h.link.Load().Dial(service)
		}
	}
	return nil, nil
}

func unlinked(name string) error {
	return api.Errorf(api.CodeUnavailable, "member %s has no link, or is not active", name).WithHint("see `muster describe member %s`", name)
}

// forward joins an administrator's connection to what a member exposes.
func (s *Server) forward(ctx context.Context, c *call) ([]byte, error) {
	name := c.PathValue("name")
	m, _, err := s.access.Lookup(ctx, name)
	if err != nil {
		return nil, err
	}
	stream, err := s.dialMember(ctx, m, c.URL.Query().Get("service"))
	if err != nil {
		return nil, err
	} else if stream == nil {
		if _, err := s.roster.Member(ctx, name); err != nil {
			return nil, err
		}
		return nil, unlinked(name)
	}
	var conn link.Conn
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		tx.Audit(c.actor, audit.Forward, "member/"+name, fmt.Sprintf("service %.70q", c.URL.Query().Get("service")))
		return nil
	})
	if err == nil {
		conn, err = c.upgrade(api.StreamProtocol)
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	s.log.Info("forwarding", "actor", c.actor, "member", name)
	go link.Splice(conn, stream) // it ends with the stream
	go s.closeOnRemoval(c.key, stream)
	return nil, nil
}

// closeOnRemoval ends a stream once its administrator is removed. While the store is away, the stream goes on.
func (s *Server) closeOnRemoval(admin api.KeyID, stream *link.Stream) {
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	for !stream.Closed() {
		select {
		case <-s.work.Done():
			return
		case <-ticks.C:
		}
		if _, err := s.authorize(s.work, admin, adminOnly); api.CodeOf(err) == api.CodeForbidden {
			_ = stream.Close()
		}
	}
}

func (s *Server) members(ctx context.Context, page roster.Page) (api.List[api.Member], error) {
	list, err := s.roster.Members(ctx, page)
	for i := range list.Items {
		s.addLink(&list.Items[i])
	}
	return list, err
}

func (s *Server) member(ctx context.Context, name string) (*api.Member, error) {
	m, err := s.roster.Member(ctx, name)
	if err == nil {
		s.addLink(m)
		err = s.addVault(ctx, m)
	}
	return m, err
}

func (s *Server) addLink(m *api.Member) {
	if up := s.links.of(m.Key); up != nil {
		m.Link = new(up[0].link.Load().Status())
	}
}
