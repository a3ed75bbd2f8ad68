package kubeletconfig

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestMergeFollowsTheRulesOfAMergePatch(t *testing.T) {
	config := must.Get(Parse(`# kept
maxPods: 110
clusterDNS: [10.96.0.10, 10.96.0.11]
evictionHard:
  memory.available: 100Mi
  nodefs.available: 10%
podPidsLimit: 5
logging: null
`))
	config.Merge(must.Get(ParsePatch(json.RawMessage(`{"maxPods": 60, "clusterDNS": ["10.0.0.2"], "podPidsLimit": null,
		"evictionHard": {"nodefs.available": null, "imagefs.available": "5%"}, "maxOpenFiles": 1000000,
		"logging": {"format": "json", "verbosity": null}, "kubeReserved": {"cpu": "1", "a": "yes"}}`))))

	must.Equal(t, "merged configuration", must.Get(config.Encode()), `# kept
maxPods: 60
clusterDNS:
  - 10.0.0.2
evictionHard:
  memory.available: 100Mi
  imagefs.available: 5%
logging:
  format: json
kubeReserved:
  a: "yes"
  cpu: "1"
maxOpenFiles: 1000000
`)
}

func TestAddTaintsKeepsTheConfigurationsOwnTaints(t *testing.T) {
	config := must.Get(Parse(
		"registerWithTaints: [{key: a, effect: NoSchedule}, {key: b, value: x, effect: NoSchedule}]"))
	must.Do(config.AddTaints([]api.Taint{{Key: "b", Value: "y", Effect: "NoSchedule"}}))

	want := `[{"key":"a","effect":"NoSchedule"},{"key":"b","value":"y","effect":"NoSchedule"}]`
	must.Equal(t, "taints", string(must.Get(json.Marshal(config.Taints()))), want)
}

func TestCheckPatchNamesEachMistake(t *testing.T) {
	const protected = "a patch must not change the kubelet's credentials"
	for patch, want := range map[string]string{
		`{"maxPod": 60}`:         `maxPod: unknown field; the nearest one that the kubelet knows is "maxPods"`,
		`{"MaxPods": 60}`:        `MaxPods: unknown field`,
		`{"nothing": null}`:      `nothing: unknown field`,
		`{"logging": {"fmt":1}}`: `logging.fmt: unknown field`,

		`{"registerWithTaints": [{"kee": "a"}]}`: `registerWithTaints[0].kee: unknown field`,

		`{"maxPods": "many"}`:           `maxPods: the value is "many", but it must be a whole number`,
		`{"kubeReserved": {"cpu": 1}}`:  `kubeReserved.cpu: the value is 1, but it must be text`,
		`{"featureGates": {"A": "on"}}`: `featureGates.A: the value is "on", but it must be true or false`,
		`{"syncFrequency": "soon"}`:     `syncFrequency: the value is "soon", but it must be a valid duration`,
		`{"clusterDNS": "10.0.0.1"}`:    `clusterDNS: it must be a list`,
		`{"kind": "Pod"}`:               `kind: it must be KubeletConfiguration`,
		`{"apiVersion": null}`:          `apiVersion: it must be kubelet.config.k8s.io/v1beta1`,
		`[]`:                            `it must be a mapping`,

		`{"tlsCertFile": "/x"}`:                               "tlsCertFile: " + protected,
		`{"tlsPrivateKeyFile": null}`:                         "tlsPrivateKeyFile: " + protected,
		`{"rotateCertificates": true}`:                        "rotateCertificates: " + protected,
		`{"serverTLSBootstrap": true}`:                        "serverTLSBootstrap: " + protected,
		`{"authentication": null}`:                            "authentication: " + protected,
		`{"authentication": {"webhook": null}}`:               "authentication.webhook: " + protected,
		`{"authentication": {"x509": {"clientCAFile": "x"}}}`: "authentication.x509: " + protected,
		`{"authentication": {"anonymous": {"enabled":true}}}`: "authentication.anonymous: " + protected,
		`{"authorization": {"mode": "AlwaysAllow"}}`:          "authorization.mode: " + protected,

		`{"podCIDR": "` + strings.Repeat("x", MaxPatchBytes) + `"}`: "it is larger than the limit",
	} {
		problems := CheckPatch(json.RawMessage(patch))
		if len(problems) != 1 || !strings.HasPrefix(problems[0].Error(), want) {
			t.Errorf("the problems of %.80s are %v, want one that starts with %q", patch, problems, want)
		}
	}
}

func TestCheckPatchAcceptsValidPatches(t *testing.T) {
	const patch = `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": 60,
		"syncFrequency": null, "evictionHard": {"memory.available": "1Gi", "nodefs.available": null},
		"authentication": {"webhook": {"cacheTTL": "1m"}}, "featureGates": {"NotKnownYet": true},
		"logging": {"flushFrequency": "5s", "options": {"json": {"infoBufferSize": "0", "splitStream": true}}},
		"reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}], "memoryThrottlingFactor": 0.9}`
	if problems := CheckPatch(json.RawMessage(patch)); len(problems) > 0 {
		t.Error(problems)
	}
}

func TestReadPatchResolvesPathsAndGivesTheLineOfAMistake(t *testing.T) {
	path := filepath.Join(t.TempDir(), "patch.yaml")

	must.Do(os.WriteFile(path, []byte("\ufeffmaxPods: 60 \r\nstaticPodPath: pods\r\n"), 0o600))
	patch := must.Get(ReadPatch(path))
	must.Equal(t, "maxPods", patch.Text("maxPods"), "60")
	must.Equal(t, "staticPodPath", patch.Text("staticPodPath"), filepath.Join(filepath.Dir(path), "pods"))

	for content, want := range map[string]string{
		"maxPods: 60\nlogging:\n  formt: json\n": "line 3: logging.formt: unknown field",
		"maxPods: 60\nmaxPods: 70\n":             "already set on line 1",
		"# nothing\n":                            "for no settings, write {}",
	} {
		must.Do(os.WriteFile(path, []byte(content), 0o600))
		if _, err := ReadPatch(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error for %q is %v, want %q", content, err, want)
		}
	}
}

// A patch that passes the check must merge into a configuration that can be read again.
func FuzzPatch(f *testing.F) {
	f.Add(`{"maxPods": 60, "evictionHard": {"a": null, "<<": "b"}, "clusterDNS": ["a"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if len(CheckPatch(json.RawMessage(text))) > 0 {
			return
		}
		patch, err := ParsePatch(json.RawMessage(text))
		if err != nil {
			return
		}

		config := must.Get(Parse(""))
		config.Merge(patch)
		merged := must.Get(Parse(must.Get(config.Encode())))
		must.Equal(t, "anonymous access", merged.Text("authentication.anonymous.enabled"), "false")
	})
}
