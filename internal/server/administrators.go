package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// adminNames keeps two who are added at once from getting one name.
const adminNames ledger.Table[api.KeyID] = "admin-names/"

// serversAdmin is the name of the key in each server's own admin.yaml.
const serversAdmin = "admin"

// reach is what each role may call.
var reach = map[api.AdminRole]access{api.AdminViewer: viewers, api.AdminApprover: approvers, api.AdminFull: adminOnly}

// authorize returns the audit log's name for the administrator with this key, if they may call such a route.
func (s *Server) authorize(ctx context.Context, key api.KeyID, needed access) (actor string, err error) {
	err = s.ledger.View(ctx, func(tx *ledger.Tx) error {
		a := admins.Get(tx, string(key))
		if a == nil {
			return api.Errorf(api.CodeForbidden, "this key is not an administrator's").
				WithHint("use the %s in the server's data directory, or credentials from `muster admin add`", AdminFile)
		} else if reach[a.role()] < needed {
			return api.Errorf(api.CodeForbidden, "administrator %s has role %s, which may not do this", a.Name, a.role()).WithHint("see `muster admin list` for who may")
		}
		actor = "admin/" + a.Name
		return nil
	})
	return actor, err
}

func (a *admin) role() api.AdminRole { return cmp.Or(a.Role, api.AdminFull) }

func (a *admin) show(key api.KeyID) api.Administrator {
	return api.Administrator{Name: a.Name, Role: a.role(), Key: key, Server: a.Server, AddedAt: a.AddedAt}
}

func (s *Server) administrators(ctx context.Context, _ roster.Page) (list api.List[api.Administrator], err error) {
	err = s.ledger.View(ctx, func(tx *ledger.Tx) error {
		for key, a := range admins.Scan(tx, "") {
			list.Items = append(list.Items, a.show(api.KeyID(key)))
		}
		return nil
	})
	slices.SortStableFunc(list.Items, func(a, b api.Administrator) int { return cmp.Compare(a.Name, b.Name) })
	return list, err
}

func (s *Server) addAdministrator(ctx context.Context, actor string, request api.Administrator) (added api.Administrator, err error) {
	if err := names.CheckLabel(request.Name); err != nil {
		return added, invalid("%v", err)
	} else if reach[request.Role] == anyKey || !request.Key.Valid() {
		return added, invalid("an administrator needs a key, and a role").WithHint("give --role admin, approver or viewer")
	}
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if request.Name == serversAdmin || adminNames.Get(tx, request.Name) != nil || admins.Get(tx, string(request.Key)) != nil {
			return api.Errorf(api.CodeNameTaken, "there is an administrator %s already, or one with this key", request.Name).WithHint("choose another name, or remove that one first")
		} else if roster.KnowsKey(tx, request.Key) {
			return api.Errorf(api.CodeForbidden, "this key is a member's, and cannot be an administrator's")
		}
		a := &admin{Name: request.Name, Role: request.Role, AddedAt: tx.Now()}
		admins.Put(tx, string(request.Key), a)
		adminNames.Put(tx, a.Name, &request.Key)
		tx.Audit(actor, audit.SetAdmin, "admin/"+a.Name, "role "+string(a.Role)+", key "+string(request.Key))
		added = a.show(request.Key)
		return nil
	})
	return added, err
}

// removeAdministrator takes a fingerprint too, for the key of a server that is no more.
func (s *Server) removeAdministrator(ctx context.Context, actor, name string) error {
	return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for key, a := range admins.Scan(tx, "") {
			switch {
			case a.Name != name && api.KeyID(key).Short() != name:
				continue
			case a.Server == s.id || a.Server != "" && a.Name == name:
				return api.Errorf(api.CodeBlocked, "that is the key in a server's own %s", AdminFile).
					WithHint("delete that file and restart that server; or, if the server is gone, remove its key by the fingerprint in `muster admin list`")
			}
			admins.Revision(tx, key)
			admins.Delete(tx, key)
			adminNames.Delete(tx, a.Name)
			if a.Server != "" {
				removedAdmins.Put(tx, key, new(tx.Now()))
			}
			tx.Audit(actor, audit.RemoveAdmin, "admin/"+a.Name, "key "+key)
			return nil
		}
		return api.Errorf(api.CodeNotFound, "there is no administrator %.70q", name).WithHint("list them with `muster admin list`")
	})
}
