package records

import (
	"time"

	"github.com/muster-k8s/muster/internal/evidence/crl"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// The tables of the CRLs that the servers have fetched.
const (
	// CRLSources says what has been fetched for each grant that has crlURLs, by the grant's ID.
	CRLSources ledger.Table[GrantCRLs] = "crl-sources/"
	// CRLContents has the DER of each fetched list, by [CRLContentKey]. A record is never changed.
	CRLContents ledger.Table[[]byte] = "crl-contents/"
)

// GrantCRLs has the state of a grant's crlURLs.
type GrantCRLs struct {
	// Sources has an entry for each URL that has been tried, by [crl.URL.ID].
	Sources map[string]CRLSource `json:"sources,omitempty"`
	// AppliedAt is when the grant was last applied, even without a change. Each apply causes a fetch.
	AppliedAt time.Time `json:"appliedAt,omitzero"`
}

// CRLSource is the stored form of a [crl.Source].
type CRLSource struct {
	Lists        []FetchedCRL `json:"lists,omitempty"`
	Failure      string       `json:"failure,omitempty"`
	FailingSince time.Time    `json:"failingSince,omitzero"`
}

// FetchedCRL is the stored form of a [crl.Fetched].
type FetchedCRL struct {
	Digest string  `json:"digest"`
	Signer *crl.CA `json:"signer,omitempty"`
}

// CRLsOf returns the record of the grant with the given ID. The record and its map are never nil.
func CRLsOf(tx *ledger.Tx, grantID string) *GrantCRLs {
	record := CRLSources.Get(tx, grantID)
	if record == nil {
		record = &GrantCRLs{}
	}
	if record.Sources == nil {
		record.Sources = map[string]CRLSource{}
	}
	return record
}

// CRLContentKey returns the name of a list in [CRLContents].
func CRLContentKey(grantID, urlID, digest string) string { return grantID + "/" + urlID + "/" + digest }

// HasCRLs reports whether the grant has crls or crlURLs.
func (g *Grant) HasCRLs() bool { return g.Document.Spec.Evidence.X509.HasCRLs() }
