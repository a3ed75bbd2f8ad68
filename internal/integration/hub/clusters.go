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

// leaseDuration is how long a spoke counts as available after its agent has renewed its Lease. The agent takes the time
// of a renewal from the muster server's clock, so a wrong clock in the spoke does not matter.
const leaseDuration = time.Minute

// memberCluster is a MemberCluster object.
type memberCluster struct {
	meta.TypeMeta
	Metadata meta.ObjectMeta `json:"metadata"`
	Status   clusterStatus   `json:"status"`
}

type clusterStatus struct {
	MemberID          string           `json:"memberID"`
	Grant             string           `json:"grant"`
	KubernetesVersion string           `json:"kubernetesVersion,omitempty"`
	Conditions        []meta.Condition `json:"conditions"`
}

// reconcileClusters gives each spoke a current MemberCluster, and deletes this muster's other MemberClusters. A failure
// for one spoke does not stop the work for the others.
func (h *Hub) reconcileClusters(ctx context.Context, members Roster) (firstErr error) {
	spokes, err := members.Spokes(ctx)
	if err != nil {
		return err
	}

	existing, err := h.listClusters(ctx)
	if apierrors.IsNotFound(err) {
		// The kind is not defined yet, and it is not needed until there is a spoke.
		if len(spokes) == 0 {
			return nil
		}
		// The API server takes a moment to serve a new kind. If the writes below come too early, the next pass repeats
		// them.
		err = h.defineKind(ctx)
	}
	if err != nil {
		return err
	}
	leases, err := h.listLeases(ctx)
	if err != nil {
		return err
	}

	for _, spoke := range spokes {
		status := statusOf(spoke, leases[spoke.Name], existing[spoke.Name], time.Now())
		if !reflect.DeepEqual(status, existing[spoke.Name]) {
			firstErr = cmp.Or(firstErr, h.writeCluster(ctx, spoke.Name, status))
		}
		delete(existing, spoke.Name)
	}
	for name := range existing {
		firstErr = cmp.Or(firstErr, h.deleteCluster(ctx, name))
	}
	return firstErr
}

// listClusters returns the status of each of this muster's MemberClusters, by name.
func (h *Hub) listClusters(ctx context.Context) (map[string]clusterStatus, error) {
	body, err := h.client.Raw().Get().AbsPath(clustersPath).Param("labelSelector", h.ownSelector()).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list struct{ Items []memberCluster }
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, err
	}

	statuses := map[string]clusterStatus{}
	for _, cluster := range list.Items {
		statuses[cluster.Metadata.Name] = cluster.Status
	}
	return statuses, nil
}

func (h *Hub) writeCluster(ctx context.Context, name string, status clusterStatus) error {
	return apply(ctx, h.client, clustersPath+"/"+name, memberCluster{
		TypeMeta: meta.TypeMeta{APIVersion: api.ClusterGroup + "/" + clusterVersion, Kind: clusterKind},
		Metadata: h.ownMetadata(name),
		Status:   status,
	})
}

func (h *Hub) deleteCluster(ctx context.Context, name string) error {
	err := h.client.Raw().Delete().AbsPath(clustersPath + "/" + name).Do(ctx).Error()
	return ignore(apierrors.IsNotFound, err)
}

// statusOf returns the status that a spoke's MemberCluster should have. A condition whose status is the same as in the
// previous status keeps its transition time.
func statusOf(spoke roster.Spoke, lease coordination.LeaseSpec, previous clusterStatus, now time.Time) clusterStatus {
	status := clusterStatus{
		MemberID:          spoke.ID,
		Grant:             spoke.Grant,
		KubernetesVersion: spoke.KubernetesVersion,
		Conditions:        slices.Clone(previous.Conditions),
	}
	apimeta.SetStatusCondition(&status.Conditions, acceptedCondition(spoke))
	apimeta.SetStatusCondition(&status.Conditions, availableCondition(spoke, lease, now))
	return status
}

// acceptedCondition says whether the spoke is an active member.
func acceptedCondition(spoke roster.Spoke) meta.Condition {
	condition := func(status meta.ConditionStatus, reason, message string) meta.Condition {
		return meta.Condition{Type: "Accepted", Status: status, Reason: reason, Message: message}
	}
	switch spoke.State {
	case api.StateActive:
		return condition(meta.ConditionTrue, "Active", "The cluster is a member.")
	case api.StateLocked:
		message := "Two agents use its key. See: muster describe member " + spoke.Name
		return condition(meta.ConditionFalse, "Locked", message)
	case api.StateRevoked:
		return condition(meta.ConditionFalse, "Revoked", "The cluster is revoked.")
	default:
		return condition(meta.ConditionFalse, "Pending", "The cluster waits for: muster approve "+spoke.Name)
	}
}

// availableCondition says whether the spoke's agent is running and can use its rights on the hub.
func availableCondition(spoke roster.Spoke, lease coordination.LeaseSpec, now time.Time) meta.Condition {
	condition := func(status meta.ConditionStatus, reason, message string) meta.Condition {
		return meta.Condition{Type: "Available", Status: status, Reason: reason, Message: message}
	}
	switch {
	case spoke.Binding == records.Binding{}:
		return condition(meta.ConditionFalse, "NotAccepted", "The cluster has no rights on the hub.")
	case lease.RenewTime == nil:
		return condition(meta.ConditionUnknown, "LeaseNotRenewed", "The agent has yet to renew its Lease.")
	case now.Sub(lease.RenewTime.Time).Abs() > leaseDuration: // A time far in the future does not count either.
		return condition(meta.ConditionFalse, "LeaseExpired", "The agent has stopped renewing its Lease.")
	default:
		return condition(meta.ConditionTrue, "LeaseRenewed", "The agent renews its Lease.")
	}
}
