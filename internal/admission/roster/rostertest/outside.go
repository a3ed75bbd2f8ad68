package rostertest

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"io"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

// OutsideCA stands in for a CA whose key is in another system, so that a test can make that system fail or hang. It is
// both the key and the opener that a keyset.Ring needs.
type OutsideCA struct {
	ca pki.Keypair
	// Fails makes each signature fail at once, and Hangs makes it wait until its context ends.
	Fails, Hangs atomic.Bool
}

// NewOutsideCA returns a CA that works.
func NewOutsideCA() *OutsideCA { return &OutsideCA{ca: must.Get(pki.NewCA("outside", time.Now()))} }

// Request returns the request that gives the CA to a keyset.
func (o *OutsideCA) Request(keyset string) api.KeysetRequest {
	return api.KeysetRequest{Name: keyset, Cert: pki.EncodeCerts(o.ca.Cert()), Key: o.URI()}
}

// Signer returns the key, whatever the URI.
func (o *OutsideCA) Signer(string, crypto.PublicKey) (pki.OutsideKey, error) { return o, nil }

// FindSigner returns the key, whatever the URI.
func (o *OutsideCA) FindSigner(context.Context, string, []*x509.Certificate) (pki.OutsideKey, error) {
	return o, nil
}

// URI implements [pki.OutsideKey].
func (o *OutsideCA) URI() string { return "vault:transit/outside" }

// Public implements [pki.OutsideKey].
func (o *OutsideCA) Public() crypto.PublicKey { return o.ca.Key.Public() }

// Sign implements [pki.OutsideKey].
func (o *OutsideCA) Sign(_ io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	return o.SignContext(context.Background(), digest, options)
}

// SignContext implements [pki.OutsideKey].
func (o *OutsideCA) SignContext(ctx context.Context, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	MustBeOutsideTransaction()
	switch {
	case o.Fails.Load():
		return nil, api.Errorf(api.CodeInvalid, "key %s has been deleted", o.URI())
	case o.Hangs.Load():
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return o.ca.Key.Sign(rand.Reader, digest, options)
}
