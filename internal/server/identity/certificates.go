package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Certificates has one TLS certificate under each root, all for the same addresses. It is safe for concurrent use.
type Certificates struct {
	roots *Roots
	// listener names the file in which certificates are saved.
	listener  string
	addresses []string
	// signed maps each root's [api.Pin] to a [*tls.Certificate].
	signed sync.Map

	// Only the goroutine that signs uses the fields below.

	// outdated has the addresses of each saved certificate that was made for other addresses. Such a certificate is
	// served until its root signs again.
	outdated map[api.Pin][]string
	// savedAt is when the file was last brought up to date. It is zero if the certificates have changed since then.
	savedAt time.Time
}

// NewCertificates signs a certificate for the addresses under each root. [Roots.Follow] signs those under later roots.
// It is an error if no root can sign, and the named listener has no saved certificate either.
func (r *Roots) NewCertificates(listener string, addresses []string) (*Certificates, error) {
	c := &Certificates{roots: r, listener: listener, addresses: addresses, outdated: map[api.Pin][]string{}}
	if err := c.loadSaved(); err != nil {
		r.config.Log.Warn("cannot use the saved serving certificates", "file", c.filePath(), "error", err)
	}
	err := c.signMissing(context.Background()) // An outside key has its own deadline.
	if c.Default() == nil {
		return nil, err
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.certificates = append(r.certificates, c)
	periodic.Wake(r.signingDue)
	return c, nil
}

// Under returns the certificate under a root. It returns nil if the root is not served, or has not signed yet.
func (c *Certificates) Under(pin api.Pin) *tls.Certificate {
	certificate, isSigned := c.signed.Load(pin)
	if !isSigned || !c.roots.Pins().Trusts(pin) {
		return nil
	}
	return certificate.(*tls.Certificate)
}

// Default returns the certificate for a client that asks for no pin, or nil if there is no certificate at all.
func (c *Certificates) Default() *tls.Certificate {
	_, certificate := c.choose("")
	return certificate
}

// TLSConfig returns new settings for a listener, which choose the certificate by the client's TLS server name.
func (c *Certificates) TLSConfig() *tls.Config {
	config := transport.ServerSettings()
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		root, certificate := c.choose(hello.ServerName)
		if certificate == nil {
			return nil, errors.New("the server has no certificate under any of its roots")
		}
		noteRoot(hello.Context(), root)
		return certificate, nil
	}
	return config
}

// choose prefers the root that the server name asks for, then the signing root, and then any other root.
func (c *Certificates) choose(serverName string) (Root, *tls.Certificate) {
	current := c.roots.current.Load()
	candidates := current.roots
	if pin, hasPin := transport.PinInServerName(serverName); hasPin {
		if asked, isServed := current.find(pin); isServed {
			candidates = append([]Root{asked}, candidates...)
		}
	}

	for _, root := range candidates {
		if certificate := c.Under(root.Pin()); certificate != nil {
			return root, certificate
		}
	}
	return Root{}, nil
}

// signMissing signs a certificate under each root that has none, and forgets those under dropped roots.
func (c *Certificates) signMissing(ctx context.Context) error {
	for pin := range c.signed.Range {
		if !c.roots.Pins().Trusts(pin.(api.Pin)) {
			c.signed.Delete(pin)
			c.savedAt = time.Time{}
		}
	}

	var errs []error
	for _, root := range c.roots.All() {
		if _, isOutdated := c.outdated[root.Pin()]; c.Under(root.Pin()) != nil && !isOutdated {
			continue
		}
		certificate, err := transport.ServerCertificate(root.WithContext(ctx), c.roots.config.ServerID, c.addresses)
		if err != nil {
			errs = append(errs, fmt.Errorf("keypair %s of keyset %s cannot sign: %w", root.ID(), api.KeysetRoot, err))
			continue
		}
		c.signed.Store(root.Pin(), certificate)
		delete(c.outdated, root.Pin())
		c.savedAt = time.Time{}
		c.roots.announce()
	}
	return errors.Join(append(errs, c.saveIfDue())...)
}

func (r *Roots) allCertificates() []*Certificates {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.certificates)
}

func (r *Roots) signMissing(ctx context.Context) error {
	var errs []error
	for _, certificates := range r.allCertificates() {
		errs = append(errs, certificates.signMissing(ctx))
	}
	return errors.Join(errs...)
}

// Ready returns the pins under which every listener of this server has a certificate.
func (r *Roots) Ready() []api.Pin {
	all := r.allCertificates()
	return slices.DeleteFunc(slices.Clone(r.Pins().Served), func(pin api.Pin) bool {
		return slices.ContainsFunc(all, func(c *Certificates) bool { return c.Under(pin) == nil })
	})
}
