package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
)

// leaseLife is how long a renewal counts. An agent dates it by the muster server's clock.
const leaseLife = time.Minute

// cluster is a MemberCluster.
type cluster struct {
	meta.TypeMeta
	Metadata meta.ObjectMeta `json:"metadata"`
	Status   status          `json:"status"`
}

type status struct {
	MemberID          string           `json:"memberID"`
	Grant             string           `json:"grant"`
	KubernetesVersion string           `json:"kubernetesVersion,omitempty"`
	Conditions        []meta.Condition `json:"conditions"`
}

// reconcileClusters gives each spoke an object that is current, and deletes the others.
func (h *Hub) reconcileClusters(ctx context.Context, r *roster.Roster) (failed error) {
	all, err := r.Spokes(ctx)
	if err != nil {
		return err
	}
	held, err := h.listClusters(ctx)
	if apierrors.IsNotFound(err) && len(all) == 0 {
		return nil
	} else if apierrors.IsNotFound(err) {
		err = h.define(ctx) // it is served an instant later, or else at the next pass
	}
	if err != nil {
		return err
	}
	leases, err := h.listLeases(ctx)
	if err != nil {
		return err
	}
	for _, s := range all {
		next := cluster{Metadata: h.named(s.Name), Status: status{s.ID, s.Grant, s.KubernetesVersion, slices.Clone(held[s.Name].Conditions)}}
		next.APIVersion, next.Kind = api.ClusterGroup+"/"+clusterVersion, clusterKind
		apimeta.SetStatusCondition(&next.Status.Conditions, accepted(s))
		apimeta.SetStatusCondition(&next.Status.Conditions, available(s, leases[s.Name]))
		if !reflect.DeepEqual(next.Status, held[s.Name]) {
			failed = cmp.Or(failed, apply(ctx, h, clustersPath+"/"+s.Name, next))
		}
		delete(held, s.Name)
	}
	for name := range held {
		failed = cmp.Or(failed, h.remove(ctx, clustersPath+"/"+name))
	}
	return failed
}

func (h *Hub) listClusters(ctx context.Context) (map[string]status, error) {
	body, err := h.core.RESTClient().Get().AbsPath(clustersPath).Param("labelSelector", h.own().LabelSelector).DoRaw(ctx)
	var list struct{ Items []cluster }
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	held := map[string]status{}
	for _, c := range list.Items {
		held[c.Metadata.Name] = c.Status
	}
	return held, err
}

func accepted(s roster.Spoke) meta.Condition {
	c := meta.Condition{Type: "Accepted", Status: meta.ConditionFalse}
	switch s.State {
	case api.StateActive:
		c.Status, c.Reason, c.Message = meta.ConditionTrue, "Active", "The cluster is a member."
	case api.StateLocked:
		c.Reason, c.Message = "Locked", "Two agents use its key. See: muster describe member "+s.Name
	case api.StateRevoked:
		c.Reason, c.Message = "Revoked", "The cluster is revoked."
	default:
		c.Reason, c.Message = "Pending", "The cluster waits for: muster approve "+s.Name
	}
	return c
}

func available(s roster.Spoke, lease coordination.LeaseSpec) meta.Condition {
	c := meta.Condition{Type: "Available", Status: meta.ConditionFalse}
	switch {
	case s.Binding == records.Binding{}:
		c.Reason, c.Message = "NotAccepted", "The cluster has no rights on the hub."
	case lease.RenewTime == nil:
		c.Status, c.Reason, c.Message = meta.ConditionUnknown, "LeaseNotRenewed", "The agent has yet to renew its Lease."
	case time.Since(lease.RenewTime.Time).Abs() > leaseLife:
		c.Reason, c.Message = "LeaseExpired", "The agent has stopped renewing its Lease."
	default:
		c.Status, c.Reason, c.Message = meta.ConditionTrue, "LeaseRenewed", "The agent renews its Lease."
	}
	return c
}
