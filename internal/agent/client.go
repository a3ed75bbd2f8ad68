package agent

import (
	"context"
	"crypto"
	"errors"
	"net"
	"net/http"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/punch"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Connect returns a [Server] that calls the given addresses over TLS. It trusts only the pin, and authenticates with
// the key. It opens no connection until the first call.
func Connect(addresses []string, pin api.Pin, key crypto.Signer) (Server, error) {
	client, err := transport.NewClient(addresses, pin, key)
	if err != nil {
		return nil, err
	}
	client.QuoteWith(func(ctx context.Context, binding []byte) ([]byte, error) {
		return tpm.QuoteConnection(ctx, key, binding)
	})
	return httpClient{client}, nil
}

// httpClient implements [Server] with the routes in package api.
type httpClient struct{ *transport.Client }

func (c httpClient) Join(ctx context.Context, request api.JoinRequest) (*api.JoinResponse, error) {
	response, err := transport.Call[api.JoinResponse](ctx, c.Client, http.MethodPost, api.PathJoin, request)
	return response, explainPinError(err, c.Pins(), "make a new ticket")
}

func (c httpClient) Sync(ctx context.Context, request api.SyncRequest) (*api.SyncResponse, error) {
	response, err := transport.Call[api.SyncResponse](ctx, c.Client, http.MethodPost, api.PathSync, request)
	return response, explainPinError(err, c.Pins(),
		"give the agent a new ticket, and the machine keeps its member and its key")
}

func (c httpClient) AskPins(ctx context.Context) (*api.PinsResponse, error) {
	return transport.Call[api.PinsResponse](ctx, c.Client, http.MethodGet, api.PathPins, transport.Nothing{})
}

func (c httpClient) Offer(ctx context.Context, request api.OfferRequest) error {
	_, err := transport.Call[transport.Nothing](ctx, c.Client, http.MethodPost, api.PathOffer, request)
	return err
}

func (c httpClient) NewKey(ctx context.Context, request api.NewKeyRequest) (*api.NewKeyResponse, error) {
	return transport.Call[api.NewKeyResponse](ctx, c.Client, http.MethodPost, api.PathNewKey, request)
}

func (c httpClient) Turn(ctx context.Context, request api.TurnRequest) error {
	_, err := transport.Call[transport.Nothing](ctx, c.Client, http.MethodPost, api.PathTurn, request)
	return err
}

func (c httpClient) ReportHealth(ctx context.Context, health api.Health) error {
	_, err := transport.Call[transport.Nothing](ctx, c.Client, http.MethodPost, api.PathHealth, health)
	return err
}

func (c httpClient) Bundle(ctx context.Context, proof api.SyncProof) (*api.Bundle, error) {
	path := api.PathBundle + "?" + proof.Query().Encode()
	return transport.Call[api.Bundle](ctx, c.Client, http.MethodPost, path, transport.Nothing{})
}

func (c httpClient) Link(ctx context.Context, server api.Server, proof api.SyncProof) (*ServerLink, error) {
	client := c.Client
	if server.ID != "" {
		client = c.ForServer(server)
		defer client.Close()
	}

	conn, err := client.Upgrade(ctx, api.PathLink+"?"+proof.Query().Encode(), api.LinkProtocol)
	if err != nil {
		return nil, err
	}

	// link.Open takes no context, so closing the connection is the way to interrupt it.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	l, err := link.Open(conn)
	if err != nil {
		return nil, err
	}

	opened := &ServerLink{Link: l, Address: conn.Address, LocalAddr: conn.LocalAddr}
	opened.MoveTo = func(ctx context.Context, direct net.Conn, proof api.SyncProof) error {
		if err := move(ctx, client.Over(direct), l, proof); err != nil {
			_ = direct.Close()
			return err
		}
		c.callOver(opened)
		return nil
	}
	return opened, nil
}

// move moves a link to the one connection of the client.
func move(ctx context.Context, client *transport.Client, l *link.Link, proof api.SyncProof) error {
	conn, err := client.Upgrade(ctx, api.PathLinkMove+"?"+proof.Query().Encode(), api.LinkProtocol)
	if err != nil {
		return err
	}
	return l.Move(conn)
}

// callOver makes the client send its calls over a link, until the link closes. The server has no address that the agent
// could dial, so without this, every sync would need the relay.
func (c httpClient) callOver(l *ServerLink) {
	open := func() (net.Conn, error) {
		stream, err := l.Dial(punch.APIService)
		if err != nil {
			// Only the text is kept, because a refusal of the stream is not the server's answer to the call.
			return nil, errors.New(err.Error())
		}
		return stream.WithAddrs(l.LocalAddr, link.Addr{Net: "link", Text: l.Address}), nil
	}

	remove := c.AddShortcut(transport.Shortcut{Address: l.Address, Open: open})
	go func() {
		<-l.Done()
		remove()
	}()
}
