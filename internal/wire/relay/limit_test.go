package relay

import (
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestOneAddressCannotTakeEveryConnection(t *testing.T) {
	limit := connLimit{total: 3, perSource: 2}
	must.Equal(t, "the first from a", limit.acquire("a"), true)
	must.Equal(t, "the second from a", limit.acquire("a"), true)
	must.Equal(t, "past the share of a", limit.acquire("a"), false)
	must.Equal(t, "the first from b", limit.acquire("b"), true)
	must.Equal(t, "past the total", limit.acquire("c"), false)

	limit.release("a")
	must.Equal(t, "after a connection has ended", limit.acquire("c"), true)
}
