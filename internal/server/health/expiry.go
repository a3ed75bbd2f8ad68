package health

// This file reports when each CA that the server signs with, or trusts, expires.

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	// warnBeforeExpiry leaves time to rotate a CA.
	warnBeforeExpiry = 90 * 24 * time.Hour

	expiryCheck = "expiry"
)

// caUse says what a CA is for. The use of a keyset's keypair is the keypair's state.
type caUse string

const (
	useSigning  = caUse(api.KeypairSigning)
	useStaged   = caUse(api.KeypairStaged)
	usePrevious = caUse(api.KeypairPrevious)
	// useTrusted is for a CA that is in a bundle because the server's flags name it.
	useTrusted = caUse(api.KeypairTrusted)
	// useIssuer is for a CA in the chain above a keypair.
	useIssuer caUse = "issuer"
	// useClient is for a CA that only --kube-client-ca names.
	useClient caUse = "client"
)

// knownCA is one CA of a keyset.
type knownCA struct {
	keyset string
	// id is the ID of the CA's key, as for a keypair.
	id       string
	use      caUse
	subject  string
	notAfter time.Time
}

// allCAs returns the CAs of all keysets.
func (m *Monitor) allCAs(ctx context.Context) ([]knownCA, error) {
	keysets, err := m.Admission.Rotator.AllKeysets(ctx, firstPage)
	if err != nil {
		return nil, err
	}

	var all []knownCA
	for _, k := range keysets.Items {
		var clientCAs []*x509.Certificate
		if k.Name == api.KeysetKubernetes {
			clientCAs = m.ClientCAs
		}
		cas, err := casOf(k, clientCAs)
		if err != nil {
			return nil, err
		}
		all = append(all, cas...)
	}
	return all, nil
}

// casOf returns the keypairs of a keyset, the other CAs in its bundle, and the client CAs. It lists each key once.
func casOf(k api.Keyset, clientCAs []*x509.Certificate) ([]knownCA, error) {
	bundle, err := pki.ParseCerts(k.Bundle)
	if err != nil {
		return nil, fmt.Errorf("the bundle of keyset %s: %w", k.Name, err)
	}

	var cas []knownCA
	for _, p := range k.Keypairs {
		ca := knownCA{keyset: k.Name, id: p.ID, use: caUse(p.State), subject: p.Subject, notAfter: p.NotAfter}
		cas = append(cas, ca)
	}

	add := func(certs []*x509.Certificate, use caUse) {
		// A file may have a CA's old certificate beside its renewed one. A verifier needs only one that is valid.
		lastToExpireFirst := func(a, b *x509.Certificate) int { return b.NotAfter.Compare(a.NotAfter) }
		for _, cert := range slices.SortedStableFunc(slices.Values(certs), lastToExpireFirst) {
			id, subject := pki.KeypairID(cert), cert.Subject.String()
			if !slices.ContainsFunc(cas, func(listed knownCA) bool { return listed.id == id }) {
				cas = append(cas, knownCA{keyset: k.Name, id: id, use: use, subject: subject, notAfter: cert.NotAfter})
			}
		}
	}
	add(chainsIn(bundle, k.Keypairs), useIssuer)
	add(bundle, useTrusted)
	add(clientCAs, useClient)
	return cas, nil
}

// chainsIn returns the certificates of the keypairs, and those of their issuers up to the roots.
func chainsIn(bundle []*x509.Certificate, keypairs []api.Keypair) []*x509.Certificate {
	var chains []*x509.Certificate
	for _, cert := range bundle {
		if slices.ContainsFunc(keypairs, func(p api.Keypair) bool { return p.ID == pki.KeypairID(cert) }) {
			chains = append(chains, cert)
		}
	}
	for i := 0; i < len(chains); i++ { // The loop appends to the slice.
		for _, cert := range bundle {
			if bytes.Equal(chains[i].RawIssuer, cert.RawSubject) && !slices.Contains(chains, cert) {
				chains = append(chains, cert)
			}
		}
	}
	return chains
}

// examineCAs records one result for each CA. A file of trusted CAs can be long, so the CAs that are only trusted, and
// that have enough time left, share one result.
func (m *Monitor) examineCAs(ctx context.Context, found *findings.List) error {
	cas, err := m.allCAs(ctx)
	if err != nil {
		return err
	}

	var otherExpiries []time.Time
	for _, ca := range cas {
		date := ca.notAfter.Format(time.DateOnly)
		remaining := ca.notAfter.Sub(m.Now())
		switch {
		case remaining < 0:
			found.Fail(expiryCheck, errors.New(ca.String()+" expired on "+date+ca.consequence()), ca.fix())
		case remaining < warnBeforeExpiry:
			found.Warn(expiryCheck, ca.String()+" lasts until "+date+ca.consequence(), ca.fix())
		case ca.use == useTrusted || ca.use == useClient:
			otherExpiries = append(otherExpiries, ca.notAfter)
		default:
			found.Pass(expiryCheck, "%s lasts until %s", ca, date)
		}
	}

	if len(otherExpiries) > 0 {
		found.Pass(expiryCheck, "the server trusts %s, valid until %s or later",
			display.Count(len(otherExpiries), "other CA"),
			slices.MinFunc(otherExpiries, time.Time.Compare).Format(time.DateOnly))
	}
	return nil
}

// String names the CA at the start of a sentence.
func (ca knownCA) String() string {
	switch ca.use {
	case useSigning:
		return "the CA of keyset " + ca.keyset
	case useStaged, usePrevious:
		return fmt.Sprintf("the %s CA of keyset %s (keypair %s)", ca.use, ca.keyset, ca.id)
	case useIssuer:
		return fmt.Sprintf("the issuer %.200q in the chain of keyset %s", ca.subject, ca.keyset)
	case useClient:
		return fmt.Sprintf("the CA %.200q in --kube-client-ca", ca.subject)
	default:
		return fmt.Sprintf("the trusted CA %.200q in the bundle of keyset %s", ca.subject, ca.keyset)
	}
}

// consequence explains the expiry of the root, which stops less than the expiry of any other CA.
func (ca knownCA) consequence() string {
	if ca.keyset != api.KeysetRoot || ca.use != useSigning {
		return ""
	}
	return ". After that date, API servers refuse the webhook's certificate, so revocation is not enforced. " +
		"Agents and administrators check only the pin, and keep working"
}

func (ca knownCA) fix() string {
	switch ca.use {
	case useSigning, useIssuer:
		return "replace the CA, starting with `muster ca rotate stage " + ca.keyset + "`"
	case useStaged:
		return "run `muster ca rotate abort " + ca.keyset + "`, and then stage a CA that lasts longer"
	case usePrevious:
		return "finish the rotation with `muster ca rotate retire " + ca.keyset + "`"
	case useClient:
		return "renew the CA's certificate in that file, or remove it, and restart the server"
	default:
		return "renew or remove the CA's certificate in the file that has it (--kubeconfig, --kube-server-ca or " +
			"--kube-ca-cert), and restart the server"
	}
}

func reportCAs(cas []knownCA, report metrics.Report) {
	for _, ca := range cas {
		expiry := metrics.Seconds(ca.notAfter)
		if ca.use == useSigning {
			report("ca_expiry_timestamp_seconds", "When the keypair that signs expires.", expiry, "keyset", ca.keyset)
		}
		report("ca_certificate_expiry_timestamp_seconds", "When a CA that the server signs with, or trusts, expires.",
			expiry, "keyset", ca.keyset, "keypair", ca.id, "use", string(ca.use))
	}
}
