package output

import (
	"testing"

	kubejson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/test/must"
)

func FuzzKubeletConfig(f *testing.F) {
	f.Add("")
	f.Add(must.Get(OwnKubeletConfig("", "/old")))
	f.Add(`{"authentication": {"x509": null}, "rotateCertificates": false, "maxPods": 50}`)
	f.Add("a: &a {x509: {clientCAFile: /old}}\nauthentication: *a\n")
	type settings struct {
		Rotate         bool `json:"rotateCertificates"`
		Authentication struct {
			X509 struct {
				ClientCAFile string `json:"clientCAFile"`
			} `json:"x509"`
		} `json:"authentication"`
	}
	f.Fuzz(func(t *testing.T, source string) {
		edited, err := OwnKubeletConfig(source, "/ca.crt")
		// muster does not have to fix a source that the kubelet could not read either.
		if err != nil || !readsAsKubelet(source, new(settings)) {
			return
		}
		var got settings
		if !readsAsKubelet(edited, &got) || !got.Rotate || got.Authentication.X509.ClientCAFile != "/ca.crt" {
			t.Fatalf("the kubelet reads %+v from:\n%s", got, edited)
		}
	})
}

func readsAsKubelet[T any](config string, into *T) bool {
	object, err := yaml.YAMLToJSONStrict([]byte(config))
	return err == nil && string(object) != "null" && kubejson.Unmarshal(object, into) == nil
}
