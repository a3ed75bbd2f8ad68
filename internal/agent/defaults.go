package agent

import (
	"context"
	"crypto"
	"net/http"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// SoftwareKeys are member keys that live in the state itself: the handle is the PEM.
type SoftwareKeys struct{}

// Generate implements [Keys].
func (SoftwareKeys) Generate() (string, error) {
	key, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	return pki.EncodeKey(key)
}

// Open implements [Keys].
func (SoftwareKeys) Open(handle string) (crypto.Signer, error) { return pki.ParseKey(handle) }

// Suits implements [Keys].
func (SoftwareKeys) Suits(string) bool { return true }

// Connect returns the [Server] at the given addresses.
func Connect(addresses []string, pin api.Pin, key crypto.Signer) (Server, error) {
	client, err := transport.NewClient(addresses, pin, key)
	return remote{client}, err
}

type remote struct{ *transport.Client }

func (r remote) Join(ctx context.Context, request api.JoinRequest) (*api.JoinResponse, error) {
	return transport.Call[api.JoinResponse](ctx, r.Client, http.MethodPost, api.PathJoin, request)
}

func (r remote) Sync(ctx context.Context, request api.SyncRequest) (*api.SyncResponse, error) {
	return transport.Call[api.SyncResponse](ctx, r.Client, http.MethodPost, api.PathSync, request)
}

func (r remote) Offer(ctx context.Context, request api.OfferRequest) error {
	_, err := transport.Call[transport.Nothing](ctx, r.Client, http.MethodPost, api.PathOffer, request)
	return err
}

func (r remote) Turn(ctx context.Context, request api.TurnRequest) error {
	_, err := transport.Call[transport.Nothing](ctx, r.Client, http.MethodPost, api.PathTurn, request)
	return err
}

func (r remote) Bundle(ctx context.Context, proof api.SyncProof) (*api.Bundle, error) {
	path := api.PathBundle + "?" + proof.Query().Encode()
	return transport.Call[api.Bundle](ctx, r.Client, http.MethodPost, path, transport.Nothing{})
}

func (r remote) Link(ctx context.Context, server api.Server, proof api.SyncProof) (*link.Link, error) {
	client := r.Client
	if server.ID != "" {
		client = r.Only(server)
		defer client.Close()
	}
	conn, err := client.Upgrade(ctx, api.PathLink+"?"+proof.Query().Encode(), api.LinkProtocol)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return link.Open(conn)
}
