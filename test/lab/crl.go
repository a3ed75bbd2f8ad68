package lab

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

// CRLEdit changes a revocation list before it is signed.
type CRLEdit func(*x509.RevocationList)

// Revoking adds the first certificate of a PEM text to a list. The reason is a code of RFC 5280, or zero.
func Revoking(t T, certificate string, reason int) CRLEdit {
	certs, err := pki.ParseCerts(certificate)
	check(t, err)
	entry := x509.RevocationListEntry{
		SerialNumber: certs[0].SerialNumber, RevocationTime: time.Now(), ReasonCode: reason,
	}
	return func(list *x509.RevocationList) {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
	}
}

// Lasting sets a list's dates, relative to the present.
func Lasting(from, to time.Duration) CRLEdit {
	return func(list *x509.RevocationList) {
		list.ThisUpdate, list.NextUpdate = time.Now().Add(from), time.Now().Add(to)
	}
}

// Intermediate returns the certificate of the factory's intermediate CA, as PEM.
func (f Factory) Intermediate() string { return pki.EncodeCerts(f.ca.Cert()) }

// Recertified returns a copy of the factory whose intermediate CA has the same name and key in a new certificate.
func (f Factory) Recertified(t T) Factory {
	template := *f.ca.Cert()
	template.SerialNumber = nil
	der, err := x509.CreateCertificate(rand.Reader, &template, f.root.Cert(), f.ca.Key.Public(), f.root.Key)
	check(t, err)
	cert, err := x509.ParseCertificate(der)
	check(t, err)
	f.ca.Chain = []*x509.Certificate{cert}
	return f
}

// CRL returns a list from the intermediate CA, as PEM. By default it lasts for a day.
func (f Factory) CRL(t T, number int64, edits ...CRLEdit) string {
	return signCRL(t, f.ca, number, edits)
}

// RootCRL is like [Factory.CRL], for the root CA.
func (f Factory) RootCRL(t T, number int64, edits ...CRLEdit) string {
	return signCRL(t, f.root, number, edits)
}

func signCRL(t T, ca pki.Keypair, number int64, edits []CRLEdit) string {
	template := &x509.RevocationList{Number: big.NewInt(number)}
	Lasting(-time.Minute, 24*time.Hour)(template)
	for _, edit := range edits {
		edit(template)
	}

	issuer := *ca.Cert()
	issuer.KeyUsage |= x509.KeyUsageCRLSign
	der, err := x509.CreateRevocationList(rand.Reader, template, &issuer, ca.Key)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}))
}

// CRLServer publishes one file over plain HTTP on loopback.
type CRLServer struct {
	// URL is the file's address.
	URL     string
	content atomic.Pointer[string]
}

// StartCRLServer starts a server that answers with status 404 until it is given a file.
func StartCRLServer(t T) *CRLServer {
	s := &CRLServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content := s.content.Load(); content != nil {
			_, _ = w.Write([]byte(*content)) // the client reports a failure
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL + "/devices.crl"
	return s
}

// Publish replaces the file.
func (s *CRLServer) Publish(content string) { s.content.Store(&content) }
