package relay

import (
	"fmt"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestOneAddressCannotTakeEveryConnection(t *testing.T) {
	p := pool{total: 3, each: 2}
	must.Equal(t, "taken", fmt.Sprint(p.take("a"), p.take("a"), p.take("a"), p.take("b"), p.take("c")), "true true false true false")
	p.giveBack("a")
	must.Equal(t, "taken once one has ended", p.take("c"), true)
}
