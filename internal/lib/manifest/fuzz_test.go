package manifest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzDecode(f *testing.F) {
	for _, path := range must.Get(filepath.Glob("../../../examples/*.yaml")) {
		f.Add(string(must.Get(os.ReadFile(path))))
	}
	spec := api.GrantSpec{TTL: 1, Node: api.NodeSpec{Labels: map[string]string{"a": "b"}}}
	f.Add(string(must.Get(json.Marshal(api.Grant{Spec: spec}))))
	f.Add("---\n---\nitems:\n" +
		"- spec: {certificates: [&a {name: a, ttl: 1d}, {<<: *a}], node: {taints: ['k=v:NoSchedule']}}\n" +
		"- &b {<<: *b}")
	f.Fuzz(func(t *testing.T, content string) {
		documents, err := Parse("f.yaml", content)
		if err != nil {
			must.Fail(t, err, "", "f.yaml")
		}
		for _, document := range documents {
			for _, item := range document.Items() {
				checkDecode[api.Grant](t, item)
				checkDecode[api.InvitationDocument](t, item)
			}
		}
	})
}

// checkDecode expects either an error with a line number, or a value that survives the trip to a server as JSON.
func checkDecode[T any](t *testing.T, d *Document) {
	var value, received T
	if err := Decode(d, &value); err != nil {
		must.Fail(t, err, "", "f.yaml, line ")
		return
	}
	sent := must.Get(json.Marshal(value))
	must.Do(json.Unmarshal(sent, &received))
	must.Equal(t, "at the server", withoutEmpty(must.Get(json.Marshal(received))), withoutEmpty(sent))
}

// withoutEmpty shortens a profile that has nothing but its name and empty lists.
func withoutEmpty(data []byte) string {
	return regexp.MustCompile(`\{"name":("(?:[^"\\]|\\.)*")\}`).ReplaceAllString(string(data), "$1")
}
