package throttle

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/test/must"
)

func TestFailuresAreForgivenWithTimeAndTakeBoundedRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := NewFailures(2, time.Second)
		must.Equal(t, "within the allowance", [3]bool{f.Add("a"), f.Add("a"), f.Add("a")}, [3]bool{true, true, false})
		must.Equal(t, "spent", [2]bool{f.Exhausted("a"), f.Exhausted("b")}, [2]bool{true, false})
		time.Sleep(time.Second)
		must.Equal(t, "spent, a second later", f.Exhausted("a"), false)
		for i := range 2 * maxCallers {
			f.Add(strconv.Itoa(i))
		}
		must.Equal(t, "callers", len(f.allowances), maxCallers)
	})
}
