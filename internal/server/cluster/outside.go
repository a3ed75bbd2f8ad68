package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// HasOutsideKey reports whether --kube-ca-key is a URI.
func (s *Setup) HasOutsideKey() bool { return outsidekey.IsURI(s.flags.CAKey) }

// OpenOutsideKey completes [Setup.Source] if --kube-ca-key is a URI, by making a test signature with that key.
//
// A key that cannot sign is not an error here. It is recorded in the source's KeyFailure, because only the store can
// tell whether the server may start without the key.
func (s *Setup) OpenOutsideKey(ctx context.Context, keys *outsidekey.Opener, now time.Time) error {
	if !s.HasOutsideKey() {
		return nil
	}
	uri := s.flags.CAKey
	if err := keys.AllowModuleOf(uri); err != nil {
		return aboutCAKey(err)
	}

	key, err := keys.FindSigner(ctx, uri, s.caCerts)
	if err == nil {
		return s.setImportedCA(key, now)
	}

	s.Source.KeyFailure = &keyset.KeyFailure{Err: aboutCAKey(err), MayBeOutage: outsidekey.MayBeOutage(err)}
	for _, cert := range s.caCerts {
		candidate, err := keys.Signer(uri, cert.PublicKey)
		if err != nil {
			return aboutCAKey(err)
		}
		if ca, err := pki.KeypairFrom(s.caCerts, candidate, now); err == nil {
			s.Source.CAs = append(s.Source.CAs, ca)
		}
	}
	return nil
}

// aboutCAKey adds the flag's name to an error, and keeps the error's code and hint.
func aboutCAKey(err error) error {
	cause, ok := errors.AsType[*api.Error](err)
	if !ok {
		return invalid("--kube-ca-key: %v", err)
	}
	named := *cause
	named.Message = "--kube-ca-key: " + cause.Message
	return &named
}
