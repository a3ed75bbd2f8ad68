package roster

import (
	"context"
	"errors"
	"net/netip"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// nameFacts is what the cluster says about a name.
type nameFacts struct {
	// reserved has the names that no member may have.
	reserved names.Reserved
	// nodeUID is that of the Node of this name, or "". It is not looked up for role cluster.
	nodeUID string
	// namespace is the hub's namespace of this name. It is looked up only for role cluster.
	namespace Namespace
	// err is why the facts are not known.
	err error
}

// lookUpName asks the cluster about a name for a member of the given role.
func (r *Roster) lookUpName(ctx context.Context, name string, role api.Role) (facts nameFacts) {
	if role == api.RoleCluster {
		facts.namespace, facts.err = r.lookUpNamespace(ctx, name)
	}
	if facts.err == nil {
		facts.reserved, facts.err = r.reserved(ctx)
	}
	if facts.err == nil && role != api.RoleCluster && r.Cluster != nil {
		facts.nodeUID, facts.err = r.Cluster.LookUpNode(ctx, name)
	}
	return facts
}

// namesAPIServer reports whether the name is reserved, as the name of an API server's machine is.
func (f nameFacts) namesAPIServer(name string) bool {
	_, reserved := f.reserved.Name(name)
	return reserved
}

// checkUnreserved refuses a reserved name. An API server's certificate has the
// name of its machine, so this one reason does not count for that machine.
func (f nameFacts) checkUnreserved(name string, isThatMachine bool) error {
	reserved := f.reserved
	if isThatMachine && f.namesAPIServer(name) {
		reserved = reserved.Except(name, func(netip.Addr) bool { return false })
	}
	return checkUnreserved(reserved, name)
}

func checkUnreserved(reserved names.Reserved, name string) error {
	if why, is := reserved.Name(name); is {
		return api.Errorf(api.CodeNameReserved, "the name %s is reserved: it is %s", name, why).
			WithHint("no member's certificate may carry it: give the machine another name")
	}
	return nil
}

// errNotLookedUp ends a transaction that needs facts which its [lookup] does not have yet.
var errNotLookedUp = errors.New("the cluster has not been asked about this name")

// lookup gives transactions facts about the cluster, without calling the cluster
// from inside one. A transaction that needs a missing fact ends with
// [errNotLookedUp]; [lookup.run] then asks the cluster and runs it again. A
// lookup serves one request, so its facts are always fresh.
type lookup struct {
	roster *Roster
	facts  map[question]nameFacts
	wanted question
}

type question struct {
	name string
	role api.Role
}

// about returns the facts about a name. It is for use inside a transaction.
func (l *lookup) about(name string, role api.Role) (nameFacts, error) {
	l.wanted = question{name, role}
	facts, ok := l.facts[l.wanted]
	if !ok {
		return facts, errNotLookedUp
	}
	return facts, facts.err
}

// fetch asks the cluster about a name.
func (l *lookup) fetch(ctx context.Context, q question) {
	if l.facts == nil {
		l.facts = map[question]nameFacts{}
	}
	l.facts[q] = l.roster.lookUpName(ctx, q.name, q.role)
}

// run calls transact until the transaction has all the facts that it needs.
func (l *lookup) run(ctx context.Context, transact func() error) error {
	for {
		err := transact()
		if !errors.Is(err, errNotLookedUp) {
			return err
		}
		l.fetch(ctx, l.wanted)
	}
}
