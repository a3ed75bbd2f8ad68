package roster

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// order is one CSR of a sync, on its way to a certificate.
type order struct {
	name string
	// keypair is the ID of the one that was asked for, if any.
	keypair string
	csr     *x509.CertificateRequest
	key     api.KeyID

	profile api.Profile
	// fromCluster is the chain that the cluster's CSR API returned.
	fromCluster []*x509.Certificate
}

func (o *order) awaitsCluster() bool { return o.profile.ClusterSigns && o.fromCluster == nil }

func parseOrders(memberKey api.KeyID, csrs []api.CSR) ([]*order, error) {
	if len(csrs) > grant.MaxProfiles {
		return nil, api.Errorf(api.CodeInvalid, "the sync has %d CSRs, and the limit is %d", len(csrs), grant.MaxProfiles)
	}
	var orders []*order
	for _, asked := range csrs {
		csr, err := pki.ParseCSR(asked.DER)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalid, "the CSR for profile %.70q is refused: %v", asked.Profile, err)
		}
		o := &order{name: asked.Profile, keypair: asked.Keypair, csr: csr, key: api.KeyIDOf(csr.RawSubjectPublicKeyInfo)}
		if o.key == memberKey || slices.ContainsFunc(orders, func(other *order) bool { return other.name == o.name || other.key == o.key }) {
			return nil, api.Errorf(api.CodeInvalid, "the CSR for profile %.70q is refused: each profile takes one CSR, with a key of its own", o.name)
		}
		orders = append(orders, o)
	}
	return orders, nil
}

// matchOrders finds each order's profile, and refuses a CSR that differs from it.
func (s *syncing) matchOrders(p *plan) error {
	const hint = "the plan may have changed: sync without CSRs to get it"
	for _, o := range s.orders {
		var planned bool
		if o.profile, planned = p.Profile(o.name); !planned {
			return api.Errorf(api.CodePlanMismatch, "the plan has no profile %.70q", o.name).WithHint(hint)
		}
		if err := pki.CheckCSR(o.profile, o.csr); err != nil {
			return api.Errorf(api.CodePlanMismatch, "the CSR for profile %s differs from the plan: %v", o.name, err).WithHint(hint)
		}
		asked := cmp.Or(o.keypair, o.profile.Keypair)
		keypair, ok := p.keysets[o.profile.Keyset].ByID(asked)
		if !ok || keypair.Key == nil && !o.profile.ClusterSigns {
			return api.Errorf(api.CodePlanMismatch,
				"keyset %s has no keypair %.40q to sign with: it is unknown or retired",
				o.profile.Keyset, asked).WithHint(hint)
		}
		// A certificate from a staged or previous keypair would hold up the rotation until it expired.
		if asked != o.profile.Keypair {
			return api.Errorf(api.CodePlanMismatch, "keyset %s signs with keypair %s, not with keypair %s",
				o.profile.Keyset, o.profile.Keypair, asked).WithHint(hint)
		}
	}
	return nil
}

// issueBurst is how many live certificates of one profile a member gets as
// fast as it asks; honest use needs two or three. Past that, it gets as many
// again in each certificate's life, which also bounds its record.
const issueBurst = 50

func (s *syncing) checkRate(tx *ledger.Tx, m *member) error {
	for _, o := range s.orders {
		live := slices.DeleteFunc(slices.Clone(m.Certificates), func(c api.Certificate) bool { return c.Profile != o.name || tx.Now().After(c.NotAfter) })
		if len(live) < issueBurst {
			continue
		}
		if next := live[0].IssuedAt.Add(time.Duration(o.profile.TTL) / issueBurst); tx.Now().Before(next) {
			return api.Errorf(api.CodeRateLimited, "member %s has %d live %s certificates, and its rate of issue is capped: it gets no other before %s", m.Name, len(live), o.name, stamp(next)).
				WithHint("find out what removes or changes the files in its state directory")
		}
	}
	return nil
}

