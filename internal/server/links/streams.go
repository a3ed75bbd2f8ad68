package links

import (
	"context"
	"net"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// acceptStream decides on a stream that a member opens, and connects to the service. The member asks for SERVICE or
// SERVICE/ENDPOINT. The returned function carries the stream's data.
func (s *Service) acceptStream(ctx context.Context, held *heldLink, asked string) (func(*link.Stream), error) {
	service, endpoint, _ := strings.Cut(asked, "/")
	if err := s.access.MayReach(ctx, held.name, held.caller, service); err != nil {
		return nil, err
	}
	address, err := s.locate(service, endpoint)
	if err != nil {
		return nil, err
	}
	conn, err := s.dialService(ctx, service, address)
	if err != nil {
		s.config.Log.Warn("cannot reach a service", "service", service, "error", err)
		return nil, api.Errorf(api.CodeUnavailable, "the server cannot reach service %s", service)
	}

	return func(stream *link.Stream) {
		held.streams.Store(stream, service)
		defer held.streams.Delete(stream)

		// Check again, because a recheck just before the stream was listed would have missed it.
		if s.access.MayReach(ctx, held.name, held.caller, service) != nil {
			_ = stream.Close()
		}
		link.Splice(stream, conn)
	}, nil
}

// dialService connects to a service directly. Only Vault is reached in the way in which the server itself reaches it,
// which may be through a proxy.
func (s *Service) dialService(ctx context.Context, service, address string) (link.Conn, error) {
	if service == api.ServiceVault && s.config.DialVault != nil {
		return s.config.DialVault(ctx, address)
	}
	return link.DialTCP(ctx, net.Dialer{}, address)
}

// Offers reports whether the server knows where a service is.
func (s *Service) Offers(service string) bool {
	_, err := s.locate(service, "")
	return err == nil
}

// locate returns the address of a service. The server never dials an address that only a member has named.
func (s *Service) locate(service, endpoint string) (string, error) {
	for _, offered := range s.config.Services {
		if offered.Name == service {
			return offered.Address, nil
		}
	}
	if address, found := s.config.LocateService(service, endpoint); found {
		return address, nil
	}
	return "", api.Errorf(api.CodeNotFound, "the server does not offer service %s", service).
		WithHint("start the server with --service %s=HOST:PORT", service)
}

// recheck ends a link that belongs to a copy of the member, or to a boot that is not proved or not accepted. It also
// closes the streams that the member may no longer have.
func (s *Service) recheck(ctx context.Context, held *heldLink) {
	endsLink := []api.Code{api.CodeStale, api.CodeReattest, api.CodeBootRefused, api.CodeEvidenceRefused}
	if slices.Contains(endsLink, api.CodeOf(s.access.MayKeepLink(ctx, held.name, held.caller))) {
		held.end()
	}

	// The streams that the server has opened are not listed. To close them, end the link. The agent then links again.
	if held.dialled.Load() {
		code := api.CodeOf(s.access.MayCarry(ctx, held.name, held.caller))
		if code == api.CodePending || code == api.CodeReattest || code == api.CodeStale {
			held.end()
		}
	}

	for stream, service := range held.streams.Range {
		if s.access.MayReach(ctx, held.name, held.caller, service.(string)) != nil {
			go func() { _ = stream.(*link.Stream).Close() }() // Close blocks if the agent does not read
		}
	}
}

// Lookup returns a member's standing, which is blank if there is no such member, and the services of its grant.
func (s *Service) Lookup(ctx context.Context, name string) (*authz.Standing, []string, error) {
	return s.access.Lookup(ctx, name)
}

// DialMember opens a stream to a service that a member's agent exposes. It returns nil and no error if the member has
// no link that may carry the stream.
func (s *Service) DialMember(ctx context.Context, member *authz.Standing, service string) (*link.Stream, error) {
	if member.State == api.StateRevoked {
		return nil, api.Errorf(api.CodeRevoked, "member %s is revoked", member.Name)
	}
	if member.State != api.StateActive {
		return nil, nil // a locked member has several machines, and nobody knows which is genuine
	}

	// Just after a rotation of the member's key, the only link may still be that of the previous key.
	for _, held := range append(s.registry.established(member.Key), s.registry.established(member.Overlap.Key)...) {
		held.dialled.Store(true) // before the check, so that a suspension just after the check ends the link
		if s.access.MayCarry(ctx, member.Name, held.caller) == nil {
			return held.session.Load().Dial(service)
		}
	}
	return nil, nil
}

// NoLinkError is the refusal for a member to which [Service.DialMember] found no link.
func NoLinkError(name string) error {
	return api.Errorf(api.CodeUnavailable, "member %s has no link, or is not active", name).
		WithHint("see `muster describe member %s`", name)
}
