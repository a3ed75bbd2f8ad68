package server

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

const (
	// recordUseEvery is how often a server records that a webhook key is in use.
	recordUseEvery = time.Minute
	// inUseFor is how long a key counts as being in use after its last recorded use.
	inUseFor     = askedWithin + recordUseEvery
	maxHostBytes = 253
)

// callers holds the keys that may ask the webhook, by key ID.
const callers ledger.Table[caller] = "webhook-callers/"

// removedCallers holds when each key was deleted. `muster kube setup` uses the
// key that it finds on disk, and would otherwise bring a leaked key back.
const removedCallers ledger.Table[time.Time] = "removed-webhook-callers/"

// caller is the record of a webhook key. Only AllowedAt is in every stored record.
type caller struct {
	AllowedAt    time.Time `json:"allowedAt"`
	AllowedBy    string    `json:"allowedBy,omitempty"`
	Host         string    `json:"host,omitempty"`
	LastUsedAt   time.Time `json:"lastUsedAt,omitzero"`
	LastUsedFrom string    `json:"lastUsedFrom,omitempty"`
}

func (c *caller) show(key api.KeyID) api.WebhookKey {
	return api.WebhookKey{
		Name: key.Short(), Key: key, Host: c.Host, AllowedBy: c.AllowedBy, AllowedAt: c.AllowedAt,
		LastUsedAt: c.LastUsedAt, LastUsedFrom: c.LastUsedFrom,
	}
}

func (s *Server) allowCaller(
	ctx context.Context, actor string, request api.WebhookRequest,
) (*api.WebhookResponse, error) {
	if s.webhook == nil {
		return nil, invalid("the server has no webhook for the API server to ask").
			WithHint("start it with --webhook-listen, such as 127.0.0.1:7444")
	}
	if !request.Key.Valid() {
		return nil, invalid("the key's ID must be 64 hex digits")
	}
	if len(request.Host) > maxHostBytes || request.Host != display.Printable(request.Host) {
		return nil, invalid("the host's name must be printable, and at most %d bytes long", maxHostBytes)
	}
	root, err := s.roster.Keyset(ctx, api.KeysetRoot)
	if err != nil {
		return nil, err
	}

	id := string(request.Key)
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if removedCallers.Get(tx, id) != nil {
			return api.Errorf(api.CodeRevoked, "webhook key %s was deleted permanently", request.Key.Short()).
				WithHint("run `muster kube setup --new-key`, and restart the API server")
		}
		record := callers.Get(tx, id)
		if record == nil {
			record = &caller{AllowedAt: tx.Now(), AllowedBy: actor}
		} else if request.Host == "" || request.Host == record.Host {
			return nil
		}
		record.Host = request.Host
		callers.Put(tx, id, record)
		tx.Audit(actor, audit.AllowCaller, "key/"+id, record.auditDetail())
		return nil
	})
	return &api.WebhookResponse{Address: s.webhook.address, ServerName: webhookName, CABundle: root.Bundle}, err
}

func (c *caller) auditDetail() string {
	if c.Host == "" {
		return ""
	}
	return "host " + c.Host
}

func (s *Server) webhookKeys(ctx context.Context, page roster.Page) (list api.List[api.WebhookKey], err error) {
	err = s.ledger.View(ctx, func(tx *ledger.Tx) error {
		list = api.List[api.WebhookKey]{Items: []api.WebhookKey{}}
		for id, record := range callers.Scan(tx, page.After) {
			if len(list.Items) == page.Limit {
				list.Next = string(list.Items[page.Limit-1].Key)
				break
			}
			list.Items = append(list.Items, record.show(api.KeyID(id)))
		}
		return nil
	})
	return list, err
}

// findCaller returns the key with this fingerprint or ID, and its record.
func findCaller(tx *ledger.Tx, name string) (api.KeyID, *caller, error) {
	for id := range callers.Scan(tx, "") {
		if key := api.KeyID(id); id == name || key.Short() == name {
			// Unlike a scan, Get guards the transaction.
			if record := callers.Get(tx, id); record != nil {
				return key, record, nil
			}
		}
	}
	return "", nil, api.Errorf(api.CodeNotFound, "there is no webhook key %.70q", name).
		WithHint("list them with `muster get webhook-keys`")
}

func (s *Server) webhookKey(ctx context.Context, name string) (*api.WebhookKey, error) {
	var shown api.WebhookKey
	err := s.ledger.View(ctx, func(tx *ledger.Tx) error {
		key, record, err := findCaller(tx, name)
		if err == nil {
			shown = record.show(key)
		}
		return err
	})
	return &shown, err
}

func (s *Server) deleteWebhookKey(ctx context.Context, c *call) (transport.Nothing, error) {
	force := c.URL.Query().Get("force") == "true"
	var deleted api.KeyID
	err := s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		key, record, err := findCaller(tx, c.PathValue("name"))
		if err != nil {
			return err
		}
		if !force && tx.Now().Sub(record.LastUsedAt) < inUseFor {
			return keyInUse(key, record)
		}
		callers.Delete(tx, string(key))
		removedCallers.Put(tx, string(key), new(tx.Now()))
		tx.Audit(c.actor, audit.RemoveCaller, "key/"+string(key), record.auditDetail())
		deleted = key
		return nil
	})
	if err == nil && s.webhook != nil {
		s.webhook.deleted.Store(deleted, true) // the other servers follow the store
	}
	return transport.Nothing{}, err
}

func keyInUse(key api.KeyID, record *caller) error {
	message := fmt.Sprintf("webhook key %s was used from %s in the last %.0f minutes. ",
		key.Short(), record.LastUsedFrom, inUseFor.Minutes())
	message += "An API server that loses its key stops enforcing revocation, or with --fail-closed refuses all nodes"
	return api.Errorf(api.CodeInUse, "%s", message).
		WithHint("run `muster kube setup --new-key` on that API server's machine, and restart the API server. " +
			"To delete the key now, add --force")
}

// keyUse is one question to the webhook.
type keyUse struct {
	key api.KeyID
	// from is the caller's HOST:PORT.
	from string
}

// recordKeyUses stores when each key was last used, until ctx ends. It is
// separate from the webhook's requests, which must not wait for the store.
func (s *Server) recordKeyUses(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case use := <-s.webhook.uses:
			if err := s.recordKeyUse(ctx, use); err != nil && ctx.Err() == nil {
				s.log.Warn("cannot record the use of a webhook key", "key", use.key.Short(), "error", err)
			}
		}
	}
}

func (s *Server) recordKeyUse(ctx context.Context, use keyUse) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		record := callers.Get(tx, string(use.key))
		if record == nil {
			return nil
		}
		record.LastUsedAt = tx.Now()
		record.LastUsedFrom, _, _ = net.SplitHostPort(use.from)
		callers.Put(tx, string(use.key), record)
		return nil
	})
}
