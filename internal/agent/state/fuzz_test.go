package state

import (
	"fmt"
	"os"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzDecode(f *testing.F) {
	f.Add(must.Get(os.ReadFile("../../../test/upgrade/testdata/format-1/agent/state.json")))
	pending := &Pending{Orders: []Order{{Profile: api.Profile{TTL: 1}}}}
	f.Add(must.Get((&State{Key: "key", Addresses: []string{"a:1"}, Pending: pending}).Encode()))
	f.Add([]byte(`{"format": 2, "key": {}}`))
	f.Add([]byte(`{"format": 1, "key": "key", "addresses": ["a:1"], "plan": {"profiles": [{}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Decode(data, "state.json")
		if err != nil {
			must.Contain(t, err.Error(), "state.json")
			return
		}

		// A saved state must be readable again, or the member key is lost.
		if saved, err := s.Encode(); err == nil {
			again := must.Get(Decode(saved, "state.json"))
			must.Equal(t, "key, pin and place in the history",
				fmt.Sprint(again.Key, again.Pin, again.Counter, again.Nonce),
				fmt.Sprint(s.Key, s.Pin, s.Counter, s.Nonce))
		}
	})
}
