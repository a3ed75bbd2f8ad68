package console

import (
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// keysetList is what the server says about its keysets.
type keysetList struct {
	keysets   []api.Keyset
	rotations []api.Rotation
	// isFromOldServer is set if the server cannot report on rotations.
	isFromOldServer bool
}

func (c *Console) fetchKeysets(ctx context.Context) (list keysetList, err error) {
	list.keysets, err = c.server.Keysets(ctx)
	if err != nil {
		return list, err
	}

	list.rotations, err = c.server.Rotations.List(ctx)
	if api.CodeOf(err) == api.CodeNotFound {
		list.isFromOldServer = true
		return list, nil
	}
	return list, err
}

// keysetView is a keyset and the state of its rotation.
type keysetView struct {
	Name     string        `json:"name"`
	Signer   api.Signer    `json:"signer"`
	Keypairs []api.Keypair `json:"keypairs"`
	// Rotation is nil if no rotation is under way, or if ServerTooOld is set.
	Rotation     *rotationView `json:"rotation,omitempty"`
	ServerTooOld bool          `json:"serverTooOld,omitempty"`
}

// rotationView is an [api.Rotation] with one page of each list of members.
type rotationView struct {
	Next          api.RotateStep       `json:"next"`
	Members       int                  `json:"members"`
	Ready         int                  `json:"ready"`
	Blocking      listPage[api.Holdup] `json:"blocking"`
	Skipped       listPage[api.Holdup] `json:"skipped"`
	OtherBlockers []string             `json:"otherBlockers,omitempty"`
}

func (c *Console) keysetViews(q *query) ([]keysetView, error) {
	words, err := parseSearch(q)
	if err != nil {
		return nil, err
	}
	list, err := read(q, c.keysets)
	if err != nil {
		return nil, err
	}

	views := []keysetView{}
	for _, k := range list.keysets {
		if _, matches := words.match(newSearchable(k.Name)); !matches {
			continue
		}

		view := keysetView{Name: k.Name, Signer: k.Signer, Keypairs: k.Keypairs, ServerTooOld: list.isFromOldServer}
		if i := slices.IndexFunc(list.rotations, func(r api.Rotation) bool { return r.Keyset == k.Name }); i >= 0 {
			view.Rotation = viewRotation(q, list.rotations[i])
		}
		views = append(views, view)
	}
	return views, nil
}

func viewRotation(q *query, r api.Rotation) *rotationView {
	return &rotationView{
		Next:          r.Next,
		Members:       r.Members,
		Ready:         r.Ready,
		Blocking:      paginate(r.Blocking, q.Get("page"), rowsPerPage),
		Skipped:       paginate(r.Skipped, q.Get("skippedPage"), rowsPerPage),
		OtherBlockers: r.OtherBlockers,
	}
}
