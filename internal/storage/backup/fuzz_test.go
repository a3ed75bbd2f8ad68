package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/test/must"
)

func readAll(content []byte, key *seal.Key) (records []Record, err error) {
	err = Read(bytes.NewReader(content), key, func(r Record) error { records = append(records, r); return nil })
	return records, err
}

// FuzzFile gives each file a correct checksum, because anyone can compute a checksum.
func FuzzFile(f *testing.F) {
	whole := write(seal.NewKey(), Header{StoreFormat: 1}, 2, 10)
	f.Add(whole[:len(whole)-sha256.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		sum := sha256.Sum256(body)
		content := slices.Concat(body, sum[:])
		if header, err := Check(bytes.NewReader(content)); err != nil {
			must.Fail(t, err, api.CodeInvalid)
		} else {
			must.Equal(t, "every byte is in a frame", bytes.Equal(forge(frames(content)...), content), true)
			must.Equal(t, "format", header.Format, format)
		}
		_, err := readAll(content, seal.NewKey())
		must.Fail(t, err, api.CodeInvalid)
	})
}

// FuzzChunks encrypts each input under the correct key, so that it reaches the decoder.
func FuzzChunks(f *testing.F) {
	key := seal.NewKey()
	parts := frames(write(key, Header{}, 2, 10))
	header := parts[0]
	last := must.Get(key.Open(label(parts[0], 0), parts[1]))
	f.Add(must.Get(json.Marshal(chunk{Records: []Record{{Key: "a"}}})), last)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		file := forge(header, key.Seal(label(header, 0), first), key.Seal(label(header, 1), second))
		records, err := readAll(file, key)
		if err != nil {
			must.Fail(t, err, api.CodeInvalid)
			return
		}
		var out bytes.Buffer
		w := must.Get(NewWriter(&out, Header{}, key))
		for _, record := range records {
			must.Do(w.Add(record))
		}
		must.Do(w.Close())
		again := must.Get(readAll(out.Bytes(), key))
		must.Equal(t, "written and read again", reflect.DeepEqual(again, records), true)
	})
}
