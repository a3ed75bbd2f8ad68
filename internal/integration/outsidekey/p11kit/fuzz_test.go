package p11kit

import (
	"bytes"
	"testing"
)

func FuzzResponseYieldsNoMoreThanItHolds(f *testing.F) {
	body := message{}.uint32(getSlotList.id).counted([]byte(getSlotList.results)).byte(1).uint32(1).ulong(7)
	f.Add([]byte(message{}.uint32(1).uint32(0).counted(body)))
	f.Add([]byte(message{}.uint32(1).uint32(0).counted(message{}.uint32(0).counted([]byte("u")).ulong(5))))
	f.Fuzz(func(t *testing.T, stream []byte) {
		body, err := readResponse(bytes.NewReader(stream), 1)
		if err != nil {
			return
		}
		a, err := parseResponse(getSlotList, body)
		if err != nil {
			return
		}
		if slots := a.ulongs(); a.err == nil && 8*len(slots) > len(stream) {
			t.Errorf("%d bytes gave %d slots", len(stream), len(slots))
		}
	})
}
