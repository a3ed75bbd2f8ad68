package etcdrecord

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/test/must"
)

// cheapKey is a data key, wrapped under "token" at the least cost that Argon2id has.
const cheapKey = `{"salt":"c2FsdA==","passes":1,"memoryKiB":8,` +
	`"key":"CfT4KDgHvJus73WfIMJkgNOxJCt1HfETfYgyKLwOrEZXWUnVrD6lgc75X9Vz86xET02jWEtfSRDYpy55"}`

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
		got, err := kubeadmFormat{}.decrypt("token", value)
		must.Equal(t, "it is called newer", errors.Is(err, errNewerFormat), v.Format > kubeadmVersion)
		if err == nil {
			must.Equal(t, "plaintext", string(got), plaintext)
		}
	})
}

// clusterCA generates the certificate and key of a layout's cluster CA, which make a small seed.
func clusterCA(l controlplane.Layout) Bundle {
	all := generate(l)
	cert, key := l.Paths()[0], l.Paths()[1]
	return Bundle{cert: all[cert], key: all[key]}
}

func FuzzContents(f *testing.F) {
	for _, l := range controlplane.Layouts {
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
			return // Go reads some times that it cannot write. Such a record is left as it is.
		}
		again := must.Get(parseContents(stored))
		sameFile := func(a, b file) bool {
			return bytes.Equal(a.Content, b.Content) && a.Timestamp.Equal(b.Timestamp)
		}
		must.Equal(t, "written and read again", maps.EqualFunc(c, again, sameFile), true)
		for _, l := range controlplane.Layouts {
			for path, content := range c.bundle(l) {
				must.Equal(t, path+" is a file of the layout", slices.Contains(l.Paths(), path), true)
				must.Equal(t, path+" is empty", len(content) == 0, false)
			}
		}
	})
}
