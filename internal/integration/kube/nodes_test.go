package kube

import (
	"fmt"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestNewSettingsReplaceTheOldAndKeepWhatOthersHaveSet(t *testing.T) {
	node := &core.Node{
		ObjectMeta: meta.ObjectMeta{Labels: map[string]string{"dropped": "x", "changed": "old", "foreign": "x"}},
		Spec: core.NodeSpec{
			ProviderID: "first",
			Taints: []core.Taint{
				{Key: "dropped", Effect: core.TaintEffectNoSchedule},
				{Key: "foreign", Effect: core.TaintEffectNoSchedule},
				{Key: "changed", Value: "old", Effect: core.TaintEffectNoSchedule},
			},
		},
	}
	taint := func(key, value string) api.Taint { return api.Taint{Key: key, Value: value, Effect: "NoSchedule"} }
	old := api.NodeSettings{
		Labels: map[string]string{"dropped": "x", "changed": "old"},
		Taints: []api.Taint{taint("dropped", ""), taint("changed", "old")},
	}
	next := api.NodeSettings{
		Labels:     map[string]string{"changed": "new"},
		Taints:     []api.Taint{taint("changed", "new")},
		ProviderID: "second",
	}

	applySettings(node, "id", old, next)
	must.Equal(t, "labels", fmt.Sprint(node.Labels), "map[changed:new foreign:x]")
	must.Equal(t, "number of taints", len(node.Spec.Taints), 2)
	must.Equal(t, "first taint", node.Spec.Taints[0].ToString(), "foreign:NoSchedule")
	must.Equal(t, "second taint", node.Spec.Taints[1].ToString(), "changed=new:NoSchedule")
	must.Equal(t, "provider ID", node.Spec.ProviderID, "first")
	must.Equal(t, "member", node.Annotations[memberAnnotation], "id")
}

func TestTaintThatADaemonRemovedDoesNotComeBack(t *testing.T) {
	settings := api.NodeSettings{Taints: []api.Taint{{Key: "network-not-ready", Effect: "NoSchedule"}}}
	node := new(core.Node)
	applySettings(node, "id", settings, settings)
	must.Equal(t, "taints", len(node.Spec.Taints), 0)
}

func TestOnlyAKubeletMakesANodeCountAsRegistered(t *testing.T) {
	second := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	since := second.Add(500 * time.Millisecond)
	recent, earlier := meta.NewTime(second), meta.NewTime(second.Add(-time.Second))

	for name, c := range map[string]struct {
		created, heartbeat     meta.Time
		member, kubeletVersion string
		want                   bool
	}{
		"created by a kubelet":            {created: recent, want: true},
		"created by muster":               {created: recent, member: "id"},
		"reported on by a kubelet":        {created: earlier, heartbeat: recent, kubeletVersion: "v1", want: true},
		"reported on by the controller":   {created: earlier, heartbeat: recent},
		"reported on by a former kubelet": {created: earlier, heartbeat: earlier, kubeletVersion: "v1"},
	} {
		node := new(core.Node)
		node.CreationTimestamp = c.created
		node.Annotations = map[string]string{memberAnnotation: c.member}
		node.Status.NodeInfo.KubeletVersion = c.kubeletVersion
		node.Status.Conditions = []core.NodeCondition{{LastHeartbeatTime: c.heartbeat}}
		must.Equal(t, name, registeredSince(node, since), c.want)
	}
}

func TestSecretsAreFoundInContainersAndVolumes(t *testing.T) {
	var pod core.PodSpec
	must.Do(yaml.UnmarshalStrict([]byte(`
imagePullSecrets: [{name: pull}]
initContainers: [{envFrom: [{secretRef: {name: init}}, {configMapRef: {name: not-secret}}]}]
containers: [{env: [{valueFrom: {secretKeyRef: {name: variable}}}, {value: plain}]}]
ephemeralContainers: [{envFrom: [{secretRef: {name: debug}}]}]
volumes:
- secret: {secretName: volume}
- projected: {sources: [{secret: {name: projected}}, {configMap: {name: not-secret}}]}
- csi: {nodePublishSecretRef: {name: csi}}
- iscsi: {secretRef: {name: iscsi}}
- csi: {driver: without-secret}
`), &pod))
	must.Equal(t, "Secrets", fmt.Sprint(secretsOf(&pod)), "[pull init variable debug volume projected csi iscsi]")
}
