package rotation

import (
	"context"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// outsideKeypair returns the CA of a request whose key is a URI. It makes a test signature, so it must not be called in
// a transaction. It returns the zero keypair for a request that keypairFor accepts or refuses by itself.
func (r *Rotator) outsideKeypair(ctx context.Context, request api.KeysetRequest) (pki.Keypair, error) {
	if !pki.IsKeyURI(request.Key) || request.Cert == "" {
		return pki.Keypair{}, nil
	}
	existing, err := r.config.Keysets.Read(ctx, r.config.Ledger, request.Name)
	if err != nil && api.CodeOf(err) != api.CodeNotFound {
		return pki.Keypair{}, err
	}
	if existing != nil && existing.Signer == api.SignerCluster {
		return pki.Keypair{}, nil
	}
	if err := CheckServersKnowOutsideKeys(ctx, r.config.OlderServers); err != nil {
		return pki.Keypair{}, err
	}

	certs, err := pki.ParseCerts(request.Cert)
	if err != nil {
		return pki.Keypair{}, unusableCA(err)
	}
	key, err := r.config.Keysets.FindOutsideKey(ctx, request.Key, certs)
	if err != nil {
		return pki.Keypair{}, err
	}
	ca, err := pki.KeypairFrom(certs, key, r.config.Now())
	if err != nil {
		return pki.Keypair{}, unusableCA(err)
	}
	return ca, nil
}

// CheckServersKnowOutsideKeys returns an error while a server of an earlier release runs. Such a server cannot read a
// keyset that has an outside key. olderServers may be nil.
func CheckServersKnowOutsideKeys(
	ctx context.Context, olderServers func(context.Context) ([]api.ServerStatus, error),
) error {
	ids, err := olderServerIDs(ctx, olderServers)
	if err != nil || len(ids) == 0 {
		return err
	}
	return api.Errorf(api.CodeBlocked,
		"these servers run an earlier release of muster, which cannot use a key in Vault or in an HSM: %s",
		display.ShortList(ids)).
		WithHint("upgrade or stop those servers first; if you have just stopped them, try again in a minute")
}

// checkOutsideKey blocks the promotion of a key that has stopped working since it was staged.
func (s *step) checkOutsideKey(ctx context.Context) {
	if s.request.Step != api.RotatePromote {
		return
	}
	if err := s.after.Signing().CheckKey(ctx); err != nil {
		s.blockers = append(s.blockers, fmt.Sprintf("the staged keypair cannot sign: %v", err))
	}
}
