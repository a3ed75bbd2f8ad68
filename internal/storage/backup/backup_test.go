package backup

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/test/must"
)

func write(key *seal.Key, header Header, records, size int) []byte {
	var out bytes.Buffer
	w := must.Get(NewWriter(&out, header, key))
	for i := range records {
		must.Do(w.Add(Record{Key: fmt.Sprint(i), Value: make([]byte, size)}))
	}
	must.Do(w.Close())
	return out.Bytes()
}

func keysOf(content []byte, key *seal.Key) (keys string, err error) {
	err = Read(bytes.NewReader(content), key, func(r Record) error { keys += r.Key; return nil })
	return keys, err
}

func TestEveryCutAndEveryChangedByteIsFoundWithoutTheToken(t *testing.T) {
	whole := write(seal.NewKey(), Header{}, 2, 10)
	must.Get(Check(bytes.NewReader(whole)))
	for i := range whole {
		_, err := Check(bytes.NewReader(whole[:i]))
		must.Fail(t, err, api.CodeInvalid, "cut short")
		changed := bytes.Clone(whole)
		changed[i] ^= 1
		_, err = Check(bytes.NewReader(changed))
		must.Fail(t, err, api.CodeInvalid)
	}
	_, err := Check(bytes.NewReader(append(whole, '\n')))
	must.Fail(t, err, api.CodeInvalid, "damaged")
	_, err = Check(bytes.NewReader(bytes.Replace(whole, []byte(`"format":1`), []byte(`"format":2`), 1)))
	must.Fail(t, err, api.CodeInvalid, "format 2")
}

// frames splits a backup into its header and chunks.
func frames(content []byte) (all [][]byte) {
	in := bytes.NewReader(content[len(magic):])
	for frame := must.Get(readFrame(in)); len(frame) > 0; frame = must.Get(readFrame(in)) {
		all = append(all, frame)
	}
	return all
}

// forge joins frames into a file with a correct checksum.
func forge(frames ...[]byte) []byte {
	out := bytes.NewBufferString(magic)
	for _, frame := range append(slices.Clone(frames), nil) {
		must.Do((&Writer{out: out}).writeFrame(frame))
	}
	sum := sha256.Sum256(out.Bytes())
	return append(out.Bytes(), sum[:]...)
}

func TestChunksCannotBeDroppedMovedOrMixed(t *testing.T) {
	key := seal.NewKey()
	f := frames(write(key, Header{}, 2, chunkBytes))
	other := frames(write(key, Header{Pin: api.Pin{1}}, 2, chunkBytes))
	must.Equal(t, "keys", must.Get(keysOf(forge(f...), key)), "01")
	for name, forged := range map[string][]byte{
		"no chunk": forge(f[0]), "no end": forge(f[:3]...), "a gap": forge(f[0], f[1], f[3]),
		"swapped": forge(f[0], f[2], f[1], f[3]), "mixed": forge(f[0], other[1], f[2], f[3]),
	} {
		if _, err := keysOf(forged, key); api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
