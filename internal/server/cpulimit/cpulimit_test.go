package cpulimit

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

// A server that waits for its datastore may be built many times in one process.
func TestEveryLimiterOfAProcessHasTheSameSize(t *testing.T) {
	first := New()
	must.Equal(t, "slots of the second limiter", cap(New().slots), cap(first.slots))
}

func TestHandshakeHoldsASlotOnlyUntilTheFirstAnswer(t *testing.T) {
	near, far := net.Pipe()
	conn := &limitedConn{Conn: near, slots: make(chan struct{}, 1)}
	defer conn.Close()
	go func() { _, _ = io.Copy(far, io.MultiReader(strings.NewReader("?"), far)) }() // asks once, and then echoes

	must.Get(conn.Read(make([]byte, 1)))
	must.Equal(t, "slots in use after the client's first message", len(conn.slots), 1)
	must.Get(conn.Write([]byte("!")))
	must.Equal(t, "slots in use after the answer", len(conn.slots), 0)
	must.Get(conn.Read(make([]byte, 1)))
	must.Equal(t, "slots in use after a later message", len(conn.slots), 0)
}
