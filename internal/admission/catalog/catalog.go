// Package catalog turns the stored grants into compiled grants, which can verify evidence and evaluate rules.
//
// Compiling is expensive, and a verifier keeps state such as an issuer's keys. A [Catalog] therefore compiles each
// revision of a grant once. It checks the revision in every transaction, so a changed grant applies at once on every
// server. Package apply writes the grants.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Grant is one revision of a stored grant, compiled.
type Grant struct {
	*grant.Grant
	// ID, EvidenceChanged and ReleasedKubelet are those of [records.Grant].
	ID              string
	EvidenceChanged time.Time
	ReleasedKubelet json.RawMessage
	Terms           authz.Terms
	// SecretOwner identifies the grant as the owner of the secrets that its members share.
	SecretOwner secret.Owner

	parsed parsedCRLs
}

// Catalog has the grants of one store. It is safe for concurrent use.
type Catalog struct {
	ledger      *ledger.Ledger
	newVerifier evidence.NewVerifier
	env         evidence.Env
	compiled    ledger.Cache[records.Grant, Grant]
}

// New returns a catalog whose grants verify evidence in the given environment.
func New(l *ledger.Ledger, newVerifier evidence.NewVerifier, env evidence.Env) *Catalog {
	c := &Catalog{ledger: l, newVerifier: newVerifier, env: env}
	c.compiled.Table = records.Grants
	c.compiled.Build = c.compileStored
	return c
}

// Load returns the named grant. If there is none, it returns the refusal for an agent that needs the grant.
func (c *Catalog) Load(tx *ledger.Tx, name string) (*Grant, error) {
	g, err := c.compiled.Get(tx, name)
	if err == nil && g == nil {
		return nil, api.Errorf(api.CodeUnknownGrant, "the server has no grant %.70q", name).
			WithHint("it was deleted or never applied: see `muster get grants`")
	}
	return g, err
}

// IsCurrent reports whether g is still the stored revision of its grant.
func (c *Catalog) IsCurrent(tx *ledger.Tx, g *Grant) bool {
	current, err := c.compiled.Get(tx, g.Name)
	return err == nil && current == g
}

// Compile checks a document without storing it. The grant is nil if the report has problems.
func (c *Catalog) Compile(document api.Grant) (*grant.Grant, *grant.Report) {
	return grant.Compile(document, c.newVerifier, c.env)
}

func (c *Catalog) compileStored(record *records.Grant) (*Grant, error) {
	g, report := c.Compile(record.Document)
	if g == nil {
		first := report.Problems[0]
		return nil, fmt.Errorf("the stored %s is not valid: %s: %s", first.Document, first.Field, first.Message)
	}

	return &Grant{
		Grant:           g,
		ID:              record.ID,
		EvidenceChanged: record.EvidenceChanged,
		ReleasedKubelet: record.ReleasedKubelet,
		Terms:           authz.TermsOf(record),
		SecretOwner:     record.SecretOwner(),
	}, nil
}

var documents = records.Collection[records.Grant, api.Grant]{
	Table: records.Grants,
	Kind:  "grant",
	Show: func(tx *ledger.Tx, record *records.Grant) *api.Grant {
		if !scope.Of(tx.Context()).Covers(record.Document.Metadata.Name) {
			return nil
		}
		return &record.Document
	},
}

// Grants returns a page of the grants' documents.
func (c *Catalog) Grants(ctx context.Context, page records.Page) (api.List[api.Grant], error) {
	return documents.List(ctx, c.ledger, page)
}

// Grant returns the document of one grant.
func (c *Catalog) Grant(ctx context.Context, name string) (*api.Grant, error) {
	return documents.Get(ctx, c.ledger, name)
}