func (s *syncing) recordRequests(tx *ledger.Tx, m *member) {
	m.Requested = nil
	for _, o := range s.orders {
		if o.awaitsCluster() {
			m.Requested = append(m.Requested, o.key)
			tx.Audit(m.object(), audit.Request, m.object(), fmt.Sprintf("profile %s, key %s", o.name, o.key))
		}
	}
}

func (s *syncing) askCluster(ctx context.Context) error {
	if s.Cluster == nil {
		return api.Errorf(api.CodeUnavailable, "the cluster signs for this keyset, and this server has no --kubeconfig")
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, o := range s.orders {
		if o.awaitsCluster() {
			group.Go(func() (err error) {
				o.fromCluster, err = s.Cluster.Sign(ctx, o.profile, o.csr)
				return err
			})
		}
	}
	return group.Wait()
}

// issue puts a certificate for each order into the member's record. One that
// is signed here in a transaction that then fails never leaves this process.
func (s *syncing) issue(tx *ledger.Tx, m *member, p *plan) ([]api.Issued, error) {
	var issued []api.Issued
	for _, o := range s.orders {
		chain, keypair, err := s.certify(tx, o, p.keysets[o.profile.Keyset])
		if err != nil {
			return nil, api.Errorf(api.CodeUnavailable, "keyset %s cannot give profile %s: %v", o.profile.Keyset, o.name, err)
		}
		record := api.Certificate{
			Profile: o.name, Fingerprint: pki.Fingerprint(chain[0]), Keyset: o.profile.Keyset, Keypair: keypair.ID(),
			IssuedAt: tx.Now(), NotAfter: chain[0].NotAfter,
		}
		issued = append(issued, api.Issued{Certificate: record, Chain: pki.EncodeCerts(chain...)})
		tx.Audit(m.object(), audit.Issue, m.object(),
			fmt.Sprintf("profile %s, fingerprint %s, keypair %s, expires %s", o.name, record.Fingerprint, record.Keypair, stamp(record.NotAfter)))
	}
	for _, cert := range slices.Backward(issued) {
		m.Certificates = slices.Insert(m.Certificates, 0, cert.Certificate)
	}
	m.dropExpired(tx.Now())
	m.Requested, m.Dropped = nil, nil
	for _, cert := range m.latest() {
		if _, planned := p.Profile(cert.Profile); !planned {
			m.Dropped = append(m.Dropped, cert.Profile)
		}
	}
	if issued != nil {
		m.ReattestedAt = time.Time{}
		answers.Put(tx, m.ID, &answer{Nonce: s.request.Nonce, Certificates: issued})
	}
	return issued, nil
}

func (s *syncing) certify(tx *ledger.Tx, o *order, k *keyset.Keyset) ([]*x509.Certificate, keyset.Keypair, error) {
	defer s.Compute()()
	if !o.profile.ClusterSigns {
		keypair := k.Signing()
		cert, err := keypair.Sign(o.profile, o.csr.PublicKey, tx.Now())
		return append([]*x509.Certificate{cert}, keypair.Intermediates()...), keypair, err
	}
	chain := o.fromCluster
	if err := pki.CheckIssued(o.profile, o.csr.PublicKey, chain[0]); err != nil {
		return nil, keyset.Keypair{}, fmt.Errorf("the cluster signed something other than it was asked: %w", err)
	}
	// The agent would find it due at once, and ask again without end.
	if tx.Now().After(chain[0].NotAfter) {
		return nil, keyset.Keypair{}, fmt.Errorf("the cluster signed it until %s, and the server's time is %s: check both clocks", stamp(chain[0].NotAfter), stamp(tx.Now()))
	}
	keypair, trusted := k.IssuerOf(chain)
	if !trusted {
		return nil, keypair, fmt.Errorf("the cluster signed with CA %q, which is not in the keyset", chain[0].Issuer)
	}
	return chain, keypair, nil
}
