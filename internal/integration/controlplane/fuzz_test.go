package controlplane

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// cheapKey is a data key, wrapped under "token" at the least cost that Argon2id has.
const cheapKey = `{"salt":"c2FsdA==","passes":1,"memoryKiB":8,"key":"CfT4KDgHvJus73WfIMJkgNOxJCt1HfETfYgyKLwOrEZXWUnVrD6lgc75X9Vz86xET02jWEtfSRDYpy55"}`

func FuzzKubeadmRecord(f *testing.F) {
	const plaintext = "the files"
	seed := kubeadmValue{Format: kubeadmVersion}
	must.Do(json.Unmarshal([]byte(cheapKey), &seed.DataKey))
	seed.Files = must.Get(seed.DataKey.Unwrap("token")).Seal(kubeadmKey, []byte(plaintext))
	f.Add(must.Get(json.Marshal(seed)))
	f.Add([]byte(`{"format": 2, "files": {}}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		var v kubeadmValue
		if json.Unmarshal(value, &v) == nil && v.DataKey.MemoryKiB > 64 {
			t.Skip("package seal tests the limits of the cost")
		}
		got, err := kubeadmFormat{}.open("token", value)
		must.Equal(t, "it is called newer", errors.Is(err, errNewerFormat), v.Format > kubeadmVersion)
		if err == nil {
			must.Equal(t, "plaintext", string(got), plaintext)
		}
	})
}

// clusterCA generates the first part of a layout.
func clusterCA(l Layout) Bundle {
	b := Bundle{}
	must.Do(l.parts[0].complete(b, time.Now()))
	return b
}

func FuzzContents(f *testing.F) {
	for _, l := range layouts {
		f.Add(must.Get(json.Marshal(contents{}.with(l, clusterCA(l)))))
	}
	f.Add([]byte(`{"IPSECKey": "aGVsbG8=", "Later": {"Content": "eA=="}}`))
	f.Fuzz(func(t *testing.T, plaintext []byte) {
		c, err := parseContents(plaintext)
		if err != nil {
			return
		}
		stored, err := json.Marshal(c)
		if err != nil {
			return // a time that Go reads and does not write: then the record is left as it is
		}
		again := must.Get(parseContents(stored))
		must.Equal(t, "written and read again", maps.EqualFunc(c, again, func(a, b file) bool { return bytes.Equal(a.Content, b.Content) && a.Timestamp.Equal(b.Timestamp) }), true)
		for _, l := range layouts {
			for path, content := range c.bundle(l) {
				must.Equal(t, path+" is a file of the layout", slices.Contains(l.paths(), path) && len(content) > 0, true)
			}
		}
	})
}

// A server's bundle is installed whole and in its directory, or not at all.
func FuzzBundle(f *testing.F) {
	b := clusterCA(kubeadmLayout)
	f.Add("ca.crt", b["ca.crt"], "ca.key", b["ca.key"])
	f.Add("sa.pub", b["ca.crt"], "sa.key", b["ca.key"])
	f.Add("ca.crt", b["ca.crt"], "../ca.key", b["ca.key"])
	f.Fuzz(func(t *testing.T, path string, content []byte, otherPath string, other []byte) {
		given, parent := Bundle{path: content, otherPath: other}, t.TempDir()
		if _, err := kubeadmLayout.Install(filepath.Join(parent, "pki"), given); err != nil {
			must.Fail(t, err, api.CodeInvalid)
			must.Equal(t, "files", len(must.Get(os.ReadDir(parent))), 0)
		} else {
			must.Equal(t, "it is read back", maps.EqualFunc(must.Get(kubeadmLayout.Read(filepath.Join(parent, "pki"))), given, bytes.Equal), true)
		}
	})
}
