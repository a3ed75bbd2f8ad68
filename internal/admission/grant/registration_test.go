package grant_test

import (
	"encoding/json"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/test/must"
)

func TestRegisteredSettingsAreOnlyThoseThatAKubeletCouldSet(t *testing.T) {
	node := api.Node{KubeletConfig: "registerWithTaints: [{key: cluster, effect: NoSchedule}]"}
	settings := func(own api.Registration) string {
		return string(must.Get(json.Marshal(grant.RegisteredSettings(node, own))))
	}

	must.Equal(t, "an older agent", settings(api.Registration{}),
		`{"taints":[{"key":"cluster","effect":"NoSchedule"}]}`)
	must.Equal(t, "a machine's own configuration", settings(api.Registration{Taints: []api.Taint{}}), `{}`)
	must.Equal(t, "a compromised machine", settings(api.Registration{
		Labels: map[string]string{
			"disk": "ssd", "topology.kubernetes.io/zone": "a", "notkubernetes.io/x": "",
			"node-role.kubernetes.io/control-plane": "", "node-restriction.kubernetes.io/trusted": "true",
			"kubernetes.io/role": "master", "x.k8s.io/y": "", "bad key": "", "value": "bad value",
		},
		Taints:     []api.Taint{{Key: "a", Effect: "Never"}, {Key: "bad key", Effect: "NoSchedule"}},
		ProviderID: "line\nbreak",
	}), `{"labels":{"disk":"ssd","notkubernetes.io/x":"","topology.kubernetes.io/zone":"a"}}`)
}
